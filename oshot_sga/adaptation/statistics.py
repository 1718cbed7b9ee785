"""Mixing the picture's own statistics into the backbone's batch norms."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation
from oshot_sga.detectors import NetworkDetector
from oshot_sga.modeling.scopes import temporarily, with_weights

_BUFFERS = ("running_mean", "running_var")


@ADAPTATION_REGISTRY.register()
class Statistics(Adaptation):
    """One backbone pass in which each norm moves towards its input before it normalises it."""

    @staticmethod
    def obstacle(model: NetworkDetector) -> str | None:
        if not batch_norms(model):
            return "its backbone has no batch norm"
        if not norms_with_statistics(model):
            return "its batch norms hold no statistics (the model zoo's have them folded away)"
        return None

    def prepare(self) -> dict[str, Tensor]:
        model, share = self.model, self.cfg.TEST.ADAPT.STATISTICS_MIX
        norms = norms_with_statistics(model)
        copies = {
            f"{name}.{buffer}": getattr(norm, buffer).clone()
            for name, norm in norms.items()
            for buffer in _BUFFERS
        }

        def mix(norm: Any, inputs: tuple[Tensor]) -> None:
            x = inputs[0].to(norm.running_mean.dtype)
            if x.dim() == 4:
                mean = x.mean((0, 2, 3), keepdim=True)
                norm.running_mean.lerp_(mean.flatten(), share)
                norm.running_var.lerp_((x - mean).square_().mean((0, 2, 3)), share)

        with ExitStack() as hooks, temporarily(model.backbone.modules(), fold=False):
            for norm in norms.values():
                hooks.enter_context(norm.register_forward_pre_hook(mix))
            with_weights(model.network, copies, model.extract, [{"image": self.image}])
        return copies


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
