"""A weights file as one object, and how our own are saved."""

import logging
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from oshot_sga.checkpoint.formats import read_file
from oshot_sga.checkpoint.hub import local_path
from oshot_sga.checkpoint.layouts import choose_weights
from oshot_sga.config import flatten
from oshot_sga.config.layers import is_backbone_only
from oshot_sga.utils.errors import ReportedError, UserError
from oshot_sga.utils.files import atomic_write, file_digest

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
#: How an SGA model was built if it was saved before these keys existed.
_FIRST_SGA = {
    "SGA.DISCRIMINATOR": "deep",
    "SGA.DISCRIMINATOR_RATE": 1.0,
    "SGA.HARDNESS": "joint",
    "SGA.OVERSHOOT": True,
}


@dataclass(frozen=True)
class Checkpoint:
    """A `.pth`, model-zoo `.pkl` or timm `.safetensors` file.

    Attributes:
        name: the path or address, as it was given.
        weights: the tensors to detect with, under the names that a plain model has for them.
        config: the config under dotted keys if this package saved the file, and else empty.
        contents: all that the file holds, such as a trainer's state.
    """

    name: str
    path: Path
    weights: dict[str, Tensor]
    config: dict[str, Any]
    contents: dict[str, Any]

    @staticmethod
    def read(name: str | Path) -> "Checkpoint":
        """Those who ask for one unchanged file share one reading of it, until `forget`."""
        path = local_path(str(name))
        if not path.is_file():
            raise UserError(f"{name}: no such weights file.")
        status = path.stat()
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _read(str(name), path.absolute(), stamp)

    @staticmethod
    def forget() -> None:
        """Free the memory of the files that were read, once the models are built."""
        _read.cache_clear()

    @property
    def class_names(self) -> list[str]:
        return list(self.config.get("MODEL.CLASS_NAMES", ()))

    @property
    def is_detector(self) -> bool:
        """Whether it has heads, and not just a backbone."""
        return any(name.startswith("roi_heads.") or "cls_score" in name for name in self.weights)

    @cached_property
    def digest(self) -> str:
        return file_digest(self.path)


@lru_cache(maxsize=4)  # a run's starting weights, its teacher and its last save
def _read(name: str, path: Path, stamp: tuple[int, ...]) -> Checkpoint:
    contents = read_file(path, name)
    weights, which = choose_weights(contents, name)
    if which:
        logger.info("%s: taking %s", name, which)
    return Checkpoint(name, path, weights, _our_config(contents, name), contents)


def _our_config(contents: dict, name: str) -> dict:
    if "format_version" not in contents:
        return {}
    version, config = contents["format_version"], contents.get("config")
    if type(version) is int and version > FORMAT_VERSION:
        raise UserError(f"{name} was saved by a newer oshot-sga. Upgrade to open it.")
    if not (
        type(version) is int
        and isinstance(config, dict)
        and all(isinstance(key, str) for key in config)
        and isinstance(names := config.get("MODEL.CLASS_NAMES"), list | tuple)
        and all(isinstance(each, str) for each in names)
    ):
        raise UserError(
            f"{name} has a damaged format_version or config. Save its `model` alone, and give "
            "that with its config file."
        )
    aligns = any(name.startswith("aligner.") for name in contents["model"])
    return _FIRST_SGA | config if aligns else config


def saved_config(weights: str) -> dict:
    """The flat config inside one of our checkpoints; empty for any other weights."""
    if not weights or is_backbone_only(weights) or weights.endswith(".pkl"):
        return {}
    return Checkpoint.read(weights).config


def save_checkpoint(
    path: Path, weights: dict[str, Tensor], cfg: CfgNode, **training_state: Any
) -> None:
    """Write a checkpoint, then point `last_checkpoint` at it. A failure changes neither."""
    checkpoint = {
        "model": weights,
        "format_version": FORMAT_VERSION,
        "config": flatten(cfg),
        "class_names": list(cfg.MODEL.CLASS_NAMES),
        **training_state,
    }
    try:
        with atomic_write(path) as file:
            torch.save(checkpoint, file)
        with atomic_write(path.with_name("last_checkpoint")) as file:
            file.write(path.name.encode())
    except (OSError, RuntimeError) as error:  # torch reports a full disk as the second
        raise ReportedError(
            f"{path} could not be written ({error.__context__ or error}). Earlier checkpoints "
            "are intact: make room, then resume."
        ) from error


def last_checkpoint(folder: str | Path) -> str | None:
    """The newest checkpoint of a run folder."""
    marker = Path(folder, "last_checkpoint")
    return str(Path(folder, marker.read_text().strip())) if marker.exists() else None
