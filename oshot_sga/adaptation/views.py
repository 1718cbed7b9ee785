"""Detecting in several views of the picture, and fusing what they find."""

import torch
from detectron2.structures import Instances
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation, Detect
from oshot_sga.detectors.fusion import SAME_OBJECT_IOU, best_first, cluster
from oshot_sga.detectors.instances import can_mirror, mirrored, resized


@ADAPTATION_REGISTRY.register()
class Views(Adaptation):
    """The picture at each of TEST.ADAPT.VIEW_SCALES, and its mirror image at the first."""

    def detect(self, image: Tensor, plain: Detect) -> Instances:
        scales = self.cfg.TEST.ADAPT.VIEW_SCALES if self.model.takes_any_size else [1]
        views = [_detect_in_view(image, plain, scale) for scale in scales]
        if can_mirror(views[0]):
            views.append(mirrored(_detect_in_view(image.flip(2), plain, scales[0])))
        min_score, max_detections, nms_iou = self.model.limits
        objects, scores = cluster(views, nms_iou or SAME_OBJECT_IOU)
        objects.scores = torch.maximum(scores[0], scores.mean(0))
        return best_first(objects, min_score, max_detections)


def _detect_in_view(image: Tensor, plain: Detect, scale: float) -> Instances:
    height, width = image.shape[1:]
    view = resize(image, [max(round(side * scale), 1) for side in (height, width)])
    return resized(plain(view), (height, width))
