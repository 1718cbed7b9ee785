"""Making a model that we own faster, with the same weights under the same names."""

from typing import Any

import torch
from detectron2.layers import Conv2d, DeformConv, FrozenBatchNorm2d, ModulatedDeformConv, ROIAlign
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import Res5ROIHeads
from torch import nn

from oshot_sga.modeling.layers import (
    ConvolvedLinear,
    FoldedConv,
    FullPrecisionConv,
    FullPrecisionDeconv,
    FullPrecisionLinear,
    widen_input,
)
from oshot_sga.modeling.pooling import MatrixPooler, PyramidPooler
from oshot_sga.modeling.roi_heads import CrossDomainRes5ROIHeads
from oshot_sga.modeling.scopes import Model

#: The layers whose outputs are logits, box deltas, masks and keypoint maps.
_PREDICTORS = (
    "objectness_logits",
    "anchor_deltas",
    "cls_score",
    "bbox_pred",
    "ctrness",
    "predictor",
    "score_lowres",
)
_FULL_PRECISION: dict[type, type] = {
    nn.Linear: FullPrecisionLinear,
    nn.Conv2d: FullPrecisionConv,
    Conv2d: FullPrecisionConv,
    nn.ConvTranspose2d: FullPrecisionDeconv,
}
_KNOWN_CODE = ("torch.", "timm.", "oshot_sga.", "detectron2.layers.", "detectron2.modeling.")


def accelerate(model: Model) -> Model:
    """Give each layer of `model` its faster or bf16-safe subclass, in place. Returns `model`."""
    for path, layer in list(model.named_modules()):
        parent, _, name = path.rpartition(".")
        if type(layer) is Res5ROIHeads:
            layer.__class__ = CrossDomainRes5ROIHeads
        elif name in _PREDICTORS and type(layer) in _FULL_PRECISION and _is_bare(layer):
            layer.__class__ = _FULL_PRECISION[type(layer)]
        elif name == "box_pooler" and _roi_align_levels(layer) == 1:
            align = layer.get_submodule("level_poolers.0")
            model.get_submodule(parent).add_module(name, MatrixPooler(align))
        elif _roi_align_levels(layer) > 1:
            layer.__class__ = PyramidPooler
        elif _is_foldable(layer):
            layer.__class__ = FoldedConv
            vars(layer).update(fold=True, memo=None)
        elif _may_need_widening(layer) and widen_input not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(widen_input)
    return model


def prefer_onednn(model: Model) -> Model:
    """Have oneDNN do the fp32 matrix products of a model on a CPU, in place. Returns `model`.

    Torch gives them to BLAS, and MKL's reaches half of that rate on AMD's processors.
    """
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.is_cpu:
            layer.__class__ = ConvolvedLinear
        elif isinstance(layer, nn.Conv2d) and layer.weight.is_cpu and layer.kernel_size == (1, 1):
            # It changes no result. On one thread, torch keeps undilated ones from oneDNN.
            layer.dilation = (2, 2)
    return model


def is_plain(model: nn.Module) -> bool:
    """Whether it has only layers that are known to take bf16 and a channels-last layout.

    Somebody's own code may `view` a map or compute boxes in whatever type it is given.
    """
    return all(
        type(layer).__module__.startswith(_KNOWN_CODE) and not _is_deformable(layer)
        for layer in model.modules()
    )


def to_channels_last(model: Model) -> Model:
    """Lay the kernels out as the CPU's convolutions want them, in place."""
    if not any(map(_is_deformable, model.modules())):  # their CUDA kernel refuses that
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def _is_deformable(layer: nn.Module) -> bool:
    return isinstance(layer, DeformConv | ModulatedDeformConv)


def _is_bare(layer: nn.Module) -> bool:
    return getattr(layer, "norm", None) is None and getattr(layer, "activation", None) is None


def _roi_align_levels(layer: Any) -> int:
    """0 for anything but a stock pooler of upright boxes."""
    is_stock = type(layer) is ROIPooler and set(map(type, layer.level_poolers)) == {ROIAlign}
    return len(layer.level_poolers) if is_stock else 0


def _may_need_widening(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d)
        and not isinstance(layer, FoldedConv)  # which does it itself
        and layer.stride[-1] > 1
        and layer.kernel_size[-1] == 2 * int(layer.padding[-1]) + 1
        and layer.padding_mode == "zeros"
    )


def _is_foldable(layer: nn.Module) -> bool:
    return (
        type(layer) is Conv2d
        and type(layer.norm) is FrozenBatchNorm2d
        and layer.bias is None
        and layer.activation is None
    )
