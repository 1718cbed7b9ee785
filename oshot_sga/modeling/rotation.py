"""The self-supervised task of FULL-OSHOT: tell by how many quarter turns an object was turned."""

from collections.abc import Callable

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlign, ShapeSpec
from torch import Tensor, nn

from oshot_sga.modeling.roi_heads import build_res5, stage_on_boxes
from oshot_sga.utils.errors import UserError


def turn(image: Tensor, boxes: Tensor, quarters: int) -> tuple[Tensor, Tensor]:
    """Turn a (C, H, W) image and its (N, 4) boxes anticlockwise."""
    height, width = image.shape[1:]
    for _ in range(quarters):
        left, top, right, bottom = boxes.unbind(1)
        boxes = torch.stack([top, width - right, bottom, width - left], dim=1)
        height, width = width, height
    return image.rot90(quarters, (1, 2)), boxes


def mirror_boxes(boxes: Tensor, width: int) -> Tensor:
    """Where (N, 4) boxes lie once their image is flipped left to right."""
    left, top, right, bottom = boxes.unbind(1)
    return torch.stack([width - right, top, width - left, bottom], dim=1)


class RotationHead(nn.Module):
    """ROIAlign, an optional stage, global average, dropout, and a linear layer to four turns."""

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        stride: int,
        channels: int,
        stage: nn.Sequential | None = None,
        resolution: int = 14,
        dropout: float = 0.5,
        turn_per_box: bool = False,
        loss_weight: float = 0.05,
    ) -> None:
        """
        Args:
            in_feature, stride: the backbone output to pool from.
            channels: what `stage` gives, or without one what `in_feature` has.
            turn_per_box: draw a turn for each box, where the default turns all of them alike.
            loss_weight: the weight in pretraining; adaptation has its own step size.
        """
        super().__init__()
        self.in_feature = in_feature
        self.align = ROIAlign(resolution, 1 / stride, sampling_ratio=0)
        # Under the name res5, Detectron2 could not tell it from the box head's when loading.
        self.stage = stage or nn.Sequential()
        self.classifier = nn.Linear(channels, 4)
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.zeros_(self.classifier.bias)
        self.dropout, self.turn_per_box, self.loss_weight = dropout, turn_per_box, loss_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        rotation = cfg.MODEL.ROTATION
        name = min(cfg.MODEL.ROI_HEADS.IN_FEATURES, key=lambda n: abs(input_shape[n].stride - 16))
        if rotation.HEAD == "res5" and name != "res4":
            raise UserError("MODEL.ROTATION.HEAD res5 needs a C4 model. Use linear.")
        deep = rotation.HEAD != "linear" and name == "res4"
        stage, channels = build_res5(cfg) if deep else (None, input_shape[name].channels)
        return {
            "in_feature": name,
            "stride": input_shape[name].stride,
            "channels": channels,
            "stage": stage,
            "resolution": cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION,
            "dropout": rotation.DROPOUT,
            "turn_per_box": rotation.TURNS == "box",
            "loss_weight": rotation.LOSS_WEIGHT,
        }

    def forward(
        self, features: dict[str, Tensor], boxes: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        """(N, 4) logits for the boxes of one picture. The head only ever learns: dropout is on."""
        x = stage_on_boxes(self.stage, features[self.in_feature], boxes, self.align).flatten(1)
        if self.dropout:  # written out, as torch's own takes no generator
            keep = 1 - self.dropout
            mask = torch.empty(x.shape, dtype=x.dtype).bernoulli_(keep, generator=generator)
            x = x * mask.div_(keep or 1).to(x.device, non_blocking=True)
        return self.classifier(x).to(self.classifier.weight.dtype)

    def box_losses(
        self,
        backbone: Callable[[Tensor], dict[str, Tensor]],
        image: Tensor,
        boxes: Tensor,
        quarters: int,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """The cross-entropy of each of N > 0 boxes once `image` is turned by `quarters`."""
        groups = {quarters: boxes}
        if self.turn_per_box:
            drawn = torch.randint(4, (len(boxes),), generator=generator)
            groups = {q: boxes[drawn == q] for q in drawn.unique().tolist()}
        losses = []
        for label, group in groups.items():
            turned_image, turned_boxes = turn(image, group, label)
            logits = self(backbone(turned_image), turned_boxes, generator)
            losses.append(-logits.log_softmax(1)[:, label])
        return torch.cat(losses)
