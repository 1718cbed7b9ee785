"""Where other people's files keep the weights to detect with, and under which names."""

import re
from collections import OrderedDict

import torch
from torch import Tensor

from oshot_sga.utils.errors import UserError

Weights = dict[str, Tensor]

#: The discriminators of Adaptive Teacher and ALDI, which only training uses.
_DISCRIMINATORS = ("D_img.", "img_align.", "ins_align.")

#: From torchvision's names for a ResNet to Detectron2's, applied in order.
_RESNET_NAMES = (
    (r"^(conv1|bn1)", r"stem.\1"),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)


def choose_weights(contents: dict, name: str) -> tuple[Weights, str]:
    """The weights that the file's trainer would evaluate, and which those are if it has several."""
    weights, which = _tensors(contents["model"], name), ""
    teacher, student = _under(weights, "modelTeacher."), _under(weights, "modelStudent.")
    if teacher or student:
        # Until the burn-in ends, the teacher is still as it was initialised.
        if not teacher or (_is_trained(student) and not _is_trained(teacher)):
            weights, which = student, "the student's weights, as there is no trained teacher"
        else:
            weights, which = teacher, "the teacher's weights (modelTeacher), not the student's"
    elif isinstance(average := contents.get("ema"), dict) and average:
        average = _tensors(average, name)
        weights = _under(average, "model.") or average
        which = "the averaged weights (ema), not the student's (model)"

    chosen = OrderedDict((k, v) for k, v in weights.items() if not k.startswith(_DISCRIMINATORS))
    versions = getattr(contents["model"], "_metadata", None)  # by which layers upgrade old names
    if isinstance(versions, dict) and all(isinstance(each, dict) for each in versions.values()):
        chosen._metadata = versions  # type: ignore[attr-defined]
    return chosen, which


def _tensors(state: dict, name: str) -> Weights:
    try:
        return {key.removeprefix("module."): torch.as_tensor(x) for key, x in state.items()}
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} is not a checkpoint: its weights are not all tensors.") from error


def _under(weights: Weights, prefix: str) -> Weights:
    return {
        key.removeprefix(prefix).removeprefix("module."): tensor
        for key, tensor in weights.items()
        if key.startswith(prefix)
    }


def _is_trained(weights: Weights) -> bool:
    """A classifier's bias starts at zero."""
    return any(x.any() for key, x in weights.items() if key.endswith("cls_score.bias"))


def from_timm(state: Weights) -> dict:
    """A timm or torchvision ResNet, or a timm ViT, as a Detectron2 checkpoint."""
    if "layer1.0.conv1.weight" not in state:
        model = {f"transformer.{k}": v for k, v in state.items() if not k.startswith("head.")}
    else:
        model = {}
        for name, tensor in state.items():
            for pattern, replacement in _RESNET_NAMES:
                name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
            if not name.startswith("fc.") and not name.endswith("num_batches_tracked"):
                model[name] = tensor
    return {"model": model, "__author__": "timm", "matching_heuristics": True}
