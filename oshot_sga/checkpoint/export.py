"""New weights, saved as the old ones were, so that whatever loaded those loads these."""

import copy
import logging
import re
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from oshot_sga.checkpoint.checkpoint import Checkpoint
from oshot_sga.utils.files import atomic_write

logger = logging.getLogger(__name__)

_WRAPPERS = re.compile(r"^(module\.|modelTeacher\.|modelStudent\.)+")
#: What says which model a file holds. A trainer's state would be that of the old weights.
_DESCRIPTION = ("format_version", "config", "class_names", "__author__", "matching_heuristics")


def save_like(original: Checkpoint, weights: dict[str, Tensor] | None, path: Path) -> None:
    """Write a file whose `model` has the names, shapes and types of `original`'s.

    Args:
        weights: a model's whole state, or None for the values that `original` detects with.
    """
    contents = {key: original.contents[key] for key in _DESCRIPTION if key in original.contents}
    model = copy.copy(original.contents["model"])  # with its layers' versions, if it has them
    if weights and not original.weights.keys() & weights.keys():
        logger.warning("%s has Detectron1's names; %s has Detectron2's", original.name, path)
        contents, model = {}, {name: x.cpu().contiguous() for name, x in weights.items()}
    else:
        values = original.weights | (weights or {})
        for name, old in model.items():
            like = torch.as_tensor(old)
            model[name] = values.get(_WRAPPERS.sub("", name), like).to(like).contiguous()
    with atomic_write(path) as file:
        torch.save({"model": model, **contents}, file)


def save_like_hub(original: Path, network: Any | None, path: Path) -> None:
    """Write a copy of a Hugging Face model's folder, with `network`'s weights if there is one."""
    path.mkdir()
    if network is not None:
        network.save_pretrained(path)
    for file in original.iterdir():
        is_weights = ".safetensors" in file.suffixes
        if file.suffix in (".json", ".txt", ".safetensors") and not (network and is_weights):
            shutil.copyfile(file, path / file.name)
