"""What a training run settles and checks before it builds anything."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.utils import comm

from oshot_sga.checkpoint import is_detector, last_checkpoint, read_checkpoint, saved_config
from oshot_sga.config_inheritance import settled, starting_config
from oshot_sga.data import Dataset, check_pictures
from oshot_sga.data.training_set import TrainingSet, aligns, uses_target
from oshot_sga.errors import UserError
from oshot_sga.modeling import CrossDomainRCNN

logger = logging.getLogger(__name__)


def prepare_run(cfg: CfgNode) -> tuple[CfgNode, TrainingSet]:
    """A frozen copy of `cfg` with its seed, classes and batch settled, and the data it names."""
    cfg = DefaultTrainer.auto_scale_workers(settled(cfg, training=True), comm.get_world_size())
    if not issubclass(META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE), CrossDomainRCNN):
        raise UserError(
            f"MODEL.META_ARCHITECTURE is {cfg.MODEL.META_ARCHITECTURE}. This trainer takes "
            "CrossDomainRCNN (a plain detector), RotationRCNN, SGARCNN or RotationSGARCNN."
        )
    if cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON:
        raise UserError("Training takes boxes only. Turn MODEL.MASK_ON and MODEL.KEYPOINT_ON off.")
    if cfg.SGA.SAMPLING and not aligns(cfg):
        raise UserError("SGA.SAMPLING needs MODEL.META_ARCHITECTURE SGARCNN or RotationSGARCNN.")
    if cfg.SEED < 0:
        earlier = saved_config(last_checkpoint(cfg.OUTPUT_DIR) or cfg.SOLVER.BRANCH_FROM)
        cfg.SEED = earlier.get("SEED", comm.all_gather(random.getrandbits(31))[0])

    start = starting_config(cfg, training=True)
    if cfg.SELF_TRAINING.ENABLED and start.get("MODEL.META_ARCHITECTURE", "").startswith(
        "Rotation"
    ):
        _keep_rotation_head(cfg, start)
    data = TrainingSet.from_config(cfg)
    if not data.classes:
        raise UserError(
            "Without DATASETS.TRAIN, MODEL.WEIGHTS must be a trained detector; "
            "a stock one also needs MODEL.CLASS_NAMES."
        )
    check_pictures(data.source + data.target)
    cfg.MODEL.CLASS_NAMES = tuple(data.classes)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(data.classes)
    cfg.freeze()
    logger.info(
        "%d labelled pictures of %s%s",
        len(data.source),
        ", ".join(data.classes),
        f", and {len(data.target)} unlabelled ones" if uses_target(cfg) else "",
    )
    return cfg, data


def _keep_rotation_head(cfg: CfgNode, start: dict) -> None:
    """A student that could adapt to single pictures still can afterwards."""
    with_head = {"CrossDomainRCNN": "RotationRCNN", "SGARCNN": "RotationSGARCNN"}
    name = cfg.MODEL.META_ARCHITECTURE
    cfg.MODEL.META_ARCHITECTURE = with_head.get(name, name)
    cfg.MODEL.ROTATION.HEAD = start["MODEL.ROTATION.HEAD"]


def check_start(cfg: CfgNode) -> None:
    """Refuse starting weights that would load, and then give wrong numbers."""
    weights = cfg.MODEL.WEIGHTS
    checkpoint = read_checkpoint(weights) if weights else {"model": {}}
    if "format_version" in checkpoint:
        return
    if cfg.SELF_TRAINING.ENABLED and not (cfg.SELF_TRAINING.TEACHER or is_detector(checkpoint)):
        raise UserError("Self-training starts from a trained detector. Set MODEL.WEIGHTS to one.")
    origin = (
        "Caffe2" if _has_folded_norms(checkpoint["model"]) else checkpoint.get("__author__", "")
    )
    wanted = {"timm": ("RGB", False), "Caffe2": ("BGR", True)}.get(origin)
    resnet = cfg.MODEL.RESNETS
    has_bottlenecks = "resnet" in cfg.MODEL.BACKBONE.NAME and resnet.DEPTH >= 50
    if wanted and has_bottlenecks and wanted != (cfg.INPUT.FORMAT, resnet.STRIDE_IN_1X1):
        raise UserError(
            f"{weights} needs INPUT.FORMAT {wanted[0]}, MODEL.RESNETS.STRIDE_IN_1X1 {wanted[1]}, "
            "and its own MODEL.PIXEL_MEAN and MODEL.PIXEL_STD. For weights from Detectron2's "
            "model zoo, add --overlay sizes/caffe_weights."
        )


def _has_folded_norms(state: dict) -> bool:
    """Trained scales without statistics mark a descendant of Caffe2's weights."""
    stem = {name.rpartition(".")[2]: x for name, x in state.items() if "stem.conv1.norm." in name}
    trained = "weight" in stem and bool((stem["weight"] != 1).any())
    return trained and not ("running_mean" in stem and stem["running_mean"].any())


def warn_of_overlap(data: TrainingSet, test_sets: Sequence[Dataset]) -> None:
    """Say so when a run is scored on pictures that it trains on."""
    for kind, records in (("with", data.source), ("without", data.target)):
        trained = {Path(record["file_name"]).resolve() for record in records}
        for dataset in test_sets if trained else ():
            seen = sum(Path(record["file_name"]).resolve() in trained for record in dataset.records)
            if seen:
                logger.warning(
                    "%d of the %d test pictures of %s are also trained on, %s their labels",
                    seen,
                    len(dataset.records),
                    dataset.name,
                    kind,
                )
