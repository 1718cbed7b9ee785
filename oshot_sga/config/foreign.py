"""Configs that other code saved: Detectron2's git main, other trainers, people's own projects."""

import logging

from detectron2.config import get_cfg
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    ROI_BOX_HEAD_REGISTRY,
    ROI_HEADS_REGISTRY,
    ROI_MASK_HEAD_REGISTRY,
)

from oshot_sga.config.values import flatten
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

#: Keys that only main has, with the defaults under which it behaves as 0.6 does.
_ONLY_ON_MAIN = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}
#: Groups of keys that mark a config of Unbiased Teacher, Adaptive Teacher or ALDI.
_OTHER_TRAINERS = ("SEMISUPNET.", "EMAMODEL.", "DOMAIN_ADAPT.", "EMA.", "AUG.")
#: Their parts differ from Detectron2's only in training.
_STOCK_PARTS = {
    "TwoStagePseudoLabGeneralizedRCNN": "GeneralizedRCNN",
    "DAobjTwoStagePseudoLabGeneralizedRCNN": "GeneralizedRCNN",
    "PseudoLabRPN": "RPN",
    "StandardROIHeadsPseudoLab": "StandardROIHeads",
}
_PARTS = {
    "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY,
    "MODEL.BACKBONE.NAME": BACKBONE_REGISTRY,
    "MODEL.PROPOSAL_GENERATOR.NAME": PROPOSAL_GENERATOR_REGISTRY,
    "MODEL.ROI_HEADS.NAME": ROI_HEADS_REGISTRY,
    "MODEL.ROI_BOX_HEAD.NAME": ROI_BOX_HEAD_REGISTRY,
    "MODEL.ROI_MASK_HEAD.NAME": ROI_MASK_HEAD_REGISTRY,
}


def translate(values: dict, source: str) -> dict:
    """The `values` of a file in the terms of the installed Detectron2."""
    lacking = _ONLY_ON_MAIN.keys() - flatten(get_cfg()).keys()
    if values.get(key := "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE") and key in lacking:
        raise UserError(f"{source} sets {key}, which only Detectron2's git main can compute.")
    values = {k: v for k, v in values.items() if k not in lacking or v != _ONLY_ON_MAIN[k]}
    if not _is_other_trainers(values):
        return values
    for key, registry in _PARTS.items():
        if (name := str(values.get(key))) in _STOCK_PARTS and name not in registry:
            logger.info("%s: Detectron2's %s stands in for %s", source, _STOCK_PARTS[name], name)
            values[key] = _STOCK_PARTS[name]
    if values.get("DATASETS.CROSS_DATASET") and "DATASETS.TRAIN_LABEL" in values:
        values["DATASETS.TRAIN"] = values["DATASETS.TRAIN_LABEL"]
    for key in ("SOLVER.OPTIMIZER", "SOLVER.LR_SCHEDULER_NAME"):  # they name that trainer's own
        values.pop(key, None)
    return values


def may_have_own_keys(values: dict) -> bool:
    """Whether a key that we do not know belongs to other code, and is no typing error.

    That holds for a whole config as a run saves it, and for one that names somebody's own part.
    """
    stock = flatten(get_cfg()).keys()
    if len(stock & values.keys()) > 0.8 * len(stock) or _is_other_trainers(values):
        return True
    return any(
        name not in registry
        or not registry.get(name).__module__.startswith(("detectron2.modeling.", "oshot_sga."))
        for key, registry in _PARTS.items()
        if (name := str(values.get(key, ""))) not in ("", "PrecomputedProposals")
    )


def _is_other_trainers(values: dict) -> bool:
    return any(
        str(key).startswith(_OTHER_TRAINERS) or str(value) in _STOCK_PARTS
        for key, value in values.items()
    )
