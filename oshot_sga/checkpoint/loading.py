"""Putting a checkpoint's weights into a model: whole, or not at all."""

import copy
import logging
from collections.abc import Collection

from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from torch import nn

from oshot_sga.checkpoint.checkpoint import Checkpoint
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

#: The heads that find more than a box.
EXTRA_HEADS = ("roi_heads.mask_head.", "roi_heads.keypoint_head.")
#: Branches that a detector works without.
_BRANCHES = ("rotation_head.", "aligner.", "training_branch.", *EXTRA_HEADS)
#: What published files hold beyond a model's weights.
_LEFTOVERS = ("fc1000.", "stem.fc.", "stem.conv1.bias", "cell_anchors", "pixel_", "num_batches")
#: The parts of a detector that backbone weights must fill.
_PRETRAINED = (".stem.", ".res2.", ".res3.", ".res4.", ".res5.", ".transformer.")
_PER_CLASS = (".cls_score.", ".bbox_pred.", "mask_head.predictor.")


def load_weights(
    model: nn.Module, checkpoint: Checkpoint, *, training: bool = False, new_classes: bool = False
) -> None:
    """Fill `model` from `checkpoint`, or raise if it does not fit.

    Args:
        training: the model is about to be trained, so what the file cannot know (the heads on
            backbone weights, a rotation head, discriminators) may stay as it was initialised.
        new_classes: leave the layers that have one output for each class as they are.
    """
    name, own, state = checkpoint.name, model.state_dict(), copy.copy(checkpoint.weights)
    whole = checkpoint.is_detector or not training
    if checkpoint.contents.get("matching_heuristics") is True:
        if not (checkpoint.is_detector or training):
            raise UserError(f"{name} holds no trained detector, only a backbone.")
        caffe = checkpoint.contents.get("__author__") == "Caffe2"
        state = align_and_update_state_dicts(own, state, c2_conversion=caffe)
    # No detection passes through the discriminators, so theirs may be of another kind.
    fresh = (_BRANCHES if training else ("aligner.",)) + (_PER_CLASS if new_classes else ())
    renewed = [k for k in state if new_classes and _has(k, _PER_CLASS)]
    misshapen = {
        k: f"{k} {tuple(x.shape)} for {tuple(own[k].shape)}"
        for k, x in state.items()
        if k in own and x.shape != own[k].shape and k not in renewed
    }
    for key in (*renewed, *misshapen):
        del state[key]

    missing, unused = model.load_state_dict(state, strict=False)
    needed = [k for k in missing if (whole or _has(k, _PRETRAINED)) and not _has(k, fresh)]
    if needed and all(key.startswith("rotation_head.") for key in needed):
        raise UserError(
            f"{name} has no trained rotation head. Under its own config, "
            "TEST.ADAPT.METHOD auto can adapt it."
        )
    problems = {
        "have another shape": list(misshapen.values()),
        "are missing": [k for k in needed if k not in misshapen and not _has(k, _LEFTOVERS)],
        "are not finite": [k for k, x in state.items() if not x.isfinite().all()],
        "are left over": [k for k in unused if not _has(k, _BRANCHES + _LEFTOVERS)],
    }
    if found := [f"{len(v)} {kind}, such as {v[0]}" for kind, v in problems.items() if v]:
        hint = f"Give the config that they were trained with{' as an --overlay' * training}."
        if misshapen and all(_has(key, _PER_CLASS) for key in misshapen):
            hint = "They are for another number of classes; " + (
                "MODEL.NEW_CLASSES True trains new ones." if training else "name each, in order."
            )
        raise UserError(f"The weights in {name} do not fit the model: {'; '.join(found)}. {hint}")
    logger.info("Loaded %s", name)


def _has(name: str, parts: Collection[str]) -> bool:
    return any(part in name for part in parts)
