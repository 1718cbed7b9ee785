"""The optimizer of SOLVER.OPTIMIZER."""

import torch
from detectron2.config import CfgNode
from detectron2.solver import build_optimizer as build_sgd
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn

#: A pretrained transformer forgets at the rate that new layers need.
_TRANSFORMER_LR_FACTOR = 0.1


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    if solver.OPTIMIZER == "sgd":
        return build_sgd(cfg, model)
    pretrained = {p for name, p in model.named_parameters() if ".transformer." in name}
    groups = [
        group | {"params": chosen, "lr": solver.BASE_LR * (_TRANSFORMER_LR_FACTOR if slow else 1)}
        for group in get_default_optimizer_params(
            model, weight_decay_norm=solver.WEIGHT_DECAY_NORM, weight_decay_bias=0.0
        )
        for slow in (False, True)
        if (chosen := [p for p in group["params"] if (p in pretrained) == slow])
    ]
    adamw = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)
    return adamw(groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True)
