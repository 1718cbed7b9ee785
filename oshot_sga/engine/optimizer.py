"""The optimizer of SOLVER.OPTIMIZER."""

import torch
from detectron2.config import CfgNode
from detectron2.solver import build_optimizer as build_sgd
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn

_SMALLEST_SIZE = 0.01  # or a bias that is still 0 would never move


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    if solver.OPTIMIZER == "sgd":
        return build_sgd(cfg, model)
    if solver.OPTIMIZER == "relative_adamw":
        weights = [x for x in model.parameters() if x.requires_grad]
        groups = [{"params": [x], "lr": solver.BASE_LR * _typical_size(x)} for x in weights]
    else:
        groups = get_default_optimizer_params(
            model, weight_decay_norm=solver.WEIGHT_DECAY_NORM, weight_decay_bias=0.0
        )
    adamw = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)
    return adamw(groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True)


def _typical_size(weight: torch.Tensor) -> float:
    """Steps in proportion to this suit any architecture, however its norms were folded."""
    return max(float(weight.detach().square().mean().sqrt()), _SMALLEST_SIZE)
