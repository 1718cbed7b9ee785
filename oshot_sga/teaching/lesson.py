"""What a student learns from, and what it is judged against, given the teachers that were named."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from detectron2.structures import Boxes, Instances, pairwise_iou

from oshot_sga.data import Dataset, load_dataset, match_classes
from oshot_sga.data.holding_out import hold_out
from oshot_sga.data.training_set import learnable_records
from oshot_sga.detectors import NetworkDetector
from oshot_sga.detectors.fusion import SAME_OBJECT_IOU
from oshot_sga.evaluation.comparison import MIN_PICTURES
from oshot_sga.evaluation.scoring import Synonyms, no_common_class
from oshot_sga.teaching.labels import are_model_labels
from oshot_sga.teaching.panel import Panel, Ruling
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.15, 12, 200
#: A class with few held-out objects would sway the mean over the classes by chance. It needs this
#: share of the commonest class's objects, kept between these numbers.
_RARE_SHARE, _RARE_OBJECTS = 0.1, (5, 20)
#: The steadiness that one of a class's voters needs for its labels to be good enough to judge by.
_TRUSTED_TO_JUDGE = 65


@dataclass
class Lesson:
    """A folder's pictures once they are labelled.

    Attributes:
        training: records with model-made `annotations`.
        reference: the held-out pictures. Boxes that are in dispute are `difficult`.
        classes: for each, its `name`, a number of `labels`, whom they are `labelled_by` and `why`.
        has_teacher: whether anybody but the student has a vote.
    """

    training: list[dict]
    reference: Dataset
    classes: list[dict]
    has_teacher: bool

    def can_judge(self) -> bool:
        """Whether the held-out pictures can show a gain."""
        records = self.reference.records
        return (
            sum(any(not x["difficult"] for x in y["annotations"]) for y in records) >= MIN_PICTURES
        )


class GivenLabels:
    """A labelled data set as a teacher. It has the last word on its own classes and pictures."""

    def __init__(self, spec: str, panel: Panel, folder: Path) -> None:
        """`folder` is where the pictures are, if a COCO file does not tell."""
        try:
            dataset = load_dataset(spec)
        except UserError:
            if not spec.lower().endswith(".json"):
                raise
            dataset = load_dataset(f"{spec}@{folder}")
        if not dataset.labelled:
            raise UserError(f"--teacher {spec} is neither a detector nor a labelled data set.")
        names, synonyms = panel.student.class_names, panel.student.cfg.DATASETS.SYNONYMS
        file = Path(spec.partition("@")[0])
        self.name, self.by_a_model = file.name, are_model_labels(file)
        self.classes = set(match_classes(dataset.classes, names, synonyms)) - {None}
        if not self.classes:
            raise no_common_class("The model", names, dataset)
        records = learnable_records(dataset, names, synonyms)
        warn_of_unknown_classes(dataset, names, synonyms)
        self.annotations = {panel.cache.digest(x): x["annotations"] for x in records}


def warn_of_unknown_classes(dataset: Dataset, names: Sequence[str], synonyms: Synonyms) -> None:
    numbers = match_classes(dataset.classes, names, synonyms)
    counts = _counts(dataset.records, len(dataset.classes))
    classes = zip(dataset.classes, numbers, counts, strict=True)
    if unknown := [name for name, number, count in classes if count and number is None]:
        logger.warning(
            "%s: the model has no class %s, so those boxes are left out. DATASETS.SYNONYMS gives "
            "a class a second name",
            dataset.name,
            ", ".join(unknown),
        )


def prepare_lesson(
    panel: Panel,
    detectors: Sequence[NetworkDetector],
    given: Sequence[GivenLabels],
    records: list[dict],
    only_given: bool,
) -> Lesson:
    """Hold some of `records` out, and have all labelled, or `only_given` those that `given` has."""
    digest, names = panel.cache.digest, panel.student.class_names
    covered = [x for x in records if any(digest(x) in each.annotations for each in given)]
    if given and not covered:
        raise UserError(
            f"{given[0].name} labels none of these pictures. As --source it can teach others."
        )
    if only_given and len(covered) < len(records):
        logger.info("Leaving out %d pictures that no teacher labels", len(records) - len(covered))
        records = covered
    share = min(max(_HELD_OUT_SHARE, _FEWEST_HELD_OUT / len(records)), 1 / 3)
    training, held_out = hold_out(records, share, _MOST_HELD_OUT)
    ruling = panel.rule(detectors, training + held_out)
    taught = ruling.votes[1:].any(0)
    student = ruling.opinions[0]
    decides = classes_to_judge_by(ruling)

    labelled = []
    pictures = zip(training + held_out, ruling.annotations, student.found, strict=True)
    for record, annotations, seen in pictures:
        objects = [
            x | {"counts": x["undisputed"] and decides[x["category_id"]]} for x in annotations
        ]
        for each in given:
            if (labels := each.annotations.get(digest(record))) is not None:
                objects = _overruled(objects, labels, each, seen)
        labelled.append(record | {"annotations": objects})

    has_teacher = bool(taught.any() or given)
    # Where only the student has looked, a picture with nothing in it more likely defeated it.
    lessons = [_to_learn(record) for record in labelled[: len(training)]]
    lessons = [record for record in lessons if record["annotations"] or has_teacher]
    counts = _counts(lessons, len(names))
    classes = [
        {"name": name, "labels": int(counts[number]), **_credit(ruling, given, number)}
        for number, name in enumerate(names)
    ]
    reference = _to_judge_by(labelled[len(training) :], names)
    return Lesson(lessons if counts.any() else [], reference, classes, has_teacher)


def classes_to_judge_by(ruling: Ruling) -> np.ndarray:
    """For each class, whether its labels count for the verdict."""
    steadiness = np.array([opinion.steadiness for opinion in ruling.opinions])
    return ((ruling.votes > 0) & (steadiness >= _TRUSTED_TO_JUDGE)).any(0)


def _overruled(
    objects: list[dict], labels: list[dict], given: GivenLabels, seen: Instances
) -> list[dict]:
    """A picture's objects with `given`'s `labels` in place of those of its classes.

    A model's labels have earned no trust by being in a file, so of those only what the student
    has `seen` too counts for the verdict, and the boxes that they replace stay in dispute.
    """

    def is_seen(label: dict) -> bool:
        own = seen.pred_boxes[seen.pred_classes == label["category_id"]]
        return bool((pairwise_iou(own, Boxes([label["bbox"]])) > SAME_OBJECT_IOU).any())

    others = [x for x in objects if x["category_id"] not in given.classes]
    if not given.by_a_model:
        return others + [x | {"is_label": True, "counts": True} for x in labels]
    replaced = [x for x in objects if x["category_id"] in given.classes]
    return [
        *others,
        *(x | {"is_label": True, "counts": is_seen(x)} for x in labels),
        *(x | {"is_label": False, "counts": False} for x in replaced),
    ]


def _to_learn(record: dict) -> dict:
    fields = "bbox", "bbox_mode", "category_id"
    labels = [{key: x[key] for key in fields} for x in record["annotations"] if x["is_label"]]
    return record | {"annotations": labels}


def _to_judge_by(records: list[dict], names: list[str]) -> Dataset:
    counted = [{"annotations": [x for x in y["annotations"] if x["counts"]]} for y in records]
    counts = _counts(counted, len(names))
    is_common = counts >= np.clip(_RARE_SHARE * counts.max(), *_RARE_OBJECTS)
    for x in (x for record in records for x in record["annotations"]):
        x["iscrowd"] = x["difficult"] = int(not (x["counts"] and is_common[x["category_id"]]))
    return Dataset("the held-out pictures", records, names, labelled=True)


def _counts(records: Sequence[dict], classes: int) -> np.ndarray:
    numbers = [x["category_id"] for record in records for x in record["annotations"]]
    return np.bincount(np.array(numbers, int), minlength=classes)


def _credit(ruling: Ruling, given: Sequence[GivenLabels], number: int) -> dict:
    votes = zip(ruling.opinions, ruling.votes[:, number].round(2).tolist(), strict=True)
    voters = [
        {"name": opinion.name, "weight": weight, "threshold": round(opinion.thresholds[number], 3)}
        for opinion, weight in votes
        if weight
    ]
    if files := [each.name for each in given if number in each.classes]:
        voters = voters if ruling.opinions[1:] else []
        voters = [{"name": name, "weight": 1.0} for name in files] + voters
        return {
            "labelled_by": voters,
            "why": "Given labels decide in the pictures that they cover.",
        }
    return {"labelled_by": voters, "why": ruling.reasons[number]}
