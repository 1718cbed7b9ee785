"""Detecting in several views of the picture, and fusing what they find."""

import torch
from detectron2.structures import Instances
from torch import Tensor

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation, Detect, scaled
from oshot_sga.detectors.fusion import SAME_OBJECT_IOU, best_first, cluster
from oshot_sga.detectors.instances import can_mirror, mirrored, resized


@ADAPTATION_REGISTRY.register()
class Views(Adaptation):
    """The picture at the first of TEST.ADAPT.VIEW_SCALES, and its mirror image at each of them.

    The further views add objects, raise scores and refine boxes. They lower no score, because a
    service that has a fixed threshold would lose what it finds today. Only the model's limit on
    the number of detections can push the weakest out.
    """

    def detect(self, image: Tensor, plain: Detect) -> Instances:
        scales = self.cfg.TEST.ADAPT.VIEW_SCALES if self.model.takes_any_size else [1]
        views = [_detect_in_view(image, plain, scales[0])]
        if can_mirror(views[0]):
            views += [mirrored(_detect_in_view(image.flip(2), plain, x)) for x in scales]
        else:
            views += [_detect_in_view(image, plain, x) for x in scales[1:]]
        min_score, max_detections, nms_iou = self.model.limits
        # A model without NMS, such as DETR, has loose repeats that would drag a mean box off.
        objects, scores = cluster(
            views, nms_iou or SAME_OBJECT_IOU, keep_first=True, average=nms_iou is not None
        )
        best_two = scores.topk(min(len(views), 2), dim=0).values
        objects.scores = torch.maximum(scores[0], best_two.mean(0))
        return best_first(objects, min_score, max_detections)


def _detect_in_view(image: Tensor, plain: Detect, scale: float) -> Instances:
    height, width = image.shape[1:]
    return resized(plain(scaled(image, scale)), (height, width))
