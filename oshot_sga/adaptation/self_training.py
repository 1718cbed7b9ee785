"""Self-training on one picture, with the two filters of the IoU-Filter method."""

import torch
from detectron2.structures import Boxes, Instances, pairwise_iou
from detectron2.utils.events import EventStorage
from torch import Tensor

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation
from oshot_sga.modeling import Step
from oshot_sga.modeling.rotation import mirror_boxes
from oshot_sga.modeling.scopes import temporarily

_STEADY_IOU, _RIVAL_IOU = 0.6, 0.9


def iou_filter(found: Instances, earlier: Instances | None) -> Instances:
    """Keep what the step before also found, unless a surer box of another class covers it."""
    classes = found.pred_classes[:, None]
    rivals = pairwise_iou(found.pred_boxes, found.pred_boxes) >= _RIVAL_IOU
    rivals &= (classes != found.pred_classes) & (found.scores[:, None] < found.scores)
    keep = ~rivals.any(1)
    if earlier is not None:
        steady = pairwise_iou(found.pred_boxes, earlier.pred_boxes) >= _STEADY_IOU
        keep &= (steady & (classes == earlier.pred_classes)).any(1)
    return found[keep]


@ADAPTATION_REGISTRY.register()
class SelfTraining(Adaptation):
    """Take the detector's steady, confident detections for labels."""

    trains = ("backbone", "proposal_generator", "roi_heads")
    earlier: Instances | None = None

    def loss(self, step: Step) -> Tensor | None:
        model, adapt = self.model, self.cfg.TEST.ADAPT
        with torch.no_grad():
            found = model.detect(self.image, adapt.PROPOSALS or None)[0]
        kept, self.earlier = iou_filter(found, self.earlier), found
        kept = kept[(kept.scores >= adapt.LABEL_THRESHOLD) & kept.pred_boxes.nonempty()]
        if not len(kept):
            return None
        image, boxes = self.image, kept.pred_boxes.tensor
        if step.flip:
            image, boxes = image.flip(2), mirror_boxes(boxes, image.shape[2])
        labels = Instances(kept.image_size, gt_boxes=Boxes(boxes), gt_classes=kept.pred_classes)
        rois = adapt.PROPOSALS or model.roi_heads.batch_size_per_image
        # Only the heads themselves go into training mode, not the norms below them.
        with (
            EventStorage(),
            temporarily([model.proposal_generator, model.roi_heads], training=True),
            temporarily(
                [model.roi_heads], batch_size_per_image=rois, mask_on=False, keypoint_on=False
            ),
        ):
            losses = model.detection_losses([{"image": image, "instances": labels}])
        return torch.stack(list(losses.values())).sum()
