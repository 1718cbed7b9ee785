"""Reaching into a model for the length of one call, and leaving it as it was."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from detectron2.modeling import FPN
from torch import Tensor, nn
from torch.func import functional_call

Result = TypeVar("Result")
Model = TypeVar("Model", bound=nn.Module)


def unwrapped(model: nn.Module) -> Any:
    """The model inside `DistributedDataParallel`, if it is wrapped."""
    return getattr(model, "module", model)


def trainable(model: nn.Module, *parts: str) -> dict[str, Tensor]:
    """The parameters of the named submodules that are not frozen."""
    prefixes = tuple(f"{part}." for part in parts)
    return {
        name: parameter
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and name.startswith(prefixes)
    }


def sharing_weights(model: Model) -> Model:
    """A copy of the model's layers around the very same tensors.

    It follows whatever is loaded into the model, and can be changed without the model's noticing.
    """
    modules = set(map(id, model.modules()))
    hooks = [
        hook
        for module in model.modules()
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
        if id(getattr(hook, "__self__", None))
        not in modules  # a trainer's, which must not be copied
    ]
    shared = {id(each): each for each in (*model.parameters(), *model.buffers(), *hooks)}
    return copy.deepcopy(model, shared)


class _Caller(nn.Module):
    """Lets `functional_call`, which knows only `forward`, run any function."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable, *args: Any) -> Any:
        return function(*args)


def with_weights(
    model: nn.Module, weights: Mapping[str, Tensor], function: Callable[..., Result], *args: Any
) -> Result:
    """`function(*args)` while `weights` stand in for the model's tensors of the same names."""
    if not weights:
        return function(*args)
    named = {f"model.{name}": tensor for name, tensor in weights.items()}
    return functional_call(_Caller(model), named, (function, *args), tie_weights=False)


@contextmanager
def temporarily(modules: Iterable[nn.Module], **values: Any) -> Iterator[None]:
    """Set plain attributes, such as `training`, on those modules that have them."""
    saved = [
        (vars(module), name, vars(module)[name])
        for module in modules
        for name in values
        if name in vars(module)
    ]
    for attributes, name, _ in saved:
        attributes[name] = values[name]
    try:
        yield
    finally:
        for attributes, name, old in saved:
            attributes[name] = old


def pyramid_down_to(backbone: Any, level: str) -> AbstractContextManager:
    """Have a feature pyramid leave out its levels that are finer than `level`, and cost most."""
    if type(backbone) is not FPN:
        return nullcontext()
    names = list(backbone.output_shape())  # the finest first, unlike the layers
    kept = max(len(backbone.lateral_convs) - names.index(level), 1)
    return temporarily(
        [backbone],
        lateral_convs=backbone.lateral_convs[:kept],
        output_convs=backbone.output_convs[:kept],
        _out_features=names[len(backbone.lateral_convs) - kept :],
    )
