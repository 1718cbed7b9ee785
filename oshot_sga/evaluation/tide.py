"""TIDE (Bolya et al., 2020): the AP50 that fixing each kind of error would gain."""

import sys
from collections.abc import Sequence
from importlib import import_module
from statistics import fmean
from types import ModuleType
from typing import Any

import numpy as np

from oshot_sga.evaluation.matching import IOU_THRESHOLD, Match
from oshot_sga.utils.errors import UserError

ERRORS = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss", "FalsePos", "FalseNeg")
BACKGROUND_THRESHOLD = 0.1


def load_tidecv() -> ModuleType:
    """Import tidecv, which brings OpenCV, pandas and pyplot and so waits until it is needed."""
    try:
        return import_module("tidecv")
    except ImportError as error:
        raise UserError(
            f"TIDE needs tidecv, which does not load: {error}. If it is missing, run `pip install "
            "tidecv`. If OpenCV lacks libGL, as on most servers, run `pip uninstall -y "
            "opencv-python && pip install --force-reinstall --no-deps opencv-python-headless`."
        ) from error


def tide_errors(matches: Sequence[Match]) -> dict[str, float]:
    """The gain for each of `ERRORS`, in points of AP50 over the classes that have objects."""
    classes = {c for each in matches for c in each.objects.classes[each.objects.counted].tolist()}
    if not classes:
        return dict.fromkeys(ERRORS, 0.0)
    tidecv = load_tidecv()
    truth, found = _to_tide(matches, tidecv)
    run = tidecv.TIDERun(truth, found, IOU_THRESHOLD, BACKGROUND_THRESHOLD, "bbox", sys.maxsize)

    def mean_ap(data: Any) -> float:
        # tidecv's own mean counts a class without objects as 0, and divides by zero when a fix
        # leaves nothing to find and nothing wrong.
        left = [data.objs[c].get_ap() for c in sorted(classes) if not data.objs[c].is_empty()]
        return fmean(left or [100])

    def fix(name: str) -> Any:
        if name == "FalsePos":
            return run.fix_errors(transform=tidecv.FalsePositiveError.fix)
        if name == "FalseNeg":
            return run.fix_errors(false_neg_dict=run.false_negatives)
        return run.fix_errors(lambda error: error.short_name == name)

    before = mean_ap(run.ap_data)
    return {name: max(mean_ap(fix(name)) - before, 0.0) for name in ERRORS}


def _to_tide(matches: Sequence[Match], tidecv: ModuleType) -> tuple[Any, Any]:
    """tidecv's ground truth and detections. `Match` has already dropped what is to be ignored."""
    # tidecv breaks ties one way before a fix and another way after it, so it gets no ties.
    scores = np.concatenate([each.detections.scores for each in matches])
    places = np.argsort(np.argsort(-scores, kind="stable"))
    distinct_scores = iter((1 / (places + 2)).tolist())

    truth, found = tidecv.Data("truth"), tidecv.Data("found")
    for picture, (objects, detections, *_) in enumerate(matches):
        truth.add_image(picture, str(picture))  # or false positives on empty pictures vanish
        for i in np.flatnonzero(objects.counted):
            truth.add_ground_truth(picture, objects.classes[i].item(), objects.boxes[i].tolist())
        for class_id, box in zip(
            detections.classes.tolist(), detections.boxes.tolist(), strict=True
        ):
            found.add_detection(picture, class_id, next(distinct_scores), box)
    return truth, found
