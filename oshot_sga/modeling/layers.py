"""Stand-ins for layers of a detector: the same weights under the same names, faster or safer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, FrozenBatchNorm2d, ROIAlign
from detectron2.modeling.poolers import ROIPooler
from torch import Tensor, nn

from oshot_sga.modeling.pooling import MatrixPooler

#: The layers whose outputs are logits and box deltas.
_PREDICTORS = ("objectness_logits", "anchor_deltas", "cls_score", "bbox_pred")


def bf16_is_faster(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def bf16(device: torch.device, enabled: bool) -> torch.autocast:
    # A cached cast that was made without gradients would silently cut them off later.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def _widened(x: Tensor, stride: tuple[int, ...]) -> Tensor:
    """The input of a convolution, with a column of zeros added if it strides over only one.

    The result is the same, but without it oneDNN's bf16 weight gradient is uninitialised memory.
    """
    return F.pad(x, (0, 1)) if x.shape[-1] == 1 and stride[-1] > 1 else x


def _widen_input(conv: nn.Conv2d, inputs: tuple[Tensor]) -> Tensor:
    return _widened(inputs[0], conv.stride)


class FoldedConv(nn.Module):
    """A convolution whose frozen batch norm scales the kernel instead of the feature map.

    The parameter stays unfolded, so gradients and steps are those of the layer it replaces.
    """

    def __init__(self, conv: Conv2d) -> None:
        super().__init__()
        self.weight, self.norm = conv.weight, conv.norm
        self.stride, self.layout = conv.stride, (conv.padding, conv.dilation, conv.groups)
        self.fold = True  # off for those who watch the norm's input
        self.memo: dict | None = None  # set by those who know that the norm will not be written to

    def forward(self, x: Tensor, stride: int | None = None) -> Tensor:
        strides = (stride, stride) if stride else self.stride
        x = _widened(x, strides)
        if not self.fold:
            return self.norm(F.conv2d(x, self.weight, None, strides, *self.layout))
        scale, shift = self._scale_and_shift()
        return F.conv2d(x, self.weight * scale, shift, strides, *self.layout)

    def _scale_and_shift(self) -> tuple[Tensor, Tensor]:
        norm, memo = self.norm, {} if self.memo is None else self.memo
        key = weight, bias, mean, var = norm.weight, norm.bias, norm.running_mean, norm.running_var
        if key not in memo:  # tensors hash by identity
            scale = weight * (var + norm.eps).rsqrt()
            memo[key] = scale.view(-1, 1, 1, 1), bias - mean * scale
        return memo[key]


class FullPrecision(nn.Module):
    """A linear layer or 1x1 convolution that ignores autocast: bf16 is too coarse for boxes."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.weight, self.bias = layer.get_parameter("weight"), layer.get_parameter("bias")

    def forward(self, x: Tensor) -> Tensor:
        layer = F.linear if self.weight.dim() == 2 else F.conv2d
        with bf16(x.device, False):
            return layer(x.to(self.weight.dtype), self.weight, self.bias)


@contextmanager
def watching_predictions(model: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the sum of each output of the model's logit and box layers."""
    totals: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in (x for x in model.modules() if isinstance(x, FullPrecision)):
            hooks.enter_context(
                layer.register_forward_hook(lambda _, __, y: totals.append(y.sum()))
            )
        yield totals


def install_stand_ins(module: nn.Module) -> None:
    """Replace every layer below `module` that has a stand-in."""
    for name, child in module.named_children():
        pointwise = getattr(child, "kernel_size", None) == (1, 1) or type(child) is nn.Linear
        if name in _PREDICTORS and pointwise:
            module.add_module(name, FullPrecision(child))
        elif name == "box_pooler" and _is_one_roi_align(child):
            module.add_module(name, MatrixPooler(child.get_submodule("level_poolers.0")))
        elif _is_foldable(child):
            module.add_module(name, FoldedConv(child))
        elif _strides_with_centred_kernel(child):
            child.register_forward_pre_hook(_widen_input)
        else:
            install_stand_ins(child)


def _is_one_roi_align(pooler: ROIPooler) -> bool:
    return type(pooler) is ROIPooler and list(map(type, pooler.level_poolers)) == [ROIAlign]


def _strides_with_centred_kernel(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d)
        and layer.stride[-1] > 1
        and layer.kernel_size[-1] == 2 * int(layer.padding[-1]) + 1
        and layer.padding_mode == "zeros"
    )


def _is_foldable(layer: nn.Module) -> bool:
    return (
        type(layer) is Conv2d
        and isinstance(layer.norm, FrozenBatchNorm2d)
        and layer.bias is None
        and layer.activation is None
    )
