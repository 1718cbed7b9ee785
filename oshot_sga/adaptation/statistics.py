"""Mixing the picture's own statistics into the backbone's batch norms."""

from contextlib import ExitStack, suppress
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation, Detect
from oshot_sga.detectors import NetworkDetector
from oshot_sga.modeling.scopes import temporarily, with_weights

_BUFFERS = ("running_mean", "running_var")
_TINY_VARIANCE = 1e-5


class _Near(Exception):
    """Ends a pass whose picture turns out to be like those of training."""


@ADAPTATION_REGISTRY.register()
class Statistics(Adaptation):
    """Each norm moves towards its input before it normalises it, in every pass anew.

    A picture that is nearer to the training pictures than TEST.ADAPT.STATISTICS_FROM keeps its
    plain detections, because mixing only costs it recall. Other views of it are still mixed.
    """

    @staticmethod
    def obstacle(model: NetworkDetector) -> str | None:
        if not batch_norms(model):
            return "its backbone has no batch norm"
        if not norms_with_statistics(model):
            return "its batch norms hold no statistics (the model zoo's have them folded away)"
        return None

    def detect(self, image: Tensor, plain: Detect) -> Instances:
        least = self.cfg.TEST.ADAPT.STATISTICS_FROM if image is self.image else 0
        with suppress(_Near):
            return self._mixing(plain, image, least)
        return plain(image)

    def _mixing(self, plain: Detect, image: Tensor, least: float) -> Instances:
        """Detect on copies of the statistics, or stop after the backbone if nearer than `least`.

        The distance is the mean over the norms of a typical channel's log ratio of its variance to
        the stored one, without the sign.
        """
        model, share = self.model, self.cfg.TEST.ADAPT.STATISTICS_MIX
        norms, distances = norms_with_statistics(model), []
        copies = {
            f"{name}.{buffer}": getattr(norm, buffer).clone()
            for name, norm in norms.items()
            for buffer in _BUFFERS
        }

        def mix(norm: Any, inputs: tuple[Tensor]) -> None:
            x = inputs[0].to(norm.running_mean.dtype)
            if x.dim() == 4:
                mean = x.mean((0, 2, 3), keepdim=True)
                variance = (x - mean).square_().mean((0, 2, 3))
                if least:
                    ratio = (variance + _TINY_VARIANCE) / (norm.running_var + _TINY_VARIANCE)
                    distances.append(ratio.log_().abs_().median())
                norm.running_mean.lerp_(mean.flatten(), share)
                norm.running_var.lerp_(variance, share)

        def stop_if_near(*_: Any) -> None:
            nonlocal least
            if least and (torch.stack(distances).mean() if distances else 0) < least:
                raise _Near
            least = 0  # further passes are other views, on statistics that have moved

        with ExitStack() as hooks, temporarily(model.backbone.modules(), fold=False):
            hooks.enter_context(model.backbone.register_forward_hook(stop_if_near))
            for norm in norms.values():
                hooks.enter_context(norm.register_forward_pre_hook(mix))
            return with_weights(model.network, copies, plain, image)


def batch_norms(model: NetworkDetector) -> dict[str, Any]:
    """The backbone's, by name. Each library has a class of its own, but the same two buffers."""
    inside = set(model.backbone.modules())
    return {
        name: layer
        for name, layer in model.network.named_modules()
        if layer in inside and all(isinstance(getattr(layer, x, None), Tensor) for x in _BUFFERS)
    }


def norms_with_statistics(model: NetworkDetector) -> dict[str, Any]:
    """A folded norm has a mean of exactly 0, whatever its input was in training."""
    return {name: norm for name, norm in batch_norms(model).items() if norm.running_mean.any()}
