"""Whether one set of detections beats another on the same pictures: a paired bootstrap."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from oshot_sga.data import Dataset
from oshot_sga.evaluation.matching import Match
from oshot_sga.evaluation.precision import Ranking, picture_precision, rank

RESAMPLES = 1000
_BATCH_VALUES = 1_000_000  # resamples are drawn in batches whose arrays are about this large
# Five pictures that all improve do so by chance more than once in twenty.
MIN_PICTURES = 6


class Gain(TypedDict):
    """A difference in all-point AP50, with its 95% interval."""

    difference: float
    interval: list[float]
    verdict: str
    pictures: int  # those with objects to find


def paired_gain(base: Sequence[Match], other: Sequence[Match]) -> tuple[Gain, dict[int, Gain]]:
    """The gain of `other` over all classes, and for each. Pictures are resampled, seeded."""
    before, after = rank(base), rank(other)
    if not before:
        return no_gain(), {}
    count = len(base)

    def differences(weights: np.ndarray) -> np.ndarray:
        return np.array(
            [after[c].all_point(weights) - before[c].all_point(weights) for c in before]
        )

    random = np.random.default_rng(0)
    samples = [differences(np.ones((1, count), int))]
    longest = max(count, *(len(each.hits) for each in (*before.values(), *after.values())))
    batch = max(_BATCH_VALUES // longest, 1)
    for done in range(0, RESAMPLES, batch):
        weights = random.multinomial(count, np.full(count, 1 / count), min(batch, RESAMPLES - done))
        samples.append(differences(weights))
    by_class = np.concatenate(samples, axis=1)
    overall = np.nanmean(by_class[:, ~np.isnan(by_class).all(axis=0)], axis=0)
    return _gain(overall, _pictures(*before.values())), {
        c: _gain(row, _pictures(before[c])) for c, row in zip(before, by_class, strict=True)
    }


def ap50_interval(matches: Sequence[Match]) -> list[float]:
    """The 95% interval of AP50 itself, which is its gain over finding nothing."""
    return paired_gain([each.at(np.inf) for each in matches], matches)[0]["interval"]


def no_gain() -> Gain:
    """The comparison where there is nothing to find."""
    return _gain(np.zeros(2), 0)


def _pictures(*rankings: Ranking) -> int:
    return len(np.unique(np.concatenate([each.object_pictures for each in rankings])))


def _gain(samples: np.ndarray, pictures: int) -> Gain:
    """From the difference on the data set itself, followed by those on its resamples."""
    low, high = np.nanpercentile(samples[1:], [2.5, 97.5]).round(9).tolist()
    verdict = "cannot tell"
    if pictures >= MIN_PICTURES and (low > 0 or high < 0):
        verdict = "helped" if low > 0 else "harmed"
    return Gain(
        difference=samples[0].item(), interval=[low, high], verdict=verdict, pictures=pictures
    )


def most_changed(
    base: Sequence[Match], other: Sequence[Match], count: int
) -> tuple[dict[int, float], dict[int, float]]:
    """The pictures whose own AP50 rose most and those where it fell most, with the change."""
    change = np.array(
        [picture_precision(b) - picture_precision(a) for a, b in zip(base, other, strict=True)]
    )
    return extremes(change, count)


def extremes(change: np.ndarray, count: int) -> tuple[dict[int, float], dict[int, float]]:
    """Up to `count` of the largest rises and of the largest falls, by their index."""

    def largest(amount: np.ndarray) -> dict[int, float]:
        top = np.argsort(-amount, kind="stable")[:count].tolist()
        return {i: change[i].item() for i in top if amount[i] > 0}

    return largest(change), largest(-change)


def compare(dataset: Dataset, base: Sequence[Match], other: Sequence[Match]) -> dict[str, Any]:
    """The gain overall, by class and by sub-folder, and the pictures that changed most."""
    overall, per_class = paired_gain(base, other)
    helped, harmed = (
        [{"file_name": dataset.records[i]["file_name"], "difference": d} for i, d in top.items()]
        for top in most_changed(base, other, count=5)
    )
    return {
        **overall,
        "per_class": {dataset.classes[c]: gain for c, gain in per_class.items()},
        "per_folder": {
            folder: paired_gain([base[i] for i in members], [other[i] for i in members])[0]
            for folder, members in _sub_folders(dataset).items()
        },
        "most_helped": helped,
        "most_harmed": harmed,
    }


def _sub_folders(dataset: Dataset) -> dict[str, list[int]]:
    """The pictures of each folder, unless they are all in one."""
    members = defaultdict(list)
    for i, record in enumerate(dataset.records):
        members[Path(record["file_name"]).absolute().parent].append(i)
    if len(members) < 2:
        return {}
    root = os.path.commonpath(list(members))
    return {folder.relative_to(root).as_posix(): members[folder] for folder in sorted(members)}
