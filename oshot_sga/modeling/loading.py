"""A trained detector from a config and its MODEL.WEIGHTS."""

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_model
from torch import nn

from oshot_sga.checkpoint import load_weights, saved_config
from oshot_sga.data import match_classes
from oshot_sga.utils.errors import UserError, building


def load_detector(cfg: CfgNode) -> tuple[nn.Module, list[str]]:
    """The model, in eval mode, and its class names; none for a stock model that has no names."""
    if not cfg.MODEL.WEIGHTS:
        raise UserError("There are no weights to detect with. Set MODEL.WEIGHTS.")
    cfg = cfg.clone()
    cfg.defrost()
    classes = _class_names(cfg)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classes) or cfg.MODEL.ROI_HEADS.NUM_CLASSES
    with building("MODEL"):
        model = build_model(cfg)
    load_weights(model, cfg.MODEL.WEIGHTS)
    return model.eval(), classes


def _class_names(cfg: CfgNode) -> list[str]:
    given = list(cfg.MODEL.CLASS_NAMES)
    if saved := list(saved_config(cfg.MODEL.WEIGHTS).get("MODEL.CLASS_NAMES", ())):
        if None in match_classes(given, saved, cfg.DATASETS.SYNONYMS):
            raise UserError(
                f"{cfg.MODEL.WEIGHTS} detects {', '.join(saved)}, not {', '.join(given)}. Leave "
                "the class names out; DATASETS.SYNONYMS maps other names to them."
            )
        return saved
    if given or not cfg.DATASETS.TRAIN:
        return given
    # A model-zoo config names a built-in data set, whose classes are known without its files.
    built_in = MetadataCatalog.get(cfg.DATASETS.TRAIN[0]).get("thing_classes", [])
    return list(built_in) if len(built_in) == cfg.MODEL.ROI_HEADS.NUM_CLASSES else []
