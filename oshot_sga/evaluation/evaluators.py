"""Detectron2 evaluators that match classes by name."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from oshot_sga.data import Dataset, load_dataset
from oshot_sga.detectors.detector import USUAL_THRESHOLD
from oshot_sga.evaluation.boxes import Detections, Entry, to_xywh
from oshot_sga.evaluation.caveats import result_title
from oshot_sga.evaluation.comparison import ap50_interval, paired_gain
from oshot_sga.evaluation.diagnostics import proposal_coverage, proposal_recall
from oshot_sga.evaluation.examples import choose_examples
from oshot_sga.evaluation.masks import MASK_TITLES
from oshot_sga.evaluation.precision import precision_and_recall
from oshot_sga.evaluation.predictions import category_ids_for, to_entries, write_predictions
from oshot_sga.evaluation.scoring import Scorer, Scores, Synonyms
from oshot_sga.evaluation.tide import tide_errors
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

Kept = TypeVar("Kept")


class _Evaluator(DatasetEvaluator, Generic[Kept]):
    """Keeps something of each picture's output, and scores it in the data set's order.

    That order, not the order of arrival, is what makes any number of workers agree.
    """

    def __init__(
        self,
        dataset: str | Dataset,
        class_names: Sequence[str] | None = None,
        *,
        synonyms: Synonyms = (),
        output_dir: str | Path | None = None,
    ) -> None:
        """
        Args:
            dataset: a registered name or a path, as on the command line, or a loaded data set.
                For mask AP, a loaded one needs `load_dataset(..., masks=True)`.
            class_names: the model's, in the order of its outputs. The data set's by default.
            synonyms: groups of names that mean one class.
            output_dir: gets a sub-folder for this data set's predictions and plots.
        """
        self.dataset = dataset if isinstance(dataset, Dataset) else load_dataset(str(dataset))
        self.class_names = list(self.dataset.classes if class_names is None else class_names)
        self.scorer = Scorer(self.dataset, self.class_names, synonyms)
        self._synonyms, self._masks_unread = synonyms, not isinstance(dataset, Dataset)
        self.category_ids = category_ids_for(self.class_names, self.dataset, synonyms)
        self.folder = Path(output_dir, _folder_name(self.dataset.name)) if output_dir else None
        self._places = {str(each["image_id"]): i for i, each in enumerate(self.dataset.records)}
        self.reset()

    def reset(self) -> None:
        self._kept: dict[int, Kept] = {}

    def process(self, inputs: Sequence[dict], outputs: Sequence[dict]) -> None:
        for picture, output in zip(inputs, outputs, strict=True):
            place = self._places.get(str(picture["image_id"]))
            if place is None:
                raise UserError(
                    f"{self.dataset.name} has no picture with the id {picture['image_id']!r}. "
                    "Give the evaluator and the data loader the same data set."
                )
            self._kept[place] = self._keep(place, output)

    def evaluate(self) -> dict[str, Any]:
        """The results on the main process, and nothing on the others."""
        comm.synchronize()  # with the job's timeout, which the gather may lack
        shards = comm.gather(self._kept)
        if not comm.is_main_process():
            return {}
        kept = {place: each for shard in shards for place, each in shard.items()}
        if unseen := len(self.dataset.records) - len(kept):
            logger.warning(
                f"{unseen} pictures of {self.dataset.name} were not processed; "
                "their objects count as missed."
            )
        return self._results(dict(sorted(kept.items())))

    def _keep(self, place: int, output: dict) -> Kept:
        raise NotImplementedError

    def _results(self, kept: dict[int, Kept]) -> dict[str, Any]:
        raise NotImplementedError

    def _entries(self, place: int, instances: Any) -> list[Entry]:
        record = self.dataset.records[place]
        return to_entries(instances, record, self.class_names, self.category_ids)

    def _detections(self, entries: Mapping[int, list[Entry]], file: str) -> list[Detections]:
        """Every picture's detections, saved first so that a failure to score loses nothing."""
        if self.folder:
            write_predictions(self.folder / file, chain.from_iterable(entries.values()))
        has_masks = ("segmentation" in entry for own in entries.values() for entry in own)
        if self._masks_unread and any(has_masks):  # a damaged mask must not stop a box detector
            self.dataset, self._masks_unread = load_dataset(self.dataset.name, masks=True), False
            self.scorer = Scorer(self.dataset, self.class_names, self._synonyms)
        places = range(len(self.dataset.records))
        return self.scorer.detections([entries.get(place, []) for place in places])

    def _plot(self, errors: Mapping[str, Mapping[str, float]]) -> None:
        if self.folder:
            from oshot_sga.evaluation import plots  # matplotlib is slow to import

            plots.save(plots.tide_bars(errors), self.folder / "tide.png")


