"""What a training run settles and checks before it builds anything."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.utils import comm

from oshot_sga.checkpoint import last_checkpoint, saved_config
from oshot_sga.checkpoint.inheritance import (
    following_checkpoint,
    has_rotation_head,
    starting_config,
)
from oshot_sga.config.layers import is_backbone_only
from oshot_sga.data import Dataset, check_pictures
from oshot_sga.data.training_set import TrainingSet, aligns, uses_target
from oshot_sga.modeling import CrossDomainRCNN
from oshot_sga.teaching.teachers import label_threshold
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)


def prepare_run(cfg: CfgNode) -> tuple[CfgNode, TrainingSet]:
    """A frozen copy of `cfg` with its seed, classes and batch settled, and the data it names."""
    cfg = following_checkpoint(cfg, training=True)
    cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size())
    _check_method(cfg)
    if cfg.SEED < 0:
        earlier = saved_config(last_checkpoint(cfg.OUTPUT_DIR) or cfg.SOLVER.BRANCH_FROM)
        cfg.SEED = earlier.get("SEED", comm.all_gather(random.getrandbits(31))[0])

    start = starting_config(cfg, training=True)
    if cfg.SELF_TRAINING.ENABLED and has_rotation_head(start):
        _keep_rotation_head(cfg, start)
    data = TrainingSet.from_config(cfg)
    _check_classes(cfg, start, data.classes)
    check_pictures(data.source + data.target)
    cfg.MODEL.CLASS_NAMES = tuple(data.classes)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(data.classes)
    cfg.SELF_TRAINING.THRESHOLD = label_threshold(cfg)
    cfg.freeze()
    logger.info(
        "%d labelled pictures of %s%s",
        len(data.source),
        ", ".join(data.classes),
        f", and {len(data.target)} unlabelled ones" if uses_target(cfg) else "",
    )
    return cfg, data


def _check_method(cfg: CfgNode) -> None:
    if not issubclass(META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE), CrossDomainRCNN):
        raise UserError(
            f"MODEL.META_ARCHITECTURE is {cfg.MODEL.META_ARCHITECTURE}. This trainer takes "
            "CrossDomainRCNN (a plain detector), RotationRCNN, SGARCNN, RotationSGARCNN, or a "
            "subclass of one."
        )
    if cfg.MODEL.LOAD_PROPOSALS:
        raise UserError("Training takes no precomputed proposals. Turn MODEL.LOAD_PROPOSALS off.")
    if cfg.SGA.SAMPLING and not aligns(cfg):
        raise UserError("SGA.SAMPLING needs MODEL.META_ARCHITECTURE SGARCNN or RotationSGARCNN.")
    if cfg.SELF_TRAINING.TEACHER and not cfg.SELF_TRAINING.ENABLED:
        raise UserError(
            "SELF_TRAINING.TEACHER needs self_training.yaml, or SELF_TRAINING.ENABLED True."
        )
    if cfg.DATASETS.TARGET and not uses_target(cfg):
        logger.info("DATASETS.TARGET is left unread: only SGA and self-training use it")


def _check_classes(cfg: CfgNode, start: dict, classes: Sequence[str]) -> None:
    if not classes:
        raise UserError(
            "Without DATASETS.TRAIN, MODEL.WEIGHTS must be a trained detector; "
            "a stock one also needs MODEL.CLASS_NAMES."
        )
    teaches_itself = cfg.SELF_TRAINING.ENABLED and not cfg.SELF_TRAINING.TEACHER
    is_stock = cfg.MODEL.WEIGHTS and not (start or is_backbone_only(cfg.MODEL.WEIGHTS))
    if teaches_itself and is_stock and not cfg.MODEL.CLASS_NAMES and len(classes) > 1:
        raise UserError(
            f"{cfg.MODEL.WEIGHTS} does not name its classes, so its labels could be taken for "
            "others. Set MODEL.CLASS_NAMES to them, in its order."
        )


def _keep_rotation_head(cfg: CfgNode, start: dict) -> None:
    """A student that could adapt to single pictures still can afterwards."""
    with_head = {"CrossDomainRCNN": "RotationRCNN", "SGARCNN": "RotationSGARCNN"}
    name = cfg.MODEL.META_ARCHITECTURE
    cfg.MODEL.META_ARCHITECTURE = with_head.get(name, name)
    cfg.MODEL.ROTATION.HEAD = start["MODEL.ROTATION.HEAD"]


def warn_of_overlap(data: TrainingSet, test_sets: Sequence[Dataset]) -> list[tuple]:
    """Say so when a run is scored on pictures that it trains on, and list each such overlap."""
    overlaps = []
    for kind, records in (("with", data.source), ("without", data.target)):
        trained = {Path(record["file_name"]).resolve() for record in records}
        for dataset in test_sets if trained else ():
            seen = sum(Path(record["file_name"]).resolve() in trained for record in dataset.records)
            if seen:
                overlaps.append((dataset.name, kind, seen))
                logger.warning(
                    "%d of the %d test pictures of %s are also trained on, %s their labels",
                    seen,
                    len(dataset.records),
                    dataset.name,
                    kind,
                )
    return overlaps
