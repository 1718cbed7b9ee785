"""TIDE (Bolya et al., 2020): the AP50 that fixing each kind of error would gain."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from oshot_sga.evaluation.boxes import Objects, overlaps
from oshot_sga.evaluation.matching import IOU_THRESHOLD, Match

ERRORS = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss", "FalsePos", "FalseNeg")
BACKGROUND_THRESHOLD = 0.1

_CLS, _LOC, _BOTH, _DUPE, _BKG = range(5)  # their places in ERRORS
_HIT = -1
_RECALLS = np.arange(101) / 100


def tide_errors(matches: Sequence[Match]) -> dict[str, float]:
    """The gain for each of `ERRORS`, in points of AP50 over the classes that have objects."""
    if not any(each.objects.counted.any() for each in matches):
        return dict.fromkeys(ERRORS, 0.0)
    kinds, mended, objects, found, missed = map(
        np.concatenate, zip(*map(_diagnose, matches), strict=True)
    )
    scores = np.concatenate([each.detections.scores for each in matches])
    order = np.argsort(-scores, kind="stable")
    classes = np.concatenate([each.detections.classes for each in matches])[order]
    kinds, mended = kinds[order], mended[order]
    hits = kinds == _HIT
    scored = np.unique(objects)

    def mean_ap(classes: np.ndarray, hits: np.ndarray, objects: np.ndarray) -> float:
        rankings = ((hits[classes == c], int((objects == c).sum())) for c in scored)
        # A fix can leave a class with nothing to find and nothing wrong.
        return fmean([_precision(own, n) for own, n in rankings if n or len(own)] or [100])

    after = {}
    for kind in (_CLS, _LOC, _BOTH, _DUPE, _BKG):
        turned = (kinds == kind) & (mended >= 0)
        kept = (kinds != kind) | turned
        after[ERRORS[kind]] = mean_ap(
            np.where(turned, mended, classes)[kept], (hits | turned)[kept], objects
        )
    after["Miss"] = mean_ap(classes, hits, objects[~missed])
    after["FalsePos"] = mean_ap(classes[hits], hits[hits], objects)
    after["FalseNeg"] = mean_ap(classes, hits, objects[found])
    before = mean_ap(classes, hits, objects)
    return {name: max(after[name] - before, 0.0) for name in ERRORS}


def _diagnose(match: Match) -> tuple[np.ndarray, ...]:
    """One picture's errors. `Match` has already dropped the detections that count neither way.

    Returns:
        For each detection, its kind, and the class of the object that it would find once fixed
        (-1: none). For each object, its class, whether it was found, and whether it is a `Miss`.
    """
    objects = Objects(*(field[match.objects.counted] for field in match.objects))
    iou = overlaps(match.detections.boxes, objects)
    same = match.detections.classes[:, None] == objects.classes
    own, other = iou * same, iou * ~same
    best_own, best_other = own.max(axis=1, initial=0), other.max(axis=1, initial=0)

    # COCO's rule, not VOC's: a detection whose nearest object is taken tries the next.
    hits, found = np.zeros(len(iou), bool), np.zeros(len(objects.classes), bool)
    for i in np.flatnonzero(best_own >= IOU_THRESHOLD):
        free = own[i] * ~found
        if free.max() >= IOU_THRESHOLD:
            hits[i] = found[free.argmax()] = True

    rules = {  # the first that holds
        _HIT: hits,
        _LOC: (best_own >= BACKGROUND_THRESHOLD) & (best_own <= IOU_THRESHOLD),
        _CLS: best_other >= IOU_THRESHOLD,
        _DUPE: best_own >= IOU_THRESHOLD,
        _BKG: np.maximum(best_own, best_other) <= BACKGROUND_THRESHOLD,
    }
    kinds = np.select(list(rules.values()), list(rules), _BOTH)

    # Of the loose and misnamed detections of an object that was not found, the best one gets it.
    mended, missed = np.full(len(iou), -1), ~found
    for i in np.flatnonzero((kinds == _LOC) | (kinds == _CLS)):
        nearest = (own if kinds[i] == _LOC else other)[i].argmax()
        if missed[nearest]:
            mended[i], missed[nearest] = objects.classes[nearest], False
    return kinds, mended, objects.classes, found, missed


def _precision(hits: np.ndarray, objects: int) -> float:
    """COCO's 101-point AP of one class's detections, best first."""
    places = np.flatnonzero(hits) + 1
    found = np.arange(1, len(places) + 1)
    envelope = np.maximum.accumulate((found / places)[::-1])[::-1]
    reached = np.searchsorted(found / max(objects, 1), _RECALLS)
    return 100 * np.append(envelope, 0)[reached].mean().item()
