"""A frozen timm foundation model as a Detectron2 backbone."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from oshot_sga.utils.errors import UserError

_STRIDE = 16


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )
        nn.init.zeros_(self[-1].get_parameter("weight"))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class ViTBackbone(Backbone):
    """Several blocks' tokens, mixed by a small neck of three stages: neck1, neck2 and neck3.

    The picture is resized so that a patch covers 16 of its pixels, whatever the patch size,
    because Detectron2's poolers take only strides that are powers of two.
    """

    def __init__(self, *, name: str, blocks: Sequence[int] = (), channels: int = 256) -> None:
        """The arguments are the config's MODEL.VIT keys."""
        import timm

        super().__init__()
        if name not in timm.list_models(module="vision_transformer"):
            raise UserError(
                f"MODEL.VIT.NAME is {name}, which is not one of timm's plain vision transformers, "
                "such as vit_small_patch14_dinov2. A tag after a dot belongs in MODEL.WEIGHTS."
            )
        vit: Any = timm.create_model(name, num_classes=0, dynamic_img_size=True)
        self.transformer = vit.requires_grad_(False)
        depth = len(vit.blocks)
        blocks = sorted(set(blocks or [depth * quarters // 4 - 1 for quarters in (2, 3, 4)]))
        if not all(0 <= block < depth for block in blocks):
            raise UserError(f"MODEL.VIT.BLOCKS is {blocks}, but {name} has 0 to {depth - 1}.")
        self.blocks = blocks

        self.neck1 = nn.Conv2d(vit.embed_dim * len(blocks), channels, 1)
        self.neck2, self.neck3 = _Residual(channels), _Residual(channels)
        self._out_features = ["neck3"]
        self._out_feature_channels = dict.fromkeys(("neck1", "neck2", "neck3"), channels)
        self._out_feature_strides = dict.fromkeys(self._out_feature_channels, _STRIDE)

    @property
    def size_divisibility(self) -> int:
        return _STRIDE

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        patch = self.transformer.patch_embed.patch_size[0]
        size = [side // _STRIDE * patch for side in x.shape[2:]]
        maps = self.transformer.forward_intermediates(
            F.interpolate(x, size, mode="bilinear"),
            self.blocks,
            norm=True,
            stop_early=True,
            intermediates_only=True,
        )
        return {"neck3": self.neck3(self.neck2(self.neck1(torch.cat(maps, dim=1))))}


@BACKBONE_REGISTRY.register()
def build_vit_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ViTBackbone:
    vit = cfg.MODEL.VIT
    return ViTBackbone(name=vit.NAME, blocks=vit.BLOCKS, channels=vit.CHANNELS)
