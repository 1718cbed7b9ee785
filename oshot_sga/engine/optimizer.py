"""The optimizer of SOLVER.OPTIMIZER."""

import torch
from detectron2.config import CfgNode
from detectron2.solver import build_optimizer as build_sgd
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    if solver.OPTIMIZER == "sgd":
        return build_sgd(cfg, model)
    groups = get_default_optimizer_params(
        model, weight_decay_norm=solver.WEIGHT_DECAY_NORM, weight_decay_bias=0.0
    )
    adamw = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)
    return adamw(groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True)
