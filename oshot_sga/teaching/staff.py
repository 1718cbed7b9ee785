"""What each of `adapt`'s teachers is: a detector, a labelled data set, or the student itself."""

import copy
from collections.abc import Sequence
from pathlib import Path

from oshot_sga.checkpoint import Checkpoint, load_weights, saved_config
from oshot_sga.checkpoint.hub import hub_folder, is_hub_detector
from oshot_sga.data import match_classes
from oshot_sga.detectors import NetworkDetector
from oshot_sga.detectors.hub_model import is_open_vocabulary
from oshot_sga.detectors.loading import load_one
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import digest_of

DEFAULT_TEACHER = "hf://google/owlvit-base-patch32"
SELF = "self"


def is_labelled_data(teacher: str) -> bool:
    is_file = Path(teacher).suffix.lower() in (".pth", ".pt", ".pkl") or "://" in teacher
    return not (teacher == SELF or is_file or Path(teacher, "config.json").is_file())


def load_teachers(teachers: Sequence[str], student: NetworkDetector) -> list[NetworkDetector]:
    """The detectors among `teachers`, or the default one."""
    if not teachers:
        try:
            hub_folder(DEFAULT_TEACHER)
        except UserError as error:
            raise UserError(
                f"The default teacher, {DEFAULT_TEACHER}, could not be downloaded "
                f"({error.__cause__}). Fetch its folder elsewhere and give it as --teacher FOLDER, "
                "or let the detector teach itself with --teacher self."
            ) from error
    detectors = [x for x in teachers or [DEFAULT_TEACHER] if x != SELF and not is_labelled_data(x)]
    try:
        return [_load(weights, student) for weights in dict.fromkeys(detectors)]
    finally:
        Checkpoint.forget()


def _load(weights: str, student: NetworkDetector) -> NetworkDetector:
    cfg, own = student.cfg, [name for name in student.class_names if name != "N/A"]
    file, names = None, cfg.SELF_TRAINING.TEACHER_CLASSES
    if is_hub_detector(weights):
        names = list(dict.fromkeys(own)) if is_open_vocabulary(weights) else names
    elif not saved_config(weights) and not (file := cfg.SELF_TRAINING.TEACHER_CONFIG):
        return _like_student(weights, student)
    opts = ["MODEL.DEVICE", cfg.MODEL.DEVICE, "TEST.ADAPT.PRECISION", cfg.TEST.ADAPT.PRECISION]
    teacher = load_one(weights, file, names, (), opts)
    if not any(
        x is not None for x in match_classes(teacher.class_names, own, cfg.DATASETS.SYNONYMS)
    ):
        raise UserError(
            f"{weights} detects {', '.join(teacher.class_names) or 'classes without names'}, and "
            f"the student {', '.join(own)}: they have no class in common. See DATASETS.SYNONYMS."
        )
    return teacher


def _like_student(weights: str, student: NetworkDetector) -> NetworkDetector:
    teacher, checkpoint = copy.copy(student), Checkpoint.read(weights)
    teacher.cfg, teacher.network = student.cfg.clone(), copy.deepcopy(student.network)
    teacher.cfg.MODEL.WEIGHTS = weights
    teacher.digest = digest_of(student.digest, checkpoint.digest)
    try:
        load_weights(teacher.network, checkpoint)
    except UserError as error:
        raise UserError(
            f"{weights} is a stock checkpoint of another kind than the student, so it needs "
            """SELF_TRAINING.TEACHER_CONFIG its.yaml SELF_TRAINING.TEACHER_CLASSES '("a", "b")'."""
        ) from error
    return teacher
