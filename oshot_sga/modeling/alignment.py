"""SGA: make the backbone's stages blind to the domain, guided by how far apart each pair is."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
import torch.distributed as dist
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from oshot_sga.modeling.discriminators import DISCRIMINATORS
from oshot_sga.modeling.hardness import joint_hardness, separate_hardness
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


def focal_domain_loss(logits: Tensor, domain: int, exponent: Tensor) -> Tensor:
    """Eq. 4 of SGA for (N, 2) logits. The exponent gets no gradient."""
    log_p = logits.log_softmax(dim=1)
    # (1 - p) ** exponent, in a form whose gradient stays finite at p = 1.
    return -((exponent.detach() * log_p[:, 1 - domain]).exp() * log_p[:, domain]).mean()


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
        discriminator: str = "shallow",
        discriminator_rate: float = 30.0,
        focal: str = "scaled",
        focal_exponent: float = 5.0,
        reversal: float = 1.0,
        overshoot: bool = False,
        hardness: str = "separate",
        hardness_weight: float = 0.25,
        bandwidth: float = 0.25,
    ) -> None:
        """The arguments are the config's SGA keys; `stage_shapes` gives `stages`."""
        super().__init__()
        self.strides = {name: shape.stride for name, shape in stages.items()}
        self.discriminators = nn.ModuleDict(
            {name: DISCRIMINATORS[discriminator](shape) for name, shape in stages.items()}
        )
        self.discriminator_rate, self.overshoot = discriminator_rate, overshoot
        self.focal, self.focal_exponent, self.reversal = focal, focal_exponent, reversal
        joint = partial(joint_hardness, bandwidth=bandwidth)
        forms: dict[str, Callable] = {"separate": separate_hardness, "joint": joint}
        self.hardness = forms[hardness]
        self.hardness_weight = hardness_weight
        # The lowest and the highest hardness trained on at each stage; empty at first.
        self.register_buffer("hardness_range", torch.tensor([[2.0], [0.0]]).repeat(1, len(stages)))

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone) -> dict:
        return {
            "stages": stage_shapes(backbone, cfg.SGA.STAGES),
            "discriminator": cfg.SGA.DISCRIMINATOR,
            "discriminator_rate": cfg.SGA.DISCRIMINATOR_RATE,
            "focal": cfg.SGA.FOCAL,
            "focal_exponent": cfg.SGA.FOCAL_EXPONENT,
            "reversal": cfg.SGA.REVERSAL,
            "overshoot": cfg.SGA.OVERSHOOT,
            "hardness": cfg.SGA.HARDNESS,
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
        values = [self.hardness(source[name], target[name]) for name in self.strides]
        return StagePair(source, target, torch.stack(values))

    def forward(self, pairs: Sequence[StagePair]) -> dict[str, Tensor]:
        """The second and third terms of Eq. 6."""
        hardnesses = torch.stack([pair.hardness for pair in pairs])
        exponents = self._exponents(hardnesses.detach())
        losses, beliefs = {}, []
        for name, stage_exponents in zip(self.strides, exponents.T, strict=True):
            terms = []
            for pair, exponent in zip(pairs, stage_exponents, strict=True):
                for domain, maps in ((SOURCE, pair.source), (TARGET, pair.target)):
                    logits = self._judge(name, maps[name], domain).to(exponent.dtype)
                    terms.append(focal_domain_loss(logits, domain, exponent))
                    beliefs.append(F.softmax(logits.detach(), dim=1)[:, domain])
            losses[f"loss_domain_{name}"] = torch.stack(terms).mean()
        if self.hardness_weight:
            losses["loss_hardness"] = self.hardness_weight * hardnesses.mean()
        _log(hardnesses.detach(), torch.cat(beliefs))
        return losses

    def _judge(self, stage: str, features: Tensor, domain: int) -> Tensor:
        """One map's logits. The map gets the reverse of their loss's gradient."""
        features, rate = features.view_as(features), self.discriminator_rate
        logits = self.discriminators[stage](features)
        factor: Tensor | float = -self.reversal / rate
        if not self.overshoot:
            # The focal loss pushes hardest once a map is misjudged, with no end, which can wreck
            # the target's features. By then there is nothing left to align.
            factor = factor * (logits.detach().argmax() == domain)
        if features.requires_grad:
            features.register_hook(lambda gradient: gradient * factor)
        if logits.requires_grad:  # through the gradient, its rate is raised under any trainer
            logits.register_hook(lambda gradient: gradient * rate)
        return logits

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
    """`beliefs` are the discriminators' probabilities of each picture's true domain."""
    storage = get_event_storage()
    values = {
        "hardness": hardnesses,
        "discriminator_accuracy": beliefs > 0.5,
        "domain_confusion": (beliefs < 0.5) & (beliefs >= 0.4),  # wrong, and at most 0.6 sure
    }
    for name, value in values.items():
        storage.put_scalar(f"sga/{name}", value.float().mean().item())
