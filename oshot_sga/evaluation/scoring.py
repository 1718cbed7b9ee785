"""A data set's ground truth, made ready to judge one model's detections."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from oshot_sga.data import Dataset, match_classes
from oshot_sga.evaluation.boxes import Detections, Entry, Objects
from oshot_sga.evaluation.coco import coco_precision
from oshot_sga.evaluation.diagnostics import top_detections
from oshot_sga.evaluation.masks import mask_precision
from oshot_sga.evaluation.matching import Match, match
from oshot_sga.evaluation.precision import rank
from oshot_sga.evaluation.tide import tide_errors
from oshot_sga.utils.errors import UserError

Scores = dict[str, Any]
Synonyms = Sequence[Sequence[str]]


class Scorer:
    """Matches a model's classes to a data set's by name, and scores those that they share."""

    def __init__(self, dataset: Dataset, class_names: Sequence[str], synonyms: Synonyms = ()):
        require_labels(dataset)
        self.dataset = dataset
        ids = match_classes(class_names, dataset.classes, synonyms)
        self.class_ids = {n: i for n, i in zip(class_names, ids, strict=True) if i is not None}
        shared = set(self.class_ids.values())
        if not shared:
            raise no_common_class("The model", class_names, dataset)
        self.unmatched = {
            "model": [name for name in dict.fromkeys(class_names) if name not in self.class_ids],
            "dataset": [name for i, name in enumerate(dataset.classes) if i not in shared],
        }
        self.truth = [Objects.from_record(record, shared) for record in dataset.records]

    def detections(self, entries: Sequence[Sequence[Entry]]) -> list[Detections]:
        """From one list of entries for each of the data set's pictures."""
        return [Detections.from_entries(each, self.class_ids) for each in entries]

    def match(self, detections: Sequence[Detections]) -> list[Match]:
        return [match(*picture) for picture in zip(self.truth, detections, strict=True)]

    def precision(self, detections: Sequence[Detections], matches: Sequence[Match]) -> Scores:
        """Every kind of AP. Means are over the classes that have objects to find."""
        once = np.ones((1, len(matches)), int)
        rankings = {self.dataset.classes[i]: ranking for i, ranking in rank(matches).items()}
        all_point = {name: each.all_point(once).item() for name, each in rankings.items()}
        eleven_point = {name: each.eleven_point(once).item() for name, each in rankings.items()}
        coco_ap, coco_ap50 = coco_precision(self.truth, detections)
        return {
            "AP50": fmean(all_point.values() or [0]),
            "AP50_11point": fmean(eleven_point.values() or [0]),
            "AP": coco_ap,
            "AP50_101point": coco_ap50,
            **mask_precision(self.dataset.records, self.truth, detections),
            "per_class": all_point,
            "per_class_11point": eleven_point,
        }

    def scores(self, detections: Sequence[Detections], matches: Sequence[Match]) -> Scores:
        """AP, and the analyses of what went wrong."""
        return {
            **self.precision(detections, matches),
            "TIDE": tide_errors(matches),
            "top_detections": top_detections(matches),
            "unmatched_classes": self.unmatched,
        }


def require_labels(dataset: Dataset) -> None:
    if not dataset.labelled or not dataset.records:
        raise UserError(
            f"{dataset.name} has no labels to score against. Give a labelled data set: "
            "VOC_DIR@SPLIT, COCO.json, DATA.yaml@SPLIT or a registered name."
        )


def no_common_class(subject: str, names: Sequence[str], dataset: Dataset) -> UserError:
    return UserError(
        f"{subject} ({', '.join(names)}) and {dataset.name} ({', '.join(dataset.classes)}) have "
        "no class in common. Check the data set, or declare names of one class as synonyms."
    )
