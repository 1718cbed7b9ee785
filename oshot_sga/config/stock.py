"""Between stock Detectron2's names for a detector's parts and ours."""

from detectron2.config import CfgNode, get_cfg

from oshot_sga.config.keys import VIT_BACKBONE
from oshot_sga.config.values import flatten, merge

#: Stock parts, and ours that take the same weights, give the same detections, and can be trained
#: with every method.
STAND_INS = {
    "MODEL.META_ARCHITECTURE": ("GeneralizedRCNN", "CrossDomainRCNN"),
    "MODEL.ROI_HEADS.NAME": ("Res5ROIHeads", "CrossDomainRes5ROIHeads"),
}


def use_stand_ins(cfg: CfgNode) -> None:
    values = flatten(cfg)
    merge(cfg, {key: ours for key, (stock, ours) in STAND_INS.items() if values[key] == stock}, "")


def stock_config(cfg: CfgNode) -> CfgNode | None:
    """The same plain detector for a Detectron2 without this package, if that can build it."""
    shallow_c4 = "Res5" in cfg.MODEL.ROI_HEADS.NAME and cfg.MODEL.RESNETS.DEPTH < 50
    if shallow_c4 or cfg.MODEL.BACKBONE.NAME == VIT_BACKBONE:
        return None
    stock = get_cfg()
    values = {k: v for k, v in flatten(cfg).items() if k.startswith(("MODEL.", "INPUT."))}
    values["MODEL.META_ARCHITECTURE"] = "GeneralizedRCNN"
    values |= {key: name for key, (name, ours) in STAND_INS.items() if values[key] == ours}
    merge(stock, {key: values[key] for key in flatten(stock) if key in values}, "the config")
    return stock
