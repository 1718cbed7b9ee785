"""The weights that a run starts from: refusing those that would mislead, and losing none."""

import logging

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor

from oshot_sga.checkpoint import Checkpoint
from oshot_sga.checkpoint.loading import EXTRA_HEADS
from oshot_sga.config import VIT_BACKBONE
from oshot_sga.config.layers import HUB
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

#: The channel order and MODEL.RESNETS.STRIDE_IN_1X1 that each origin's backbones expect.
_CONVENTIONS = {"timm": ("RGB", False), "Caffe2": ("BGR", True)}


def read_start(cfg: CfgNode) -> Checkpoint | None:
    """MODEL.WEIGHTS, unless they would load and then give wrong numbers."""
    weights = cfg.MODEL.WEIGHTS
    if cfg.MODEL.BACKBONE.NAME == VIT_BACKBONE and weights.startswith(f"{HUB}timm/"):
        _check_hub_transformer(cfg, weights.removeprefix(f"{HUB}timm/"))
    checkpoint = Checkpoint.read(weights) if weights else None
    if checkpoint and checkpoint.is_detector:
        return checkpoint
    if cfg.SELF_TRAINING.ENABLED and not cfg.SELF_TRAINING.TEACHER:
        raise UserError("Self-training starts from a trained detector. Set MODEL.WEIGHTS to one.")
    if checkpoint and (origin := str(checkpoint.contents.get("__author__"))) in _CONVENTIONS:
        _check_conventions(cfg, *_CONVENTIONS[origin])
    return checkpoint


def extra_heads(cfg: CfgNode, checkpoint: Checkpoint | None) -> dict[str, Tensor]:
    """The weights of mask and keypoint heads. Training takes boxes only, so they pass through."""
    weights = checkpoint.weights if checkpoint else {}
    kept = {name: x.clone() for name, x in weights.items() if name.startswith(EXTRA_HEADS)}
    if kept and cfg.MODEL.NEW_CLASSES:
        logger.warning("The mask or keypoint head is for the old classes, and is left out")
        kept = {}
    elif kept:
        logger.info("The mask or keypoint head is kept as it is; only boxes are trained")
    for key, head in zip(("MASK_ON", "KEYPOINT_ON"), EXTRA_HEADS, strict=True):
        if cfg.MODEL[key] and not any(name.startswith(head) for name in kept):
            raise UserError(
                f"Training takes boxes only, and has no trained head to keep. Turn MODEL.{key} off."
            )
    return kept


def _check_conventions(cfg: CfgNode, order: str, stride: bool) -> None:
    resnet = cfg.MODEL.RESNETS
    # The zoo's GroupNorm and ResNeXt backbones are from Caffe2 too, but stride as timm's do.
    is_original = resnet.NORM != "GN" and resnet.NUM_GROUPS == 1
    has_stride = "resnet" in cfg.MODEL.BACKBONE.NAME and resnet.DEPTH >= 50 and is_original
    if order != cfg.INPUT.FORMAT or (has_stride and stride != resnet.STRIDE_IN_1X1):
        raise UserError(
            f"{cfg.MODEL.WEIGHTS} needs INPUT.FORMAT {order}, "
            + f"MODEL.RESNETS.STRIDE_IN_1X1 {stride}, " * has_stride
            + "and its own MODEL.PIXEL_MEAN and MODEL.PIXEL_STD. --overlay sizes/caffe_weights is "
            "for weights from Detectron2's model zoo, which need it."
        )


def _check_hub_transformer(cfg: CfgNode, tagged_name: str) -> None:
    import timm

    weights, name = cfg.MODEL.WEIGHTS, cfg.MODEL.VIT.NAME
    if tagged_name.partition(".")[0] != name:
        raise UserError(
            f"MODEL.WEIGHTS is {weights}, but MODEL.VIT.NAME is {name}. Set both to one vision "
            "transformer, and leave out any overlay that is for a ResNet, such as sizes/cpu."
        )
    listed = tagged_name in timm.list_pretrained(f"{name}.*")
    if not (listed and (known := timm.get_pretrained_cfg(tagged_name))):
        return  # the download will say whether it exists
    mean, std = (np.round(255 * np.array(x), 3).tolist() for x in (known.mean, known.std))
    if not np.allclose([cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD], [mean, std], atol=0.5):
        raise UserError(f"{weights} needs MODEL.PIXEL_MEAN '{mean}' MODEL.PIXEL_STD '{std}'.")
