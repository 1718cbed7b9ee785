"""Reading run folders, and grouping the runs that differ only in their seed."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from oshot_sga.evaluation.diagnostics import DETECTION_KINDS
from oshot_sga.evaluation.results import FORMAT, RESULTS_FILE
from oshot_sga.evaluation.tide import ERRORS
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import steps_title

logger = logging.getLogger(__name__)

Metric = tuple[str, ...]  # the keys that lead to a number, such as ("per_class", "cat")
_REQUIRED = {
    ("AP50",),
    *(("TIDE", error) for error in ERRORS),
    *(("top_detections", kind) for kind in DETECTION_KINDS),
}


class Setting(NamedTuple):
    """What the seeds of one table row have in common."""

    dataset: str
    name: str
    method: str
    steps: int
    takes_steps: bool

    @property
    def label(self) -> str:
        return f"{self.name} ({self.method})"

    @property
    def steps_title(self) -> str:
        return steps_title(self.steps, self.takes_steps)

    @property
    def cells(self) -> list[str]:
        return [self.name, self.method, self.steps_title]


class Sample(NamedTuple):
    """One run's share of a row."""

    folder: Path
    seed: int
    device: str
    numbers: dict[Metric, float]


class Run(NamedTuple):
    folder: Path
    name: str
    samples: dict[Setting, Sample]
    examples: dict[Setting, list[dict[str, Any]]]  # under each data set's largest step count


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


def read_runs(folders: Iterable[Path]) -> list[Run]:
    """Every run in or under `folders`, each once."""
    files: dict[Path, Path] = {}
    for folder in folders:
        found = [folder] if folder.is_file() else sorted(folder.rglob(RESULTS_FILE))
        if not found:
            raise UserError(
                f"There is no {RESULTS_FILE} in or under {folder}. Give the OUTPUT_DIR of a "
                "finished `oshot-sga train`, or a folder that holds several."
            )
        files |= {file.resolve(): file for file in found}
    return [_read_run(file) for file in files.values()]


def group_rows(runs: Iterable[Run]) -> list[Row]:
    """A row for each setting, sorted."""
    samples = defaultdict(list)
    for run in runs:
        for setting, sample in run.samples.items():
            samples[setting].append(sample)
    repeats = {
        ", ".join(str(each.folder) for each in group)
        for group in samples.values()
        if _repeats_a_seed(group)
    }
    for folders in sorted(repeats):
        logger.warning(
            f"These runs are averaged as seeds, but repeat a seed: {folders}. "
            "Different settings need different values of RUN_NAME."
        )
    return [Row(setting, samples[setting]) for setting in sorted(samples)]


def _repeats_a_seed(samples: Sequence[Sample]) -> bool:
    seeds = [each.seed for each in samples if each.seed >= 0]  # a negative one means "draw one"
    return len(set(seeds)) < len(seeds)


def training_curves(runs: Sequence[Run], keys: Iterable[str]) -> dict[str, dict[str, dict]]:
    """{key: {run name: {iteration: mean over seeds}}}, for the keys that any run logged."""
    values: dict[str, Any] = {key: defaultdict(lambda: defaultdict(dict)) for key in keys}
    for run in runs:
        for iteration, line in _logged(run.folder / "metrics.json"):
            for key in values.keys() & line.keys():
                # By folder, so that an iteration repeated after a resume counts once.
                values[key][run.name][iteration][run.folder] = line[key]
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


def _read_run(file: Path) -> Run:
    try:
        results = json.loads(file.read_bytes(), parse_constant=_refuse)
        if results["format"] != FORMAT:
            raise ValueError(f"its format is {results['format']}, and this version reads {FORMAT}")
        return _to_run(file.parent, results)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{file} is not a run's results ({cause}). Leave its folder out, or write it again "
            "with `oshot-sga train --eval-only`."
        ) from error


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}")


def _to_run(folder: Path, results: Mapping[str, Any]) -> Run:
    run = Run(folder, str(results["name"]), {}, {})
    for dataset, evaluation in results["datasets"].items():
        for steps, scores in evaluation["steps"].items():
            method = str(results["method"])
            takes_steps = bool(evaluation.get("takes_steps", "rotation" in method))
            setting = Setting(dataset, run.name, method, int(steps), takes_steps)
            checkpoints = results["checkpoints"].get(dataset, {}).get(steps, {})
            tree = {**scores, "checkpoints": checkpoints}
            tree["proposal_recall"] = evaluation["proposal_recall"]
            numbers = dict(_numbers(tree))
            if missing := _REQUIRED - numbers.keys():
                raise KeyError("/".join(min(missing)))
            run.samples[setting] = Sample(folder, int(results["seed"]), results["device"], numbers)
            if setting.steps == max(map(int, evaluation["steps"])):
                run.examples[setting] = evaluation.get("examples", [])
    return run


def _numbers(tree: Mapping[str, Any], path: Metric = ()) -> Iterator[tuple[Metric, float]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _numbers(value, (*path, key))
        elif isinstance(value, int | float):
            yield (*path, key), value
