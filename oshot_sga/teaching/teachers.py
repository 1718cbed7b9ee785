"""Teachers: they give an unlabelled training picture its `instances`."""

import logging
from collections.abc import Callable, Sequence

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.structures import Instances
from detectron2.utils.events import get_event_storage
from torch import nn

from oshot_sga.adaptation import AdaptiveDetector, AdaptivePredictor
from oshot_sga.checkpoint import saved_config
from oshot_sga.checkpoint.hub import is_hub_detector
from oshot_sga.checkpoint.inheritance import following_checkpoint, has_rotation_head
from oshot_sga.config import flatten, with_our_keys
from oshot_sga.config.values import merge
from oshot_sga.data import match_classes, read_record
from oshot_sga.data.mapper import labels_in_view
from oshot_sga.detectors import NetworkDetector
from oshot_sga.detectors.detector import USUAL_THRESHOLD
from oshot_sga.detectors.hub_model import hub_threshold, is_open_vocabulary
from oshot_sga.detectors.loading import detector_from_config, load_one
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

Teacher = Callable[[dict], Instances]

#: A teacher that labels nothing in so many pictures is taken never to.
_PATIENCE = 200
_NO_LABELS = (
    "The teacher has labelled nothing, so there is nothing to learn from the target pictures. "
    "Lower SELF_TRAINING.THRESHOLD; `oshot-sga predict` shows the scores that it gives."
)


class Labeller:
    """Has `teacher` label the target pictures of each batch on its way into `student`."""

    def __init__(self, teacher: Teacher, student: nn.Module) -> None:
        self._teacher = teacher
        self._pictures_seen = self._labels_given = 0
        self._handle = student.register_forward_pre_hook(self._label)

    def close(self) -> None:
        self._handle.remove()
        if 0 < self._pictures_seen < _PATIENCE and not self._labels_given:
            logger.warning(_NO_LABELS)

    def _label(self, model: nn.Module, args: tuple[list[dict]]) -> None:
        targets = [pair["target"] for pair in args[0] if "target" in pair] if model.training else []
        for target in targets:
            target["instances"] = labels = self._teacher(target)
            get_event_storage().put_scalar("teacher/labels_per_picture", len(labels))
            self._pictures_seen += 1
            self._labels_given += len(labels)
        if self._pictures_seen >= _PATIENCE and not self._labels_given:
            raise UserError(_NO_LABELS)


class MovingTeacher:
    """A model that changes as training goes on. It labels the very view that was loaded."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self._detector = AdaptiveDetector(_adapting_as_teacher(with_our_keys(cfg), cfg), model)
        self._threshold = label_threshold(cfg)

    def __call__(self, picture: dict) -> Instances:
        found = self._detector([{"image": picture["image"]}])[0]["instances"]
        found = found[found.scores >= self._threshold]
        return Instances(found.image_size, gt_boxes=found.pred_boxes, gt_classes=found.pred_classes)


class FrozenTeacher:
    """Any detector. It labels a picture once, at its own input size."""

    def __init__(self, cfg: CfgNode, classes: Sequence[str]) -> None:
        """`classes` are the student's."""
        self.detector = _load_teacher(cfg, classes)
        _adapting_as_teacher(self.detector.cfg, cfg)
        self.predictor = AdaptivePredictor(self.detector)
        names = self.predictor.class_names
        if not names:
            raise UserError("The teacher has no class names. Set SELF_TRAINING.TEACHER_CLASSES.")
        numbers = match_classes(names, classes, cfg.DATASETS.SYNONYMS)
        if all(number is None for number in numbers):
            raise UserError(
                f"The teacher detects {', '.join(names)} and the student {', '.join(classes)}: "
                "they have no class in common. See DATASETS.SYNONYMS."
            )
        if unknown := [name for number, name in enumerate(classes) if number not in numbers]:
            logger.warning("To the teacher, these are background: %s", ", ".join(unknown))
        self._numbers = torch.tensor([-1 if number is None else number for number in numbers])
        self._threshold = label_threshold(cfg)
        self._labels: dict[str, tuple] = {}

    def __call__(self, picture: dict) -> Instances:
        name = picture["file_name"]
        if name not in self._labels:
            found = self.predictor.detect_rgb(read_record(picture), name)["instances"].to("cpu")
            classes = self._numbers[found.pred_classes]
            keep = (found.scores >= self._threshold) & (classes >= 0)
            self._labels[name] = found.pred_boxes.tensor[keep].numpy(), classes[keep]
        return labels_in_view(picture, *self._labels[name])


def label_threshold(cfg: CfgNode) -> float:
    """SELF_TRAINING.THRESHOLD, or by default the teacher's working threshold."""
    settings = cfg.SELF_TRAINING
    if settings.THRESHOLD >= 0:
        return settings.THRESHOLD
    return hub_threshold(settings.TEACHER) if is_hub_detector(settings.TEACHER) else USUAL_THRESHOLD


def _load_teacher(cfg: CfgNode, classes: Sequence[str]) -> NetworkDetector:
    settings = cfg.SELF_TRAINING
    weights, names = settings.TEACHER, settings.TEACHER_CLASSES
    if not weights:  # the student's starting weights, with no branch but a rotation head
        own = with_our_keys(cfg)
        rotates = has_rotation_head(saved_config(cfg.MODEL.WEIGHTS))
        own.MODEL.META_ARCHITECTURE = "RotationRCNN" if rotates else "CrossDomainRCNN"
        own.META.START = 1.0
        return detector_from_config(following_checkpoint(own, training=False))
    if is_hub_detector(weights):
        names = names or (classes if is_open_vocabulary(weights) else ())
    elif not (settings.TEACHER_CONFIG or saved_config(weights)):
        raise UserError(
            f"{weights} is a stock checkpoint, so it needs SELF_TRAINING.TEACHER_CONFIG its.yaml "
            """and SELF_TRAINING.TEACHER_CLASSES '("first", "second")'."""
        )
    opts = ["MODEL.DEVICE", cfg.MODEL.DEVICE, "DATASETS.SYNONYMS", cfg.DATASETS.SYNONYMS]
    teacher = load_one(weights, settings.TEACHER_CONFIG, names, (), opts)
    # A filter in the teacher's own config must not stand in for the run's threshold.
    teacher.set_limits(min_score=min(teacher.limits.min_score, label_threshold(cfg)))
    return teacher


def _adapting_as_teacher(own: CfgNode, cfg: CfgNode) -> CfgNode:
    """Give the teacher's config every setting of adaptation that the run's `cfg` makes."""
    defaults = flatten(with_our_keys(get_cfg()).TEST.ADAPT, "TEST.ADAPT.")
    wanted = flatten(cfg.TEST.ADAPT, "TEST.ADAPT.")
    merge(own, {k: v for k, v in wanted.items() if k not in defaults or v != defaults[k]}, "")
    own.TEST.ADAPT.METHOD, own.TEST.ADAPT.STEPS = cfg.SELF_TRAINING.TEACHER_METHOD, 5
    own.TEST.ADAPT.PRECISION = "auto" if cfg.SOLVER.AMP.ENABLED else "fp32"
    return own
