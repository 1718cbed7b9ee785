"""The config of a run: what the user wrote, and what the checkpoint knows better."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN, RetinaNet

from oshot_sga.checkpoint.checkpoint import Checkpoint
from oshot_sga.checkpoint.inheritance import inherited, starting_config
from oshot_sga.config import INNER_LOOP_KEYS, differ, flatten
from oshot_sga.config.checks import check_config
from oshot_sga.config.layers import Layers, is_backbone_only, merge_layers
from oshot_sga.config.stock import use_stand_ins
from oshot_sga.config.values import merge
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

#: KEY VALUE pairs overrule a checkpoint, but not in these: no other value could be meant.
_FIXED = (
    "INPUT.FORMAT",
    "MODEL.ANCHOR_GENERATOR.",
    "MODEL.BACKBONE.NAME",
    "MODEL.FPN.",
    "MODEL.PIXEL_",
    "MODEL.RESNETS.",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG",
    "MODEL.ROI_BOX_HEAD.NAME",
    "MODEL.ROI_HEADS.IN_FEATURES",
    "MODEL.RPN.BBOX_REG_WEIGHTS",
    "MODEL.RPN.IN_FEATURES",
    "MODEL.VIT.",
)


def load_config(
    config_file: str | Path | None = None,
    overlays: Sequence[str | Path] = (),
    opts: Sequence[Any] = (),
    *,
    training: bool = True,
) -> CfgNode:
    """The checked config of a run.

    Args:
        config_file, overlays: paths, or the names of shipped files (`full_oshot`, `sizes/cpu`).
        opts: KEY, VALUE, KEY, VALUE...
        training: whether MODEL.WEIGHTS starts a new run, or is the model to use as it is.
    """
    layers = merge_layers(config_file, overlays, opts)
    cfg = layers.cfg
    if saved := starting_config(cfg, training):
        _follow_checkpoint(layers, saved, training)
        if not training:
            chosen = layers.overlaid | layers.given.keys()
            keys = {"SEED", *(() if config_file else INNER_LOOP_KEYS)} - chosen
            merge(cfg, {key: saved[key] for key in keys & saved.keys()}, cfg.MODEL.WEIGHTS)
    elif not (config_file or training):
        raise UserError(
            f"{cfg.MODEL.WEIGHTS or 'MODEL.WEIGHTS'} is not a checkpoint of this package, so it "
            "does not say what model it is. Give its config file too, and its class names."
        )
    elif cfg.MODEL.WEIGHTS and not is_backbone_only(cfg.MODEL.WEIGHTS):
        _follow_stock_weights(layers, training)
    if training:
        use_stand_ins(cfg)
    name_run(cfg, config_file, "" if training else saved.get("RUN_NAME", ""))
    check_config(cfg)
    return cfg


def name_run(cfg: CfgNode, config_file: str | Path | None, trained_as: str = "") -> None:
    """Give RUN_NAME its default."""
    name = Path(config_file or "config").stem  # every Detectron2 run saves a config.yaml
    name = Path(cfg.OUTPUT_DIR).name if name == "config" else name
    cfg.RUN_NAME = cfg.RUN_NAME or str(trained_as) or name


def registered_classes(datasets: Sequence[str], count: int | None) -> list[str]:
    """The classes of the first of a config's `datasets` that is registered with `count` of them."""
    for name in (name for name in datasets if name in DatasetCatalog):
        metadata = MetadataCatalog.get(name)
        if not metadata.get("thing_classes"):
            try:
                DatasetCatalog.get(name)  # a COCO file's classes are known once it has been read
            except (OSError, AssertionError, ImportError, ValueError):
                continue
        names = list(metadata.get("thing_classes", ()))
        if names and count in (None, len(names)):
            return names
    return []


def class_counter(cfg: CfgNode) -> CfgNode | None:
    """The group whose NUM_CLASSES the model reads, if it is of a kind that Detectron2 defines."""
    name = cfg.MODEL.META_ARCHITECTURE
    kind = META_ARCH_REGISTRY.get(name) if name in META_ARCH_REGISTRY else None
    if isinstance(kind, type) and issubclass(kind, GeneralizedRCNN | RetinaNet):
        return cfg.MODEL.RETINANET if issubclass(kind, RetinaNet) else cfg.MODEL.ROI_HEADS
    return None


def class_count(cfg: CfgNode) -> int | None:
    return group.NUM_CLASSES if (group := class_counter(cfg)) else None


def _follow_checkpoint(layers: Layers, saved: dict, training: bool) -> None:
    cfg, own = layers.cfg, flatten(layers.cfg)
    for key in layers.given.keys() & saved.keys():
        if key.startswith(_FIXED) and differ(saved[key], own[key]):
            raise UserError(
                f"The weights in {cfg.MODEL.WEIGHTS} do not fit {key} {own[key]}: they were "
                f"trained with {saved[key]}. Leave that key out."
            )
    values = inherited(cfg, saved, training, layers.overlaid)
    values = {key: value for key, value in values.items() if key not in layers.given}
    if lost := sorted(layers.overlaid & values.keys()):
        logger.warning("%s overrules the overlay's %s", cfg.MODEL.WEIGHTS, ", ".join(lost))
    elif training and values:
        logger.info("From %s: %s", cfg.MODEL.WEIGHTS, ", ".join(values))
    merge(cfg, values, cfg.MODEL.WEIGHTS, new_keys=True)


def _follow_stock_weights(layers: Layers, training: bool) -> None:
    """Somebody's weights say little, but their config may name the classes."""
    cfg = layers.cfg
    is_here = "://" in cfg.MODEL.WEIGHTS or Path(cfg.MODEL.WEIGHTS).exists()
    if "INPUT.FORMAT" in layers.shipped and cfg.INPUT.FORMAT == "RGB" and is_here:
        checkpoint = Checkpoint.read(cfg.MODEL.WEIGHTS)
        if checkpoint.is_detector and _has_folded_norms(checkpoint):
            raise UserError(
                f"{checkpoint.name} has its norms folded, as the model zoo's weights do, but the "
                "input is set up for torchvision's. Add the whole config.yaml of its training as "
                "an --overlay, or --overlay sizes/caffe_weights if it descends from the zoo."
            )
    keeps_classes = not training or (cfg.SELF_TRAINING.ENABLED and not cfg.MODEL.NEW_CLASSES)
    is_users = not (training and "DATASETS.TRAIN" in layers.shipped)
    if keeps_classes and is_users and not cfg.MODEL.CLASS_NAMES:
        datasets = (*(() if training else cfg.DATASETS.TRAIN), *layers.datasets)
        cfg.MODEL.CLASS_NAMES = tuple(registered_classes(datasets, class_count(cfg)))


def _has_folded_norms(checkpoint: Checkpoint) -> bool:
    """Trained scales without statistics mark a descendant of Caffe2's weights."""
    weights = checkpoint.weights
    stem = {k.rpartition(".")[2]: x for k, x in weights.items() if "stem.conv1.norm." in k}
    trained = "weight" in stem and bool((stem["weight"] != 1).any())
    return trained and not ("running_mean" in stem and stem["running_mean"].any())
