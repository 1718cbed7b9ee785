"""Subclasses of a detector's layers: the same weights and results, faster or safer in bf16."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from torch import Tensor, nn

from oshot_sga.modeling.scopes import temporarily
from oshot_sga.utils.errors import Diverged

#: With fewer inputs, laying a linear layer's weights out for oneDNN costs more than it saves.
_FEWEST_ROWS = 200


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


def widen_input(conv: nn.Conv2d, inputs: tuple[Tensor]) -> Tensor:
    return _widened(inputs[0], conv.stride)


class FoldedConv(Conv2d):
    """A convolution whose frozen batch norm scales the kernel instead of the feature map.

    The parameter stays unfolded, so gradients and steps are those of the plain layer.
    """

    fold: bool  # off for those who watch the norm's input
    memo: dict | None  # set by `folding_once`

    def forward(self, x: Tensor, stride: int | None = None) -> Tensor:
        strides = (stride, stride) if stride else self.stride
        x, layout = _widened(x, strides), (strides, self.padding, self.dilation, self.groups)
        if not self.fold:
            return self.norm(F.conv2d(x, self.weight, None, *layout))
        key = _tensors_of(self.norm)
        known = self.memo if self.memo and key in self.memo else _scales_and_shifts([self.norm])
        scale, shift = known[key]
        return F.conv2d(x, self.weight * scale, shift, *layout)


def folding_once(model: nn.Module) -> AbstractContextManager:
    """For a block that writes to no norm: work out all of them at its start, in four launches."""
    layers = [layer for layer in model.modules() if isinstance(layer, FoldedConv)]
    return temporarily(layers, memo=layers and _scales_and_shifts([x.norm for x in layers]))


def _tensors_of(norm: Any) -> tuple[Tensor, ...]:
    """As a key they go by identity, so a norm whose tensors were swapped is worked out anew."""
    return norm.weight, norm.bias, norm.running_mean, norm.running_var


def _scales_and_shifts(norms: list) -> dict[tuple, tuple[Tensor, Tensor]]:
    keys = list(map(_tensors_of, norms))
    weights, biases, means, variances = zip(*keys, strict=True)
    deviations = torch._foreach_sqrt(torch._foreach_add(variances, [x.eps for x in norms]))
    scales = torch._foreach_div(weights, deviations)
    shifts = torch._foreach_addcmul(biases, means, scales, -1)
    return {k: (x.view(-1, 1, 1, 1), y) for k, x, y in zip(keys, scales, shifts, strict=True)}


class ConvolvedLinear(nn.Linear):
    """To detect in fp32 on a CPU, it runs as a 1x1 convolution over a map of its inputs."""

    def forward(self, x: Tensor) -> Tensor:
        few = x.numel() < _FEWEST_ROWS * self.in_features
        if few or not x.is_cpu or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        cells = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        kernel = self.weight[:, None, None].permute(0, 3, 1, 2)
        y = F.conv2d(cells, kernel, self.bias, dilation=2)  # see `prefer_onednn`
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class FullPrecision(nn.Module):
    """A mix-in for a layer that ignores autocast: bf16 is too coarse for scores and places."""

    weight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        with bf16(x.device, False):
            return super().forward(x.to(self.weight.dtype))


class FullPrecisionLinear(FullPrecision, nn.Linear):
    pass


class FullPrecisionConv(FullPrecision, nn.Conv2d):
    pass


class FullPrecisionDeconv(FullPrecision, nn.ConvTranspose2d):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x).contiguous()  # the keypoint loss takes a `view` of it


@contextmanager
def refusing_divergence(model: nn.Module) -> Iterator[None]:
    """Raise if a logit or a box delta was not finite. Detectron2 drops such boxes in silence."""
    totals: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in (x for x in model.modules() if isinstance(x, FullPrecision)):
            hooks.enter_context(
                layer.register_forward_hook(lambda _, __, y: totals.append(y.sum()))
            )
        yield
    if totals and not torch.stack(totals).isfinite().all():
        raise Diverged("the detector's outputs are not finite.")
