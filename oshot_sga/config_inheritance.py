"""What the checkpoint in MODEL.WEIGHTS decides about a config."""

import logging
from collections.abc import Collection
from pathlib import Path

from detectron2.config import CfgNode

from oshot_sga.checkpoint import last_checkpoint, saved_config
from oshot_sga.config import VIT_BACKBONE, differ, flatten, set_key, with_our_keys
from oshot_sga.config_checks import check_config

logger = logging.getLogger(__name__)

#: Under other values the weights would not fit, or would fit and compute something else.
ARCHITECTURE = (
    "INPUT.FORMAT",
    "MODEL.ANCHOR_GENERATOR.",
    "MODEL.BACKBONE.NAME",
    "MODEL.FPN.",
    "MODEL.PIXEL_",
    "MODEL.RESNETS.",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG",
    "MODEL.ROI_BOX_HEAD.NAME",
    "MODEL.ROI_HEADS.IN_FEATURES",
    "MODEL.RPN.IN_FEATURES",
    "MODEL.VIT.BLOCKS",
    "MODEL.VIT.CHANNELS",
    "MODEL.VIT.NAME",
)
_THE_MODEL = ("MODEL.", "INPUT.", "META.", "SGA.STAGES")
_NEVER = ("MODEL.DEVICE", "MODEL.WEIGHTS", "MODEL.NEW_CLASSES")
_THE_METHOD = (
    "META.",
    "MODEL.BACKBONE.FREEZE_AT",
    "MODEL.CLASS_NAMES",
    "MODEL.META_ARCHITECTURE",
    "MODEL.ROTATION.",
    "SGA.STAGES",
)


def starting_config(cfg: CfgNode, training: bool) -> dict:
    """The flat config in MODEL.WEIGHTS, or in the run's own checkpoint once that file is gone."""
    weights = cfg.MODEL.WEIGHTS
    gone = training and weights and "://" not in weights and not Path(weights).exists()
    return saved_config((gone and last_checkpoint(cfg.OUTPUT_DIR)) or weights)


def has_rotation_head(saved: dict) -> bool:
    return saved.get("MODEL.META_ARCHITECTURE") in ("RotationRCNN", "RotationSGARCNN")


def inherited(cfg: CfgNode, saved: dict, training: bool, overlaid: Collection[str] = ()) -> dict:
    """The values of a `saved` config that replace those of `cfg`.

    A trained model is used as it was saved. A new run keeps its method. If its config is for
    the same architecture, it takes only the INPUT keys, and none that are `overlaid`.
    """
    own, free = flatten(cfg), _NEVER + (_THE_METHOD if training else ())
    taken: tuple[str, ...] = _THE_MODEL
    if training and _same_architecture(own, saved):
        taken, free = ("INPUT.",), tuple(overlaid)
    return {
        key: value
        for key, value in saved.items()
        if key.startswith(taken) and not key.startswith(free) and key in own
    }


def settled(cfg: CfgNode, training: bool) -> CfgNode:
    """A checked, writable copy of a config that may not have come from `load_config`."""
    cfg = with_our_keys(cfg)
    own, saved = flatten(cfg), starting_config(cfg, training)
    if not _same_architecture(own, saved):
        logger.warning(
            "The config is for another model than %s, whose own applies", cfg.MODEL.WEIGHTS
        )
        for key, value in inherited(cfg, saved, training).items():
            if key != "MODEL.ROI_HEADS.SCORE_THRESH_TEST":
                set_key(cfg, key, value)
    check_config(cfg)
    return cfg


def _same_architecture(own: dict, saved: dict) -> bool:
    unused = "MODEL.RESNETS." if own["MODEL.BACKBONE.NAME"] == VIT_BACKBONE else "MODEL.VIT."
    return not any(
        key.startswith(ARCHITECTURE) and not key.startswith(unused) and differ(saved[key], own[key])
        for key in saved.keys() & own.keys()
    )
