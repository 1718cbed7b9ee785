"""Non-maximum suppression, for a model that does none of its own."""

from detectron2.layers import batched_nms
from detectron2.structures import Instances
from torch import Tensor

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation, Detect

#: Open-vocabulary models also box an object's parts, which overlap the whole by less than half.
_IOU = 0.3


@ADAPTATION_REGISTRY.register()
class Nms(Adaptation):
    """Keep the best of the boxes of one class that overlap."""

    def detect(self, image: Tensor, plain: Detect) -> Instances:
        found = plain(image)
        return found[batched_nms(found.pred_boxes.tensor, found.scores, found.pred_classes, _IOU)]
