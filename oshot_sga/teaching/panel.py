"""The student and its teachers as one panel that labels a folder of pictures."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm

from oshot_sga.adaptation import AdaptivePredictor
from oshot_sga.data import match_classes
from oshot_sga.detectors import NetworkDetector
from oshot_sga.detectors.hub_model import OwlDetector
from oshot_sga.evaluation.boxes import Objects
from oshot_sga.evaluation.matching import match
from oshot_sga.teaching.agreement import ByClass, as_detections, average_precision
from oshot_sga.teaching.cache import DetectionCache
from oshot_sga.teaching.prompts import fit_queries, with_queries
from oshot_sga.teaching.second_look import TwoLooks
from oshot_sga.teaching.trust import Opinion, weigh
from oshot_sga.teaching.voting import vote
from oshot_sga.utils.files import atomic_write, digest_of

logger = logging.getLogger(__name__)

STUDENT = "your detector"
#: The most pictures that get a second look, that measure a teacher, and that fit its prompts.
_LOOKED_AT_TWICE, _MEASURED_ON, _FITTED_ON = 64, 64, 192
_ONE_IN = (_MEASURED_ON + _FITTED_ON) // _MEASURED_ON


@dataclass
class Ruling:
    """The panel's labels, and how they came about. The first of `opinions` is the student's.

    Attributes:
        annotations: for each picture, as `vote` gives them.
        votes: (opinions, classes), from 0 to 1.
        reasons: a sentence for each class.
    """

    annotations: list[list[dict]]
    opinions: list[Opinion]
    votes: np.ndarray
    reasons: list[str]


class Panel:
    def __init__(
        self, student: NetworkDetector, cache: DetectionCache, sources: Sequence[Sequence[dict]]
    ) -> None:
        """`sources` are labelled data sets, in the student's class numbers."""
        self.student, self.cache, self.classes = student, cache, len(student.class_names)
        self._measured_on: list[dict] = []
        self._fitted_on: list[dict] = []
        for source in sources:  # each has the same share of both, if it is large enough
            sample = evenly(source, max((_MEASURED_ON + _FITTED_ON) // len(sources), 2))
            self._measured_on += sample[1::_ONE_IN]
            self._fitted_on += [x for place, x in enumerate(sample) if place % _ONE_IN != 1]

    def rule(self, teachers: Sequence[NetworkDetector], records: Sequence[dict]) -> Ruling:
        """Decide whom to trust for each class, and label `records`."""
        own = self._hear(self.student, STUDENT, "none", records)
        others = []
        for teacher in teachers:
            name = Path(teacher.cfg.MODEL.WEIGHTS).name
            if self._measured_on and isinstance(teacher, OwlDetector):
                teacher = self._with_best_prompts(teacher)
            method = "auto" if teacher.repeats_boxes else "none"
            others.append(opinion := self._hear(teacher, name, method, records))
            opinion.on_source = self._measure(teacher, method) if self._measured_on else None
        votes, reasons = weigh(own, others)
        if not votes[1:].any():  # all that it can learn is what it sees when it adapts
            predictor = predicting(self.student, self.student.cfg.SELF_TRAINING.TEACHER_METHOD)
            own.found = self.cache.detect(predictor, records, f"Labelling with {predictor.method}")
        opinions = [own, *others]
        annotations = [vote(opinions, votes, picture) for picture in range(len(records))]
        return Ruling(annotations, opinions, votes, reasons)

    def _hear(
        self, detector: NetworkDetector, name: str, method: str, records: Sequence[dict]
    ) -> Opinion:
        found = self._detect(detector, method, records, f"Labelling with {name}")
        twice = evenly(range(len(records)), _LOOKED_AT_TWICE)
        second = self._detect(
            detector, method, [records[i] for i in twice], "Looking again", second_look=True
        )
        looks = TwoLooks([found[i] for i in twice], second, self.classes)
        thresholds = looks.thresholds(detector.threshold)
        knows = np.isin(np.arange(self.classes), self._numbers(detector))
        return Opinion(name, found, knows, thresholds, looks.steadiness(thresholds).smoothed())

    def _measure(self, teacher: NetworkDetector, method: str = "auto") -> ByClass:
        found = self._detect(teacher, method, self._measured_on, "Measuring on the source")
        truth = (Objects.from_record(x, range(self.classes)) for x in self._measured_on)
        matches = [match(x, as_detections(y)) for x, y in zip(truth, found, strict=True)]
        return average_precision(matches, self.classes)

    def _with_best_prompts(self, teacher: OwlDetector) -> OwlDetector:
        """For each class, the fitted prompt if it does better on pictures that did not fit it."""
        numbers = self._numbers(teacher)
        own = {int(student): number for number, student in enumerate(numbers)}
        records = []
        for record in self._fitted_on:
            known = (x for x in record["annotations"] if x["category_id"] in own)
            labels = [x | {"category_id": own[x["category_id"]]} for x in known]
            records.append(record | {"annotations": labels})
        contents = [(self.cache.digest(x), x["annotations"]) for x in records]
        path = self.cache.folder / f"prompts-{digest_of(teacher.digest, numbers, contents)}.npy"
        if comm.is_main_process() and not path.exists():
            queries = fit_queries(teacher, records).cpu().numpy()
            with atomic_write(path) as file:
                np.save(file, queries)
        comm.synchronize()
        fitted = with_queries(teacher, torch.from_numpy(np.load(path)))
        better = (self._measure(fitted).values > self._measure(teacher).values)[numbers]
        better &= numbers >= 0
        names = [name for name, taken in zip(teacher.class_names, better, strict=True) if taken]
        logger.info("The prompts that fitting made better: %s", ", ".join(names) or "none")
        taken = torch.from_numpy(better)[:, None].to(teacher.device)
        return with_queries(teacher, torch.where(taken, fitted.queries, teacher.queries))

    def _detect(
        self,
        detector: NetworkDetector,
        method: str,
        records: Sequence[dict],
        title: str,
        second_look: bool = False,
    ) -> list[Instances]:
        """In the student's class numbers."""
        predictor, numbers = predicting(detector, method), torch.from_numpy(self._numbers(detector))
        found = self.cache.detect(predictor, records, title, second_look=second_look)
        for each in found:
            each.pred_classes = numbers[each.pred_classes]
        return [each[each.pred_classes >= 0] for each in found]

    def _numbers(self, detector: NetworkDetector) -> np.ndarray:
        """The student's number for each of a detector's classes, or -1."""
        synonyms = self.student.cfg.DATASETS.SYNONYMS
        numbers = match_classes(detector.class_names, self.student.class_names, synonyms)
        return np.array([-1 if number is None else number for number in numbers])


def predicting(detector: NetworkDetector, method: str) -> AdaptivePredictor:
    """The detector under a test-time method, with the weak detections that AP needs."""
    cfg: CfgNode = detector.cfg.clone()
    cfg.TEST.ADAPT.METHOD = method
    twin = detector.twin(cfg)
    twin.set_limits(min_score=detector.threshold / 10)
    return AdaptivePredictor(twin)


def evenly(items: Sequence, most: int) -> list:
    """At most so many items, spread over all of them."""
    count = min(most, len(items))
    return [items[place * len(items) // count] for place in range(count)]
