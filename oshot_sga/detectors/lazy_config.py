"""A model from one of Detectron2's LazyConfig files, which are Python and run as such."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode, LazyConfig, instantiate
from detectron2.data import transforms as T
from omegaconf import DictConfig, OmegaConf
from torch import nn

from oshot_sga.checkpoint.configuring import registered_classes
from oshot_sga.utils.errors import UserError

#: Where the zoo's R-CNNs and its dense detectors have their number of classes.
_CLASS_COUNTS = ("model.roi_heads.num_classes", "model.num_classes")


def build_lazy(
    path: Path, cfg: CfgNode, given: dict
) -> tuple[nn.Module, list[str], Callable[[np.ndarray], np.ndarray] | None]:
    """The untrained network, its class names, and its resize if cfg.INPUT cannot describe that.

    Sets cfg.INPUT from the file's test loader, but for the keys that the user has `given`.
    """
    try:
        lazy = LazyConfig.load(str(path))
        if "model" not in lazy:
            raise UserError(f"{path} defines no `model`.")
        names = _class_names(lazy, list(cfg.MODEL.CLASS_NAMES))
        mapper = OmegaConf.select(lazy, "dataloader.test.mapper", default={})
        channel_order = mapper.get("image_format") or lazy.model.get("input_format")
        if channel_order not in ("RGB", "BGR"):
            raise UserError(f"{path} must give its test mapper an image_format of RGB or BGR.")
        cfg.INPUT.FORMAT = channel_order
        resize = _resize(list(instantiate(mapper.get("augmentations", []))), cfg, given)
        return instantiate(lazy.model).to(cfg.MODEL.DEVICE), names, resize
    except UserError:
        raise
    except Exception as error:  # it is the user's code
        raise UserError(f"{path} failed: {type(error).__name__}: {error}") from error


def _class_names(lazy: DictConfig, given: list[str]) -> list[str]:
    key = next((key for key in _CLASS_COUNTS if OmegaConf.select(lazy, key)), None)
    if given:
        if key:  # people fine-tune a zoo file with this one override, which it does not hold
            OmegaConf.update(lazy, key, len(given))
        return given
    datasets: list[str] = []
    for part in ("train", "test"):
        names = OmegaConf.select(lazy, f"dataloader.{part}.dataset.names", default=[])
        datasets += [names] if isinstance(names, str) else names
    return registered_classes(datasets, OmegaConf.select(lazy, key) if key else None)


def _resize(steps: list[Any], cfg: CfgNode, given: dict) -> Callable | None:
    if len(steps) == 1 and type(steps[0]) is T.ResizeShortestEdge:
        sizes = {"MIN_SIZE_TEST": steps[0].short_edge_length[0], "MAX_SIZE_TEST": steps[0].max_size}
        cfg.INPUT.update({key: size for key, size in sizes.items() if f"INPUT.{key}" not in given})
    elif steps and "INPUT.MIN_SIZE_TEST" not in given:
        resize = partial(_augment, T.AugmentationList(steps))
        sides = resize(np.zeros((480, 640, 3), np.uint8)).shape[:2]  # for training to follow
        cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST = sorted(sides)
        return resize
    elif not steps and "INPUT.MIN_SIZE_TEST" not in given:
        cfg.INPUT.MIN_SIZE_TEST = 0
    return None


def _augment(steps: T.AugmentationList, picture: np.ndarray) -> np.ndarray:
    view = T.AugInput(picture)
    steps(view)
    return view.image