class _InstancesEvaluator(_Evaluator[list[Entry]]):
    def _keep(self, place: int, output: dict) -> list[Entry]:
        return self._entries(place, output["instances"])


class CrossDomainEvaluator(_InstancesEvaluator):
    """AP50 (all-point and 11-point), COCO's AP and each class's AP50, under `bbox`.

    Where both the data set and the model have masks, COCO's `AP` and `AP50` are under `segm`.
    """

    def _results(self, kept: dict[int, list[Entry]]) -> dict[str, Any]:
        detections = self._detections(kept, "predictions.json")
        scores = self.scorer.precision(detections, self.scorer.match(detections))
        masks = {key.removeprefix("mask_"): scores.pop(key) for key in MASK_TITLES if key in scores}
        means = {key: value for key, value in scores.items() if isinstance(value, float)}
        boxes = means | {f"AP50-{name}": ap for name, ap in scores["per_class"].items()}
        return {"bbox": boxes} | ({"segm": masks} if masks else {})


class TIDEEvaluator(_InstancesEvaluator):
    """The AP50 that each kind of error costs, under `TIDE`."""

    def _results(self, kept: dict[int, list[Entry]]) -> dict[str, Any]:
        errors = tide_errors(self.scorer.match(self._detections(kept, "predictions.json")))
        self._plot({self.dataset.name: errors})
        return {"TIDE": errors}


class _Outcome(NamedTuple):
    """What `AdaptiveDetector` made of one picture, by step count."""

    entries: dict[int, list[Entry]]
    seconds: dict[int, float]
    coverage: np.ndarray
    fell_back: bool
    takes_steps: bool


class RunEvaluator(_Evaluator[_Outcome]):
    """Everything that results.json holds for a data set, at each of an adaptation's step counts."""

    #: The detector's working threshold, for precision, recall and the examples.
    threshold = USUAL_THRESHOLD

    def _keep(self, place: int, output: dict) -> _Outcome:
        coverage = np.empty(0)
        if "proposals" in output:
            proposals = to_xywh(output["proposals"].proposal_boxes.tensor.tolist())
            coverage = proposal_coverage(proposals, self.scorer.truth[place])
        entries = {n: self._entries(place, found) for n, found in output["trajectory"].items()}
        return _Outcome(
            entries, output["seconds"], coverage, output["fell_back"], output["takes_steps"]
        )

    def _results(self, kept: dict[int, _Outcome]) -> dict[str, Any]:
        outcomes = kept.values()
        steps: dict[str, Scores] = {}
        matches = {}
        for n in sorted({n for outcome in outcomes for n in outcome.entries}):
            entries = {place: outcome.entries[n] for place, outcome in kept.items()}
            detections = self._detections(entries, f"predictions_{n}_steps.json")
            matches[n] = self.scorer.match(detections)
            scores = steps[str(n)] = self.scorer.scores(detections, matches[n])
            scores["AP50_interval"] = ap50_interval(matches[n])
            scores |= precision_and_recall(matches[n], self.threshold)
            scores["seconds_per_picture"] = fmean(outcome.seconds[n] for outcome in outcomes)
            if n > 0 and 0 in matches:
                scores["gain"], _ = paired_gain(matches[0], matches[n])
        takes_steps = any(outcome.takes_steps for outcome in outcomes)
        self._plot({result_title(int(n), takes_steps, {}): x["TIDE"] for n, x in steps.items()})
        examples = []
        if 0 in matches:
            examples = choose_examples(
                self.dataset, matches[0], matches[max(matches)], self.threshold
            )
        return {
            "pictures": len(self.dataset.records),
            "threshold": self.threshold,
            "fallbacks": sum(outcome.fell_back for outcome in outcomes),
            "proposal_recall": proposal_recall([outcome.coverage for outcome in outcomes]),
            "takes_steps": takes_steps,
            "steps": steps,
            "examples": examples,
        }


def _folder_name(dataset: str) -> str:
    """A registered name as it is; a path made safe, with a digest that keeps it distinct."""
    safe = re.sub(r"[^\w-]+", "_", dataset, flags=re.ASCII)[-48:].strip("_")
    if safe == dataset:
        return safe
    return f"{safe}-{hashlib.sha256(ascii(dataset).encode()).hexdigest()[:6]}"
