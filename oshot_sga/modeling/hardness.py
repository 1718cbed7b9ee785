"""How far apart two pictures' (1, C, H, W) maps are: Eq. 3 of SGA, squared, from 0 towards 2."""

import torch
import torch.nn.functional as F
from torch import Tensor

_AUTHORS_BANDWIDTH = 9


def separate_hardness(source: Tensor, target: Tensor) -> Tensor:
    """The authors' form. Each picture is normalised alone, so only its channels' shapes count."""
    first, second = (_activity(_cells(x)).mean(0) for x in (source, target))
    return _squared_mmd((first - second).square().sum(), _AUTHORS_BANDWIDTH)


def joint_hardness(source: Tensor, target: Tensor, bandwidth: float) -> Tensor:
    """Both pictures are normalised together, so their channels' means and spreads count too."""
    cells = [_cells(x) for x in (source, target)]
    parts = _activity(torch.cat(cells)).split([len(x) for x in cells])
    first, second = (part.mean(0) for part in parts)
    return _squared_mmd((first - second).square().mean(), bandwidth)


def _cells(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def _activity(cells: Tensor) -> Tensor:
    """A norm and a ReLU. The norm has no parameters, as a learnt scale could shrink the loss."""
    cells = cells.to(torch.promote_types(cells.dtype, torch.float32))
    if len(cells) == 1:  # torch refuses to normalise one value
        return 0 * cells
    return F.batch_norm(cells, None, None, training=True).relu_()


def _squared_mmd(squared_distance: Tensor, bandwidth: float) -> Tensor:
    """Between two samples, under an RBF kernel."""
    return -2 * torch.expm1(-squared_distance / (2 * bandwidth**2))
