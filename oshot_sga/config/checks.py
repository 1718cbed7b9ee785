"""Refusing settings that cannot work, before anything is built from them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, ROI_HEADS_REGISTRY

from oshot_sga.config.values import flatten
from oshot_sga.utils.errors import UserError

_CHOICES = {
    "INPUT.FORMAT": ("RGB", "BGR"),
    "MODEL.ROTATION.HEAD": ("auto", "res5", "linear"),
    "MODEL.ROTATION.TURNS": ("step", "box"),
    "META.VIEWS": ("plain", "grey", "jitter"),
    "SGA.DISCRIMINATOR": ("shallow", "deep"),
    "SGA.FOCAL": ("scaled", "raw", "fixed"),
    "SGA.HARDNESS": ("separate", "joint"),
    "SOLVER.OPTIMIZER": ("sgd", "adamw", "relative_adamw"),
    "TEST.ADAPT.PRECISION": ("auto", "fp32", "bf16"),
    "TEST.ADAPT.REGION": ("boxes", "image"),
}
_REGISTRIES = {
    "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY,
    "MODEL.BACKBONE.NAME": BACKBONE_REGISTRY,
    "MODEL.ROI_HEADS.NAME": ROI_HEADS_REGISTRY,
}
_FRACTIONS = (
    "INPUT.STRONG_VIEW",
    "INPUT.ZOOM_IN",
    "META.START",
    "MODEL.ROTATION.DROPOUT",
    "SOLVER.AVERAGE_SPAN",
    "SOLVER.NEW_SHARE",
    "TEST.ADAPT.MOMENTUM",
    "TEST.ADAPT.STATISTICS_MIX",
    "TEST.WINDOW_START",
)
_POSITIVE = (
    "SGA.BANDWIDTH",
    "SGA.DISCRIMINATOR_RATE",
    "SGA.EPOCH",
    "SGA.MAX_DRAWS",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.MAX_ITER",
    "TEST.ADAPT.STEP_SCALE",
    "TEST.ADAPT.VIEW_SCALES",
    "INPUT.MAX_SIZE_TEST",
    "INPUT.MAX_SIZE_TRAIN",
)
_NOT_NEGATIVE = (
    "DATALOADER.NUM_WORKERS",
    "META.INNER_STEPS",
    "SOLVER.BASE_LR",
    "SOLVER.IMS_PER_PASS",
    "TEST.ADAPT.LR",
    "TEST.ADAPT.MAX_BOXES",
    "TEST.ADAPT.PROPOSALS",
    "TEST.ADAPT.STATISTICS_FROM",
)


def check_config(cfg: CfgNode) -> None:
    """Raise one `UserError` that lists every unusable value."""
    if problems := [*_bad_values(cfg), *_bad_device(cfg.MODEL.DEVICE)]:
        raise UserError("\n".join(problems))


def check_adaptation(cfg: CfgNode) -> None:
    """The same for TEST.ADAPT alone, which is all that matters once a model is built."""
    if problems := [each for each in _bad_values(cfg) if each.startswith("TEST.ADAPT.")]:
        raise UserError("\n".join(problems))


def _bad_values(cfg: CfgNode) -> Iterator[str]:
    values = flatten(cfg)
    rules: list[tuple[Sequence[str], str, Callable[[Any], bool]]] = [
        *(
            ([key], f"one of {', '.join(map(str, allowed))}", allowed.__contains__)
            for key, allowed in _CHOICES.items()
        ),
        *(
            ([key], f"one of {', '.join(dict(known))}, or come with --import", known.__contains__)
            for key, known in _REGISTRIES.items()
        ),
        (["SELF_TRAINING.THRESHOLD"], "at most 1", lambda x: x <= 1),
        (_FRACTIONS, "between 0 and 1", lambda x: 0 <= x <= 1),
        (_POSITIVE, "above 0", lambda x: isinstance(x, int | float) and x > 0),
        (_NOT_NEGATIVE, "0 or more", lambda x: x >= 0),
        (["TEST.ADAPT.STEPS"], "a count or a list of them", _is_count),
    ]
    for keys, wanted, holds in rules:
        for key in keys:
            items = values[key] if isinstance(values[key], list | tuple) else [values[key]]
            if not items or not all(map(holds, items)):
                yield f"{key} is {values[key]!r}; it must be {wanted}."
    if any(isinstance(group, str) for group in cfg.DATASETS.SYNONYMS):
        yield 'DATASETS.SYNONYMS must hold groups, such as (("motorbike", "motorcycle"),).'
    if list(cfg.SOLVER.STEPS) != sorted(set(cfg.SOLVER.STEPS)):
        yield f"SOLVER.STEPS is {cfg.SOLVER.STEPS}; they must rise."
    if not all(
        isinstance(name, str)
        for name in (
            *cfg.MODEL.CLASS_NAMES,
            *cfg.DATASETS.TEST,
            *cfg.DATASETS.TRAIN,
            *cfg.DATASETS.TARGET,
        )
    ):
        yield "MODEL.CLASS_NAMES and the DATASETS keys must hold names in quotes."
    if cfg.SEED >= 2**32:
        yield f"SEED is {cfg.SEED}; it must be below 2**32."
    if cfg.SGA.SAMPLING and cfg.MODEL.RESNETS.NORM not in ("FrozenBN", "GN"):
        yield "SGA.SAMPLING needs MODEL.RESNETS.NORM FrozenBN or GN, which rejections cannot move."
    if "resnet" not in cfg.MODEL.BACKBONE.NAME:
        return
    resnet = cfg.MODEL.RESNETS
    if resnet.DEPTH not in (18, 34, 50, 101, 152):
        yield f"MODEL.RESNETS.DEPTH is {resnet.DEPTH}; it must be one of 18, 34, 50, 101, 152."
    elif resnet.DEPTH < 50 and resnet.RES2_OUT_CHANNELS != 64:
        yield f"ResNet-{resnet.DEPTH} needs MODEL.RESNETS.RES2_OUT_CHANNELS 64."


def _is_count(value: object) -> bool:
    return value is None or (type(value) is int and value >= 0)


def _bad_device(name: str) -> Iterator[str]:
    try:
        device = torch.device(name)
    except RuntimeError:
        yield f"MODEL.DEVICE is {name!r}; it must be cpu, cuda or cuda:N."
        return
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        yield f"MODEL.DEVICE is {name}, but torch sees {torch.cuda.device_count()} GPUs."
