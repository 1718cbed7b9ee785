"""Faster forms of ROIAlign.

Bilinear sampling on a regular grid is separable, so pooling a box is `rows @ map @ columns.T`.
Unlike torchvision's kernel this can be differentiated twice, uses every core, and keeps the
coordinates in fp32 when the map is bf16.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from detectron2.layers import ROIAlign, cat
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.structures import Boxes
from torch import Tensor, nn

#: Bounds the first product's result, which is as wide as the map for every box.
_STRIP_VALUES = 2**26
#: Boxes at a time on a CPU, so that their activations stay near its caches.
CPU_CHUNK = 64


@dataclass(frozen=True)
class BoxGrid:
    """The share of each map row and column in each bin of R boxes."""

    rows: Tensor  # (R, bins, H)
    columns: Tensor  # (R, bins, W)

    @classmethod
    def of(cls, boxes: Tensor, features: Tensor, align: ROIAlign) -> "BoxGrid":
        """The grid that `align` would sample (R, 4) `boxes` on, in (1, C, H, W) `features`."""
        return cls(*(axis.shares() for axis in _Axis.both(boxes, features, align)))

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


class PyramidPooler(ROIPooler):
    """The same results for several levels. To detect on a CPU, it sums whole cells at a time.

    A pyramid's maps are too large for `BoxGrid`, and torchvision goes channel by channel.
    """

    def forward(self, features: list[Tensor], boxes: list[Boxes]) -> Tensor:
        if torch.is_grad_enabled() or not features[0].is_cpu or len(boxes) != 1:
            return super().forward(features, boxes)
        levels = assign_boxes_to_levels(
            boxes, self.min_level, self.max_level, self.canonical_box_size, self.canonical_level
        )
        pooled = features[0].new_empty(len(levels), features[0].shape[1], *self.output_size)
        for level, (x, align) in enumerate(zip(features, self.level_poolers, strict=True)):
            if len(own := (levels == level).nonzero()[:, 0]):
                for part, bins in _sums_of_cells(x, boxes[0].tensor[own], align):
                    pooled[own[part]] = bins
        return pooled


def _sums_of_cells(
    features: Tensor, boxes: Tensor, align: ROIAlign
) -> Iterator[tuple[Tensor, Tensor]]:
    """`align` in parts: the numbers of some boxes of like shape, and their (C, bins, bins)."""
    _, channels, _, width = features.shape
    cells = features[0].permute(1, 2, 0).reshape(-1, channels).contiguous()
    (rows, down, tall), (columns, across, wide) = (
        axis.windows() for axis in _Axis.both(boxes, features, align)
    )
    shapes = tall * (width + 1) + wide
    for shape in shapes.unique().tolist():
        y, x = divmod(shape, width + 1)
        for part in (shapes == shape).nonzero()[:, 0].split(CPU_CHUNK):
            places = rows[part, :, None, :y, None] * width + columns[part, None, :, None, :x]
            shares = down[part, :, None, :y, None] * across[part, None, :, None, :x]
            weights = shares.reshape(-1, y * x).to(cells.dtype)
            sums = F.embedding_bag(
                places.reshape(-1, y * x), cells, mode="sum", per_sample_weights=weights
            )
            yield part, sums.view(*places.shape[:3], channels).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class _Axis:
    """Where ROIAlign samples R boxes along one side of a map."""

    start: Tensor  # (R, 1, 1), as are the next two
    bin_width: Tensor
    samples: Tensor  # in each bin
    most_samples: int
    bins: int
    cells: int

    @classmethod
    def both(cls, boxes: Tensor, features: Tensor, align: ROIAlign) -> Iterator["_Axis"]:
        """Down, then across."""
        size, ratio = align.output_size, align.sampling_ratio
        edges = (boxes * align.spatial_scale - (0.5 if align.aligned else 0))[..., None, None]
        counts = (size, size) if isinstance(size, int) else size
        for side, bins, cells in zip((1, 0), counts, features.shape[2:], strict=True):
            length = edges[:, side + 2] - edges[:, side]
            width = (length if align.aligned else length.clamp(min=1)) / bins
            samples = torch.full_like(width, ratio) if ratio > 0 else width.ceil().clamp(min=1)
            # A box inside the picture is no wider than the map.
            most = ratio if ratio > 0 else cells // bins + 1
            yield cls(edges[:, side], width, samples, most, bins, cells)

    def shares(self) -> Tensor:
        """(R, bins, cells): each cell's share in each bin."""
        cells = torch.arange(self.cells, device=self.start.device)
        return _interpolate(*self._sample(self.most_samples), cells)

    def windows(self) -> tuple[Tensor, Tensor, Tensor]:
        """The (R, bins, K) cells near each bin, their shares, and how many of K each box needs."""
        position, weight = self._sample(int(self.samples.max()))
        first, last = position[..., :1].long(), position[..., -1:].long()
        needed = ((last - first).amax((1, 2)) + 2).clamp(max=self.cells)
        cells = first + torch.arange(int(needed.max()))
        shares = _interpolate(position, weight, cells[:, :, None])
        return cells.clamp(max=self.cells - 1), shares, needed

    def _sample(self, count: int) -> tuple[Tensor, Tensor]:
        """(R, bins, count) positions and weights. A bin with fewer repeats its last at weight 0."""
        steps = torch.arange(max(self.bins, count), device=self.start.device)
        within = (steps[:count].minimum(self.samples - 1) + 0.5) / self.samples
        position = self.start + self.bin_width * (steps[: self.bins, None] + within)
        counts = (steps[:count] < self.samples) & (position >= -1) & (position <= self.cells)
        return position.clamp(0, self.cells - 1), counts / self.samples


def _interpolate(position: Tensor, weight: Tensor, cells: Tensor) -> Tensor:
    """The bilinear share of each of `cells`, summed over a bin's samples."""
    nearness = 1 - (position[..., None] - cells).abs()
    return (nearness.clamp(min=0) * weight[..., None]).sum(2)
