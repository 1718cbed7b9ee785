"""What is saved, and how any weights are loaded: without running code, and whole or not at all."""

import codecs
import logging
import pickle
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from safetensors.torch import load_file
from torch import nn

from oshot_sga.config import flatten
from oshot_sga.pretrained import from_timm, is_backbone_only
from oshot_sga.utils.errors import ReportedError, UserError
from oshot_sga.utils.files import atomic_write

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

#: Branches that a detector works without.
_BRANCHES = ("rotation_head.", "aligner.", "roi_heads.mask_head.")
#: What published files hold beyond a model's weights.
_LEFTOVERS = ("fc1000.", "stem.fc.", "stem.conv1.bias", "cell_anchors", "pixel_", "num_batches")
#: The parts of a detector that backbone weights must fill.
_PRETRAINED = (".stem.", ".res2.", ".res3.", ".res4.", ".res5.", ".transformer.")
_PER_CLASS = (".cls_score.", ".bbox_pred.")


def save_checkpoint(path: Path, model: nn.Module, cfg: CfgNode, **training_state: Any) -> None:
    """Write a checkpoint, then point `last_checkpoint` at it. A failure changes neither."""
    checkpoint = {
        "model": model.state_dict(),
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
            "are intact: make room, then go on with --resume."
        ) from error


def last_checkpoint(folder: str | Path) -> str | None:
    """The newest checkpoint of a run folder."""
    marker = Path(folder, "last_checkpoint")
    return str(Path(folder, marker.read_text().strip())) if marker.exists() else None


def saved_config(weights: str) -> dict:
    """The flat config inside one of our checkpoints; empty for any other weights."""
    if not weights or is_backbone_only(weights) or weights.endswith(".pkl"):
        return {}
    checkpoint = read_checkpoint(weights)
    return checkpoint["config"] if "format_version" in checkpoint else {}


def read_checkpoint(weights: str | Path) -> dict:
    """A `.pth`, model-zoo `.pkl` or timm `.safetensors` file, with tensors under `model`."""
    path = Path(PathManager.get_local_path(str(weights)))
    if not path.is_file():
        raise UserError(f"{weights}: no such weights file.")
    try:
        checkpoint = _read_file(path)
        checkpoint["model"] = {
            name.removeprefix("module."): torch.as_tensor(tensor)
            for name, tensor in checkpoint["model"].items()
        }
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"{weights} is damaged, is not a checkpoint, or holds more than tensors and built-in "
            f"types, which is refused because loading it could run code ({type(error).__name__})."
        ) from error
    if checkpoint.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{weights} was saved by a newer oshot-sga. Upgrade to open it.")
    return checkpoint


def is_detector(checkpoint: dict) -> bool:
    return any(name.startswith(("roi_heads.", "cls_score")) for name in checkpoint["model"])


def load_weights(
    model: nn.Module, weights: str, *, training: bool = False, new_classes: bool = False
) -> None:
    """Fill `model` from any weights file, or raise if it does not fit.

    Args:
        training: the model is about to be trained, so what the file cannot know (the heads on
            backbone weights, a rotation head, discriminators) may stay as it was initialised.
        new_classes: leave the layers that have one output for each class as they are.
    """
    checkpoint, own = read_checkpoint(weights), model.state_dict()
    state, whole = checkpoint["model"], is_detector(checkpoint)
    if not whole and not training:
        raise UserError(f"{weights} holds no trained detector. Set MODEL.WEIGHTS to a checkpoint.")
    if checkpoint.get("matching_heuristics"):
        caffe = checkpoint.get("__author__") == "Caffe2"
        state = align_and_update_state_dicts(own, state, c2_conversion=caffe)
    fresh = (_BRANCHES if training else ()) + (_PER_CLASS if new_classes else ())
    state = {k: v for k, v in state.items() if not (new_classes and _has(k, _PER_CLASS))}

    misshapen = [k for k in state if k in own and state[k].shape != own[k].shape]
    fitting = {k: v for k, v in state.items() if k not in misshapen}
    missing, unused = model.load_state_dict(fitting, strict=False)
    needed = [k for k in missing if (whole or _has(k, _PRETRAINED)) and not _has(k, fresh)]
    if needed and all(name.startswith("rotation_head.") for name in needed):
        raise UserError(
            f"{weights} has no trained rotation head. Under its own config, "
            "TEST.ADAPT.METHOD auto can adapt it."
        )
    problems = {
        "have another shape": [
            f"{k} {tuple(state[k].shape)} for {tuple(own[k].shape)}" for k in misshapen
        ],
        "are missing": [k for k in needed if k not in misshapen and not _has(k, _LEFTOVERS)],
        "are not finite": [k for k, v in fitting.items() if not v.isfinite().all()],
        "are left over": [k for k in unused if not _has(k, _BRANCHES + _LEFTOVERS)],
    }
    if found := [f"{len(v)} {kind}, such as {v[0]}" for kind, v in problems.items() if v]:
        hint = f"Give the config that they were trained with{' as an --overlay' * training}."
        if misshapen and all(_has(name, _PER_CLASS) for name in misshapen):
            hint = "They are for another number of classes; " + (
                "MODEL.NEW_CLASSES True trains new ones." if training else "name each, in order."
            )
        raise UserError(
            f"The weights in {weights} do not fit the model: {'; '.join(found)}. {hint}"
        )
    logger.info("Loaded %s", weights)


def _has(name: str, parts: Collection[str]) -> bool:
    return any(part in name for part in parts)


def _read_file(path: Path) -> dict:
    if path.suffix == ".safetensors":
        return from_timm(load_file(path))
    if path.suffix == ".pkl":
        with path.open("rb") as file:
            data = _ArrayUnpickler(file, encoding="latin1").load()
        if "model" in data:
            return data
        blobs = {k: v for k, v in data.get("blobs", data).items() if not k.endswith("_momentum")}
        return {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}
    data = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
    if "layer1.0.conv1.weight" in data:
        return from_timm(data)
    return data if "model" in data else {"model": data}


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and dictionaries, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("_codecs", "encode"): codecs.encode,
            ("collections", "OrderedDict"): OrderedDict,
            ("numpy", "dtype"): np.dtype,
            ("numpy", "ndarray"): np.ndarray,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("numpy.core.numeric", "_frombuffer"): np.empty(1).__reduce_ex__(5)[0],
        }
        return allowed[module.replace("._core", ".core"), name]
