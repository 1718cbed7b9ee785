"""Which keys of a config the checkpoint in MODEL.WEIGHTS decides."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from detectron2.config import CfgNode

from oshot_sga.checkpoint.checkpoint import last_checkpoint, saved_config
from oshot_sga.config import VIT_BACKBONE, differ, flatten, with_our_keys
from oshot_sga.config.checks import check_config
from oshot_sga.config.foreign import translate
from oshot_sga.config.stock import STAND_INS
from oshot_sga.config.values import merge

logger = logging.getLogger(__name__)

_THE_MODEL = ("MODEL.", "INPUT.", "META.", "SGA.DISCRIMINATOR", "SGA.STAGES")
_NEVER = ("MODEL.DEVICE", "MODEL.WEIGHTS", "MODEL.NEW_CLASSES")
#: What a new run decides for itself.
_THE_METHOD = (
    "META.",
    "MODEL.BACKBONE.FREEZE_AT",
    "MODEL.CLASS_NAMES",
    "MODEL.META_ARCHITECTURE",
    "MODEL.OPTIONS.",
    "MODEL.ROTATION.",
    "SGA.DISCRIMINATOR",
    "SGA.STAGES",
)
#: Keys that steer sampling, losses and filtering. Every other key counts as architecture, so one
#: that nobody thought of is kept, not lost.
_TUNING = re.compile(
    r"^INPUT\.(?!FORMAT)|_TOPK_|_THRESH|IOU_LABELS|BATCH_SIZE_PER_IMAGE|POSITIVE_FRACTION"
    r"|LOSS_WEIGHT|LOSS_TYPE|SMOOTH_L1_BETA|PROPOSAL_APPEND_GT|NUM_CLASSES"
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
        for key, value in translate(saved, cfg.MODEL.WEIGHTS).items()
        if key.startswith(taken)
        and not key.startswith(free)
        and (key not in own or differ(value, own[key]))
    }


def following_checkpoint(cfg: CfgNode, training: bool) -> CfgNode:
    """A checked, writable copy of a config that may not have come from `load_config`."""
    cfg = with_our_keys(cfg)
    saved = starting_config(cfg, training)
    if not _same_architecture(flatten(cfg), saved):
        logger.warning(
            "The config is for another model than %s, whose own applies", cfg.MODEL.WEIGHTS
        )
        values = inherited(cfg, saved, training)
        values.pop("MODEL.ROI_HEADS.SCORE_THRESH_TEST", None)
        merge(cfg, values, cfg.MODEL.WEIGHTS, new_keys=True)
    check_config(cfg)
    return cfg


def _same_architecture(own: dict, saved: dict) -> bool:
    unused = "MODEL.RESNETS." if own["MODEL.BACKBONE.NAME"] == VIT_BACKBONE else "MODEL.VIT."
    return not any(
        differ(saved[key], own[key])
        for key in saved.keys() & own.keys()
        if key.startswith(_THE_MODEL)
        and not key.startswith((*_NEVER, *_THE_METHOD, unused))
        and not _TUNING.search(key)
        and not (saved[key] in STAND_INS.get(key, ()) and own[key] in STAND_INS[key])
    )
