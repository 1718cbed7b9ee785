"""The one update rule of meta-training and test-time adaptation, and its derivative."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from oshot_sga.modeling.scopes import with_weights

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Step:
    """All that is random about one inner step, so that it can be taken again."""

    index: int
    quarters: int
    flip: bool
    seed: int

    def generator(self) -> torch.Generator:
        """A new generator on the CPU, for whatever else the step's loss draws."""
        return torch.Generator().manual_seed(self.seed)


#: A step's loss under the model's present weights, or None if there is nothing to learn from.
Loss = Callable[[Step], Tensor | None]


@dataclass(frozen=True)
class InnerLoop:
    """SGD with momentum from rest. Weights go in and come out; the model stays as it was."""

    lr: float = 3e-4
    momentum: float = 0.9
    weight_decay: float = 1e-4
    flip: bool = True

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "InnerLoop":
        adapt = cfg.TEST.ADAPT
        return cls(adapt.LR, adapt.MOMENTUM, adapt.WEIGHT_DECAY, adapt.FLIP)

    def plan(self, steps: int, seed: int) -> list[Step]:
        """Draw the steps. A longer plan begins with the shorter one."""
        generator = torch.Generator().manual_seed(seed)
        draws = (torch.randint(2**31, (3,), generator=generator).tolist() for _ in range(steps))
        return [
            Step(index, turn % 4, self.flip and flip % 2 == 1, step_seed)
            for index, (turn, flip, step_seed) in enumerate(draws)
        ]

    def descend(
        self, model: nn.Module, weights: Weights, loss: Loss, plan: Sequence[Step]
    ) -> Iterator[Weights]:
        """The weights after each step of `plan`."""
        weights = {name: weight.detach() for name, weight in weights.items()}
        velocity: Weights = {}
        for step in plan:
            _, gradients = _gradients(model, weights, loss, step)
            if names := list(gradients):  # as lists, which a GPU takes in one launch each
                old = [weights[name] for name in names]
                pushes = torch._foreach_add(list(gradients.values()), old, alpha=self.weight_decay)
                moving = [
                    (p, velocity[n]) for n, p in zip(names, pushes, strict=True) if n in velocity
                ]
                if moving:
                    torch._foreach_add_(*zip(*moving, strict=True), alpha=self.momentum)
                velocity.update(zip(names, pushes, strict=True))
                new = torch._foreach_add(old, pushes, alpha=-self.lr)
                weights = weights | dict(zip(names, new, strict=True))
            yield weights

    def pull_back(
        self,
        model: nn.Module,
        visited: Sequence[Weights],
        loss: Loss,
        plan: Sequence[Step],
        adjoint: Weights,
    ) -> Weights:
        """Turn a gradient at the last weights of `descend` into one at its first.

        `visited` holds the weights before each step. Each step is recomputed for one
        Hessian-vector product, so only one step's graph exists at a time.
        """
        adjoint = {name: adjoint.get(name, torch.zeros_like(w)) for name, w in visited[0].items()}
        carried: Weights = {}  # the gradient at the velocity
        for weights, step in zip(reversed(visited), reversed(plan), strict=True):
            with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
                leaves, gradients = _gradients(model, weights, loss, step, create_graph=True)
            if not gradients:
                continue
            for name in gradients:
                carried[name] = self.momentum * carried.get(name, 0) - self.lr * adjoint[name]
            products = torch.autograd.grad(
                list(gradients.values()),
                [leaves[name] for name in gradients],
                [carried[name] for name in gradients],
                materialize_grads=True,
            )
            for name, product in zip(gradients, products, strict=True):
                adjoint[name] = adjoint[name] + product + self.weight_decay * carried[name]
        return adjoint

    def adapt(
        self,
        model: nn.Module,
        weights: Weights,
        loss: Loss,
        plan: Sequence[Step],
        *,
        outer: Sequence[str],
        second_order: bool,
    ) -> Weights:
        """The `outer` weights after `plan`, as a differentiable function of what they were."""
        visited = [{name: weight.detach() for name, weight in weights.items()}]
        for stepped in self.descend(model, weights, loss, plan):
            visited = [*visited, stepped] if second_order else [stepped]
        last = visited.pop()

        def backward(gradients: Sequence[Tensor]) -> Sequence[Tensor]:
            if not visited:
                return gradients
            adjoint = dict(zip(outer, gradients, strict=True))
            adjoint = self.pull_back(model, visited, loss, plan, adjoint)
            visited.clear()
            return [adjoint[name] for name in outer]

        values, inputs = [last[name] for name in outer], [weights[name] for name in outer]
        return dict(zip(outer, _Spliced.apply(values, backward, *inputs), strict=True))


class _Spliced(torch.autograd.Function):
    """Puts values that were computed outside autograd into its graph, with a given backward."""

    @staticmethod
    def forward(ctx: Any, values: list[Tensor], backward: Callable, *inputs: Tensor) -> tuple:
        ctx.pull_back = backward
        return tuple(value.detach() for value in values)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple:
        return None, None, *ctx.pull_back(gradients)


def _gradients(
    model: nn.Module, weights: Weights, loss: Loss, step: Step, create_graph: bool = False
) -> tuple[Weights, Weights]:
    """`weights` as fresh leaves, and the loss's gradient at those that it depends on."""
    leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    with torch.enable_grad():
        value = with_weights(model, leaves, loss, step)
    if value is None:
        return leaves, {}
    gradients = torch.autograd.grad(
        value, list(leaves.values()), create_graph=create_graph, allow_unused=True
    )
    return leaves, {n: g for n, g in zip(leaves, gradients, strict=True) if g is not None}
