"""Detecting in several views of the picture, and fusing what they find."""

import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation, Detect
from oshot_sga.modeling.rotation import mirror_boxes


def fuse(views: list[Instances], min_iou: float) -> Instances:
    """Merge overlapping boxes of a class into their score-weighted mean.

    The score is the mean over the views of each one's best, so a box that only some views find
    drops in rank. The result is sorted by it.
    """
    found = Instances.cat(views)
    if not len(found):
        return found
    boxes, scores, classes = found.pred_boxes, found.scores, found.pred_classes
    leaders = batched_nms(boxes.tensor, scores, classes, min_iou)
    overlap = pairwise_iou(boxes, boxes[leaders]) * (classes[:, None] == classes[leaders])
    cluster = overlap.argmax(1, keepdim=True)
    votes = torch.zeros_like(overlap).scatter_(1, cluster, scores[:, None])  # (boxes, leaders)
    by_view = votes.split([len(view) for view in views])
    fused = Instances(
        found.image_size,
        pred_boxes=Boxes((votes[..., None] * boxes.tensor[:, None]).sum(0) / votes.sum(0)[:, None]),
        scores=sum(view.amax(0) for view in by_view if len(view)) / len(views),
        pred_classes=classes[leaders],
    )
    return fused[fused.scores.argsort(descending=True, stable=True)]


@ADAPTATION_REGISTRY.register()
class Views(Adaptation):
    """The picture at each of TEST.ADAPT.VIEW_SCALES, and its mirror image at the first."""

    def detect(self, image: Tensor, plain: Detect) -> Instances:
        cfg, scales = self.cfg, self.cfg.TEST.ADAPT.VIEW_SCALES
        with_masks = getattr(self.model.roi_heads, "mask_on", False)
        views = [_detect_in_view(image, plain, scale, False) for scale in scales]
        views.append(_detect_in_view(image, plain, scales[0], True))
        fused = fuse(views, cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST)
        fused = fused[fused.scores > cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST]
        fused = fused[: cfg.TEST.DETECTIONS_PER_IMAGE]
        if with_masks or getattr(self.model.roi_heads, "keypoint_on", False):
            features = self.model.extract([{"image": image}])
            return self.model.roi_heads.forward_with_given_boxes(features, [fused])[0]
        return fused


def _detect_in_view(image: Tensor, plain: Detect, scale: float, flip: bool) -> Instances:
    height, width = image.shape[1:]
    view = resize(image, [max(round(side * scale), 1) for side in (height, width)])
    found = plain(view.flip(2) if flip else view)
    found = found[found.pred_boxes.nonempty()]
    found.pred_boxes.scale(width / view.shape[2], height / view.shape[1])
    boxes = found.pred_boxes.tensor
    return Instances(
        (height, width),
        pred_boxes=Boxes(mirror_boxes(boxes, width) if flip else boxes),
        scores=found.scores,
        pred_classes=found.pred_classes,
    )
