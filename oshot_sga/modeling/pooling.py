"""ROIAlign as two matrix products.

Bilinear sampling on a regular grid is separable, so pooling a box is `rows @ map @ columns.T`.
Unlike torchvision's kernel this can be differentiated twice, uses every core, and keeps the
coordinates in fp32 when the map is bf16.
"""

from dataclasses import dataclass

import torch
from detectron2.layers import ROIAlign, cat
from detectron2.structures import Boxes
from torch import Tensor, nn

#: Bounds the first product's result, which is as wide as the map for every box.
_STRIP_VALUES = 2**26


@dataclass(frozen=True)
class BoxGrid:
    """The share of each map row and column in each bin of R boxes."""

    rows: Tensor  # (R, bins, H)
    columns: Tensor  # (R, bins, W)

    @classmethod
    def of(cls, boxes: Tensor, features: Tensor, align: ROIAlign) -> "BoxGrid":
        """The grid that `align` would sample (R, 4) `boxes` on, in (1, C, H, W) `features`."""
        size = align.output_size
        bins = (size, size) if isinstance(size, int) else size
        edges = boxes * align.spatial_scale - (0.5 if align.aligned else 0)
        return cls(
            _shares(edges[:, 1], edges[:, 3], bins[0], features.shape[2], align),
            _shares(edges[:, 0], edges[:, 2], bins[1], features.shape[3], align),
        )

    def split(self, size: int) -> list["BoxGrid"]:
        parts = zip(self.rows.split(size), self.columns.split(size), strict=True)
        return [BoxGrid(rows, columns) for rows, columns in parts]

    def pool(self, features: Tensor, stride: int = 1) -> Tensor:
        """(1, C, H, W) to (R, C, bins, bins), or to every `stride`-th bin of that."""
        _, channels, height, width = features.shape
        rows = self.rows[:, ::stride].to(features.dtype)
        columns = self.columns[:, None, ::stride].to(features.dtype)
        cells = features[0].permute(1, 2, 0).reshape(height, -1)
        at_once = max(_STRIP_VALUES // (rows.shape[1] * cells.shape[1]), 1)
        pooled = [
            across @ (down.flatten(0, 1) @ cells).view(*down.shape[:2], width, channels)
            for down, across in zip(rows.split(at_once), columns.split(at_once), strict=True)
        ]
        return cat(pooled).permute(0, 3, 1, 2)


class MatrixPooler(nn.Module):
    """Stands in for a `ROIPooler` that has one level."""

    def __init__(self, align: ROIAlign) -> None:
        super().__init__()
        self.align = align

    def forward(self, features: list[Tensor], boxes: list[Boxes]) -> Tensor:
        pairs = zip(features[0].split(1), boxes, strict=True)
        return cat([BoxGrid.of(own.tensor, x, self.align).pool(x) for x, own in pairs])


def _shares(start: Tensor, end: Tensor, bins: int, cells: int, align: ROIAlign) -> Tensor:
    """(R, bins, cells): the interpolation weights along one axis, averaged over a bin's samples."""
    length = end - start if align.aligned else (end - start).clamp(min=1)
    width = (length / bins)[:, None, None]
    ratio = align.sampling_ratio
    samples = torch.full_like(width, ratio) if ratio > 0 else width.ceil().clamp(min=1)
    steps = torch.arange(max(bins, cells, ratio), device=start.device)
    # A box inside the picture is no wider than the map.
    sample = steps[: ratio if ratio > 0 else cells // bins + 1]
    position = start[:, None, None] + width * (steps[:bins, None] + (sample + 0.5) / samples)
    share = ((sample < samples) & (position >= -1) & (position <= cells)) / samples
    nearness = 1 - (position.clamp(0, cells - 1)[..., None] - steps[:cells]).abs()
    return (nearness.clamp(min=0) * share[..., None]).sum(2)
