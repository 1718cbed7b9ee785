"""Mixing the picture's own statistics into the backbone's batch norms."""

from contextlib import ExitStack

from detectron2.layers import FrozenBatchNorm2d
from torch import Tensor, nn

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation
from oshot_sga.modeling import CrossDomainRCNN
from oshot_sga.modeling.alignment import trunk_of
from oshot_sga.modeling.scopes import temporarily, with_weights

_NORMS = (FrozenBatchNorm2d, nn.BatchNorm2d, nn.SyncBatchNorm)


@ADAPTATION_REGISTRY.register()
class Statistics(Adaptation):
    """One backbone pass in which each norm moves towards its input before it normalises it."""

    @staticmethod
    def obstacle(model: CrossDomainRCNN) -> str | None:
        norms = _norms(model).values()
        if not norms:
            return "its backbone has no batch norm"
        if not any(norm.running_mean.any() for norm in norms):
            return "its batch norms hold no statistics (Caffe2 weights have them folded away)"
        return None

    def prepare(self) -> dict[str, Tensor]:
        model, share = self.model, self.cfg.TEST.ADAPT.STATISTICS_MIX
        norms = _norms(model)
        copies = {
            f"{name}.{buffer}": getattr(norm, buffer).clone()
            for name, norm in norms.items()
            for buffer in ("running_mean", "running_var")
        }

        def mix(norm: FrozenBatchNorm2d, inputs: tuple[Tensor]) -> None:
            x = inputs[0].to(norm.running_mean.dtype)
            mean = x.mean((0, 2, 3), keepdim=True)
            norm.running_mean.lerp_(mean.flatten(), share)
            norm.running_var.lerp_((x - mean).square_().mean((0, 2, 3)), share)

        with ExitStack() as hooks, temporarily(model.backbone.modules(), fold=False):
            for norm in norms.values():
                hooks.enter_context(norm.register_forward_pre_hook(mix))
            pixels = model.preprocess_image([{"image": self.image}]).tensor
            with_weights(model, copies, trunk_of(model.backbone), pixels)
        return copies


def _norms(model: CrossDomainRCNN) -> dict[str, FrozenBatchNorm2d]:
    modules = model.backbone.named_modules(prefix="backbone")
    return {name: module for name, module in modules if isinstance(module, _NORMS)}
