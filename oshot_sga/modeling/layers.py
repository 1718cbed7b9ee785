"""Subclasses of a detector's layers: the same weights and results, faster or safer in bf16."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from torch import Tensor, nn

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
    memo: dict | None  # set by those who know that the norm will not be written to

    def forward(self, x: Tensor, stride: int | None = None) -> Tensor:
        strides = (stride, stride) if stride else self.stride
        x, layout = _widened(x, strides), (strides, self.padding, self.dilation, self.groups)
        if not self.fold:
            return self.norm(F.conv2d(x, self.weight, None, *layout))
        scale, shift = self._scale_and_shift()
        return F.conv2d(x, self.weight * scale, shift, *layout)

    def _scale_and_shift(self) -> tuple[Tensor, Tensor]:
        norm, memo = self.norm, {} if self.memo is None else self.memo
        key = weight, bias, mean, var = norm.weight, norm.bias, norm.running_mean, norm.running_var
        if key not in memo:  # tensors hash by identity
            scale = weight * (var + norm.eps).rsqrt()
            memo[key] = scale.view(-1, 1, 1, 1), bias - mean * scale
        return memo[key]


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
