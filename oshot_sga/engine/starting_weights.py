"""Refusing starting weights that would load, and then give wrong numbers."""

import numpy as np
from detectron2.config import CfgNode

from oshot_sga.checkpoint import is_detector, read_checkpoint
from oshot_sga.config import VIT_BACKBONE
from oshot_sga.pretrained import HUB
from oshot_sga.utils.errors import UserError

#: The channel order and MODEL.RESNETS.STRIDE_IN_1X1 that weights of each origin were trained with.
_CONVENTIONS = {"timm": ("RGB", False), "Caffe2": ("BGR", True)}


def check_start(cfg: CfgNode) -> None:
    weights = cfg.MODEL.WEIGHTS
    is_vit = cfg.MODEL.BACKBONE.NAME == VIT_BACKBONE
    if is_vit and weights.startswith(f"{HUB}timm/"):
        _check_hub_transformer(cfg, weights.removeprefix(f"{HUB}timm/"))
    checkpoint = read_checkpoint(weights) if weights else {"model": {}}
    if "format_version" in checkpoint:
        return
    if cfg.SELF_TRAINING.ENABLED and not (cfg.SELF_TRAINING.TEACHER or is_detector(checkpoint)):
        raise UserError("Self-training starts from a trained detector. Set MODEL.WEIGHTS to one.")
    origin = (
        "Caffe2" if _has_folded_norms(checkpoint["model"]) else checkpoint.get("__author__", "")
    )
    if origin not in _CONVENTIONS:
        return
    (order, stride), resnet = _CONVENTIONS[origin], cfg.MODEL.RESNETS
    has_bottlenecks = "resnet" in cfg.MODEL.BACKBONE.NAME and resnet.DEPTH >= 50
    if order != cfg.INPUT.FORMAT or (has_bottlenecks and stride != resnet.STRIDE_IN_1X1):
        raise UserError(
            f"{weights} needs INPUT.FORMAT {order}, "
            + f"MODEL.RESNETS.STRIDE_IN_1X1 {stride}, " * has_bottlenecks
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


def _has_folded_norms(state: dict) -> bool:
    """Trained scales without statistics mark a descendant of Caffe2's weights."""
    stem = {name.rpartition(".")[2]: x for name, x in state.items() if "stem.conv1.norm." in name}
    trained = "weight" in stem and bool((stem["weight"] != 1).any())
    return trained and not ("running_mean" in stem and stem["running_mean"].any())
