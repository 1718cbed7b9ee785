"""The C4 box head: res5 on each box."""

from collections.abc import Callable

import torch
from detectron2.config import CfgNode
from detectron2.layers import ROIAlign, cat
from detectron2.modeling import ROI_HEADS_REGISTRY, ResNet
from detectron2.modeling.backbone.resnet import BottleneckBlock
from detectron2.modeling.roi_heads import Res5ROIHeads
from detectron2.structures import Boxes
from torch import Tensor, nn

from oshot_sga.modeling.layers import FoldedConv
from oshot_sga.modeling.pooling import CPU_CHUNK, BoxGrid


def build_res5(cfg: CfgNode) -> tuple[nn.Sequential, int]:
    """The last stage of the configured ResNet, and its output channels."""
    resnet = cfg.MODEL.RESNETS
    if resnet.DEPTH >= 50:
        return Res5ROIHeads._build_res5_block(cfg)
    blocks = ResNet.make_default_stages(resnet.DEPTH, norm=resnet.NORM)[-1]
    return nn.Sequential(*blocks), blocks[-1].out_channels


def stage_on_boxes(
    stage: nn.Sequential, features: Tensor, boxes: Tensor, align: ROIAlign, average: bool = True
) -> Tensor:
    """`stage(align(features, boxes))` for one picture: (1, C, H, W) and (R, 4) to (R, C', h, w).

    With `average`, h and w are 1.
    """
    grid = BoxGrid.of(boxes, features, align)
    bins_outnumber_cells = len(boxes) * grid.rows.shape[1] ** 2 > 2 * features[0, 0].numel()
    if bins_outnumber_cells and len(stage) and _starts_with_1x1(stage[0]):
        transform = _convolve_before_pooling(stage[0], stage[1:], features)
    else:

        def transform(part: BoxGrid) -> Tensor:
            return stage(part.pool(features))

    chunked = features.is_cpu and not torch.is_grad_enabled()
    outputs = map(transform, grid.split(CPU_CHUNK) if chunked else [grid])
    return cat([x.mean((2, 3), keepdim=True) if average else x for x in outputs])


def _starts_with_1x1(block: nn.Module) -> bool:
    return isinstance(block, BottleneckBlock) and isinstance(block.conv1, FoldedConv)


def _convolve_before_pooling(
    first: BottleneckBlock, rest: nn.Module, features: Tensor
) -> Callable[[BoxGrid], Tensor]:
    """1x1 convolutions commute with pooling, so a stage's first two can run once, on the map."""
    narrow, wide = first.conv1(features, stride=1), first.shortcut(features, stride=1)

    def transform(part: BoxGrid) -> Tensor:
        x = part.pool(narrow, first.conv1.stride[0]).relu_()
        x = first.conv3(first.conv2(x).relu_())
        return rest(x.add_(part.pool(wide, first.shortcut.stride[0])).relu_())

    return transform


@ROI_HEADS_REGISTRY.register()
class CrossDomainRes5ROIHeads(Res5ROIHeads):
    """`Res5ROIHeads` with the same weights and results, for any ResNet depth, safe in bf16."""

    @classmethod
    def _build_res5_block(cls, cfg: CfgNode) -> tuple[nn.Sequential, int]:
        return build_res5(cfg)

    def _shared_roi_transform(self, features: list[Tensor], boxes: list[Boxes]) -> Tensor:
        align = self.pooler.level_poolers[0]
        if not isinstance(align, ROIAlign):
            return super()._shared_roi_transform(features, boxes)
        return cat(
            [
                stage_on_boxes(self.res5, picture, own.tensor, align, average=not self.mask_on)
                for picture, own in zip(features[0].split(1), boxes, strict=True)
            ]
        )
