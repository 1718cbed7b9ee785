"""Cross-task self-training: the rotation loss on the detector's own boxes."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from oshot_sga.modeling.inner_loop import Loss, Step
from oshot_sga.modeling.rotation import mirror_boxes
from oshot_sga.modeling.scopes import pyramid_down_to


@dataclass(frozen=True)
class PseudoBoxes:
    """Where the rotation head looks when there are no labels. Limits of None are no limits.

    A `model` here is a `CrossDomainRCNN` with a rotation head.
    """

    max_boxes: int | None = 10
    proposals: int | None = 48
    refresh: bool = False
    whole_image: bool = False

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "PseudoBoxes":
        adapt = cfg.TEST.ADAPT
        return cls(
            adapt.MAX_BOXES or None,
            adapt.PROPOSALS or None,
            adapt.REFRESH_BOXES,
            adapt.REGION == "image",
        )

    @torch.no_grad()
    def find(self, model: Any, image: Tensor) -> Tensor:
        """(N, 4) boxes, the most confident first."""
        if self.whole_image:
            return model.pixel_mean.new_tensor([[0, 0, image.shape[2], image.shape[1]]])
        boxes = model.detect(image, self.proposals).pred_boxes
        return boxes[boxes.nonempty()].tensor[: self.max_boxes]

    def rotation_loss(self, model: Any, image: Tensor) -> Loss:
        """The inner loss of Algorithms 1 and 2 on one (C, H, W) image."""
        found: dict[int, Tensor] = {}  # second order takes each step twice, on the same boxes

        def loss(step: Step) -> Tensor | None:
            when = step.index if self.refresh else 0
            if when not in found:
                found[when] = self.find(model, image)
            view, boxes = image, found[when]
            if not len(boxes):
                return None
            if step.flip:
                view, boxes = image.flip(2), mirror_boxes(boxes, image.shape[2])
            with pyramid_down_to(model.backbone, model.rotation_head.in_feature):
                return model.rotation_losses(view, boxes, step.quarters, step.generator()).mean()

        return loss
