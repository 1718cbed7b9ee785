"""Building a config from what the user wrote: the file, overlays, then KEY VALUE pairs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg

from oshot_sga.config.files import SHIPPED, find_config, read_config
from oshot_sga.config.foreign import may_have_own_keys, translate
from oshot_sga.config.keys import with_our_keys
from oshot_sga.config.values import flatten, merge
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

HUB = "hf://"


@dataclass
class Layers:
    """A config, and where its values came from.

    Attributes:
        given: the KEY VALUE pairs.
        overlaid: the keys that an overlay set.
        shipped: the keys whose value is from one of this package's own files.
        datasets: those that the files name, training sets first.
    """

    cfg: CfgNode
    given: dict
    overlaid: set[str]
    shipped: set[str]
    datasets: tuple[str, ...]


def as_pairs(opts: Sequence[Any]) -> dict:
    """KEY, VALUE, KEY, VALUE... as a dictionary."""
    if len(opts) % 2:
        raise UserError(f"Settings come as KEY VALUE pairs, but got: {' '.join(map(str, opts))}")
    return dict(zip(opts[::2], opts[1::2], strict=True))


def is_backbone_only(weights: str) -> bool:
    """Whether a MODEL.WEIGHTS to train from names a published backbone, not a detector."""
    return weights.startswith((HUB, "detectron2://ImageNetPretrained/"))


def merge_layers(
    config_file: str | Path | None, overlays: Sequence[str | Path], opts: Sequence[Any]
) -> Layers:
    layers = Layers(cfg := with_our_keys(get_cfg()), as_pairs(opts), set(), set(), ())
    for place, name in enumerate([config_file, *overlays]):
        if not name:
            continue
        path = find_config(name)
        values = translate(read_config(path), str(name))
        if place and cfg.MODEL.WEIGHTS and not is_backbone_only(cfg.MODEL.WEIGHTS):
            values.pop("MODEL.WEIGHTS", None)  # an overlay never replaces a checkpoint
        new_keys = sorted(map(str, values.keys() - flatten(cfg).keys()))
        merge(cfg, values, str(name), new_keys=may_have_own_keys(values))
        if new_keys := [key for key in new_keys if ".OPTIONS." not in key]:
            _log_new_keys(str(name), new_keys)
        layers.overlaid |= values.keys() if place else set()
        layers.shipped -= values.keys()
        layers.shipped |= values.keys() if path.resolve().is_relative_to(SHIPPED) else set()
    layers.datasets = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
    merge(cfg, layers.given, "the command line")
    layers.shipped -= layers.given.keys()
    if "MODEL.DEVICE" not in layers.given and not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    return layers


def _log_new_keys(source: str, keys: list[str]) -> None:
    shown = sorted(keys, key=lambda key: not key.startswith(("MODEL.", "INPUT.")))[:5]
    more = f" and {len(keys) - len(shown)} more" if keys[5:] else ""
    logger.info("%s: only the model's own code reads %s%s", source, ", ".join(shown), more)
