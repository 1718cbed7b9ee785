"""Grouping the runs that differ only in their seed, for tables and for training curves."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from oshot_sga.evaluation.report.experiments import Trial, tell_apart
from oshot_sga.evaluation.report.runs import Run, Sample, Setting
from oshot_sga.evaluation.results import MEAN_TITLES


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample's; there is none for one run
    runs: int


class Row(NamedTuple):
    setting: Setting
    samples: list[Sample]

    def spread(self, *metric: str) -> Spread | None:
        values = [each.numbers[metric] for each in self.samples if metric in each.numbers]
        if not values:
            return None
        return Spread(fmean(values), stdev(values) if len(values) > 1 else None, len(values))

    def means(self, group: str) -> dict[str, float]:
        """The mean of each number in a group such as `TIDE` or `per_class`."""
        names = dict.fromkeys(m[1] for each in self.samples for m in each.numbers if m[0] == group)
        return {name: spread.mean for name in names if (spread := self.spread(group, name))}


def group_rows(runs: Iterable[Run]) -> list[Row]:
    """A row for each experiment, data set and step count, sorted."""
    namesakes: dict[tuple[str, ...], list[Run]] = defaultdict(list)
    for run in runs:
        for label in {setting[:3] for setting in run.samples}:
            namesakes[label].append(run)

    seeds: dict[Setting, dict[int, Sample]] = defaultdict(dict)
    for (dataset, name, _), own in namesakes.items():
        own.sort(key=lambda run: not run.trained)  # of a repeat, keep the one with checkpoints
        samples = [{s: x for s, x in run.samples.items() if s.dataset == dataset} for run in own]
        trials = [
            Trial(run.folder, run.seed, run.settings_on(dataset), _accuracy(each))
            for run, each in zip(own, samples, strict=True)
        ]
        for run, each, note in zip(own, samples, tell_apart(trials), strict=True):
            for setting, sample in each.items():
                seeds[setting._replace(name=name + note)].setdefault(run.seed, sample)
    return [Row(setting, list(seeds[setting].values())) for setting in sorted(seeds)]


def _accuracy(samples: dict[Setting, Sample]) -> dict[Any, float]:
    return {
        (setting.steps, metric): round(value, 6)
        for setting, sample in samples.items()
        for metric, value in sample.numbers.items()
        if metric[0] in (*MEAN_TITLES, "per_class")
    }


def training_curves(runs: Sequence[Run], keys: Collection[str]) -> dict[str, dict[str, dict]]:
    """{key: {experiment: {iteration: mean over seeds}}}, for the keys that any run logged."""
    namesakes: dict[str, list[Trial]] = defaultdict(list)
    for run in runs:
        lines = _logged(run.folder / "metrics.json")
        # An iteration that was repeated after a resume counts once.
        if logged := {(key, at): line[key] for at, line in lines for key in keys if key in line}:
            namesakes[run.name].append(Trial(run.folder, run.seed, run.settings_on(None), logged))

    values: dict[str, Any] = {key: defaultdict(lambda: defaultdict(dict)) for key in keys}
    for name, trials in namesakes.items():
        for trial, note in zip(trials, tell_apart(trials), strict=True):
            for (key, at), value in trial.outcome.items():
                values[key][name + note][at][trial.seed] = value
    return {
        key: {
            name: {at: fmean(seeds.values()) for at, seeds in sorted(curve.items())}
            for name, curve in by_name.items()
        }
        for key, by_name in values.items()
        if by_name
    }


def _logged(file: Path) -> Iterator[tuple[int, dict[str, float]]]:
    for text in file.read_bytes().splitlines() if file.exists() else ():
        with suppress(ValueError, KeyError, TypeError):  # a killed run can leave half a line
            line = json.loads(text)
            yield line["iteration"], line
