"""SGA: make the backbone's stages blind to the domain, guided by how far apart each pair is."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from oshot_sga.modeling.acceleration import accelerate
from oshot_sga.utils.errors import UserError

SOURCE, TARGET = 1, 0


def trunk_of(backbone: Backbone) -> Backbone:
    """The part of a backbone that has the stages: itself, or what is below its pyramid."""
    return getattr(backbone, "bottom_up", backbone)


def stage_shapes(backbone: Backbone, names: Sequence[str]) -> dict[str, ShapeSpec]:
    """Those of `names`, or without any of the first three stages after the stem."""
    trunk = trunk_of(backbone)
    channels, strides = trunk._out_feature_channels, trunk._out_feature_strides
    stages = [name for name, _ in trunk.named_children() if name in channels]
    names = names or [name for name in stages if name != "stem"][:3]
    if not names or set(names) - set(stages):
        raise UserError(
            f"SGA.STAGES is {names}, but this backbone has {', '.join(stages) or 'none'}."
        )
    return {name: ShapeSpec(channels=channels[name], stride=strides[name]) for name in names}


def hardness(source: Tensor, target: Tensor, bandwidth: float) -> Tensor:
    """Eq. 3 of SGA, squared, for one pair of (1, C, H, W) maps: from 0 (alike) towards 2.

    Each channel is normalised over both pictures together and without parameters. A norm of
    each picture alone would erase the difference, and a learnt scale could shrink it.
    """
    cells = [x.permute(0, 2, 3, 1).flatten(0, 2) for x in (source, target)]
    both = torch.cat(cells).to(torch.promote_types(source.dtype, torch.float32))
    active = F.batch_norm(both, None, None, training=True).relu_()
    first, second = (part.mean(0) for part in active.split([len(x) for x in cells]))
    distance = (first - second).square().mean()
    return 2 - 2 * torch.exp(-distance / (2 * bandwidth**2))


def focal_domain_loss(logits: Tensor, domain: int, exponent: Tensor) -> Tensor:
    """Eq. 4 of SGA for (N, 2) logits and (N,) exponents, which get no gradient."""
    log_p = logits.log_softmax(dim=1)
    # (1 - p) ** exponent, in a form whose gradient stays finite at p = 1.
    return -((exponent.detach() * log_p[:, 1 - domain]).exp() * log_p[:, domain]).mean()


class _ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: float) -> Tensor:
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -ctx.factor, None


class _InstanceNorm(nn.GroupNorm):
    """As one group a channel, which unlike `InstanceNorm2d` keeps a channels-last layout."""

    def forward(self, x: Tensor) -> Tensor:
        if x[0, 0].numel() == 1:  # normalising a single cell would leave nothing of it
            return x * self.weight[:, None, None] + self.bias[:, None, None]
        return super().forward(x)


class Discriminator(nn.Sequential):
    """A (N, C, H, W) map to (N, 2) domain logits. Finer maps get more layers."""

    def __init__(self, shape: ShapeSpec) -> None:
        widths = {4: [256] * 5, 8: [256] * 4}.get(shape.stride, [512, 256, 256])
        layers: list[nn.Module] = []
        for before, after in zip([shape.channels, *widths], widths, strict=False):
            conv = nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False)
            layers += [conv, _InstanceNorm(after, after), nn.ReLU()]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 2))
        accelerate(self)


@dataclass(frozen=True)
class StagePair:
    """The maps of a source and a target picture at each of S stages, and their (S,) hardness."""

    source: dict[str, Tensor]
    target: dict[str, Tensor]
    hardness: Tensor


class StageAligner(nn.Module):
    """A discriminator behind a gradient reversal on each of some backbone stages."""

    hardness_range: Tensor

    @configurable
    def __init__(
        self,
        *,
        stages: dict[str, ShapeSpec],
        focal: str = "scaled",
        focal_exponent: float = 5.0,
        reversal: float = 1.0,
        hardness_weight: float = 0.25,
        bandwidth: float = 0.25,
    ) -> None:
        """The arguments are the config's SGA keys; `stage_shapes` gives `stages`."""
        super().__init__()
        self.strides = {name: shape.stride for name, shape in stages.items()}
        self.discriminators = nn.ModuleDict({n: Discriminator(s) for n, s in stages.items()})
        self.focal, self.focal_exponent, self.reversal = focal, focal_exponent, reversal
        self.hardness_weight, self.bandwidth = hardness_weight, bandwidth
        # The lowest and the highest hardness trained on at each stage; empty at first.
        self.register_buffer("hardness_range", torch.tensor([[2.0], [0.0]]).repeat(1, len(stages)))

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone) -> dict:
        return {
            "stages": stage_shapes(backbone, cfg.SGA.STAGES),
            "focal": cfg.SGA.FOCAL,
            "focal_exponent": cfg.SGA.FOCAL_EXPONENT,
            "reversal": cfg.SGA.REVERSAL,
            "hardness_weight": cfg.SGA.HARDNESS_WEIGHT,
            "bandwidth": cfg.SGA.BANDWIDTH,
        }

    @contextmanager
    def capture(self, backbone: Backbone, size: Sequence[int]) -> Iterator[dict[str, Tensor]]:
        """Collect the stages' maps of one backbone call, cut to an image of `size` (H, W)."""
        maps: dict[str, Tensor] = {}

        def keep(name: str, cells: tuple[int, ...], _: nn.Module, __: tuple, x: Tensor) -> None:
            maps[name] = x if x.shape[2:] == cells else x[..., : cells[0], : cells[1]]

        with ExitStack() as hooks:
            for name, stride in self.strides.items():
                stage = trunk_of(backbone).get_submodule(name)
                cells = tuple(math.ceil(side / stride) for side in size)
                hooks.enter_context(stage.register_forward_hook(partial(keep, name, cells)))
            yield maps

    def compare(self, source: dict[str, Tensor], target: dict[str, Tensor]) -> StagePair:
        values = [hardness(source[name], target[name], self.bandwidth) for name in self.strides]
        return StagePair(source, target, torch.stack(values))

    def forward(self, pairs: Sequence[StagePair]) -> dict[str, Tensor]:
        """The second and third terms of Eq. 6."""
        hardnesses = torch.stack([pair.hardness for pair in pairs])
        exponents = self._exponents(hardnesses.detach())
        losses, beliefs = {}, []
        for name, exponent in zip(self.strides, exponents.T, strict=True):
            terms = []
            for domain in (SOURCE, TARGET):
                maps = [(p.source if domain == SOURCE else p.target)[name] for p in pairs]
                reversed_maps = (_ReverseGradient.apply(x, self.reversal) for x in maps)
                logits = torch.cat([self.discriminators[name](x) for x in reversed_maps])
                terms.append(focal_domain_loss(logits.to(exponent.dtype), domain, exponent))
                beliefs.append(F.softmax(logits.detach().float(), dim=1)[:, domain])
            losses[f"loss_domain_{name}"] = torch.stack(terms).mean()
        if self.hardness_weight:
            losses["loss_hardness"] = self.hardness_weight * hardnesses.mean()
        _log(hardnesses.detach(), torch.cat(beliefs))
        return losses

    def _exponents(self, hardnesses: Tensor) -> Tensor:
        """(N, S) focal exponents."""
        if self.focal == "raw":
            return hardnesses
        if self.focal == "fixed":
            return torch.full_like(hardnesses, self.focal_exponent)
        seen = torch.stack([-hardnesses.amin(0), hardnesses.amax(0)])
        if comm.get_world_size() > 1:
            dist.all_reduce(seen, dist.ReduceOp.MAX)
        low, high = self.hardness_range
        low, high = low.minimum(-seen[0]), high.maximum(seen[1])
        self.hardness_range.copy_(torch.stack([low, high]))
        place = torch.where(high > low, (hardnesses - low) / (high - low), 0.5)
        return self.focal_exponent + 2 * place - 1


def _log(hardnesses: Tensor, beliefs: Tensor) -> None:
    """`beliefs` are the discriminators' probabilities of the true domain."""
    storage = get_event_storage()
    values = {
        "hardness": hardnesses,
        "discriminator_accuracy": beliefs > 0.5,
        "domain_confusion": (beliefs < 0.5) & (beliefs >= 0.4),  # wrong, and at most 0.6 sure
    }
    for name, value in values.items():
        storage.put_scalar(f"sga/{name}", value.float().mean().item())
