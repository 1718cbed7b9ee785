"""Reading run folders."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oshot_sga.evaluation.caveats import overlap_notes, result_title
from oshot_sga.evaluation.comparison import Gain
from oshot_sga.evaluation.diagnostics import DETECTION_KINDS
from oshot_sga.evaluation.report.saved_config import saved_settings
from oshot_sga.evaluation.results import FORMAT, RESULTS_FILE
from oshot_sga.evaluation.tide import ERRORS
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

Metric = tuple[str, ...]  # the keys that lead to a number, such as ("per_class", "cat")
_PICTURES = "pictures of "  # a key of the settings that concerns one data set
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
    steps_title: str

    @property
    def label(self) -> str:
        return f"{self.name} ({self.method})"

    @property
    def cells(self) -> list[str]:
        return [self.name, self.method, self.steps_title]


class Sample(NamedTuple):
    """One run's share of a row."""

    seed: int
    device: str
    numbers: dict[Metric, float]
    examples: list[dict[str, Any]]  # at the data set's largest step count
    interval: list[float] | None  # of AP50
    gain: Gain | None  # over 0 steps
    notes: list[str]


class Run(NamedTuple):
    folder: Path
    name: str
    seed: int
    trained: bool
    settings: dict[str, Any]  # empty if they are not known
    samples: dict[Setting, Sample]

    def settings_on(self, dataset: str | None) -> dict[str, Any]:
        """The settings, less those that concern only other data sets."""
        return {
            key: value
            for key, value in self.settings.items()
            if not key.startswith(_PICTURES) or key.removeprefix(_PICTURES) == dataset
        }


def read_runs(folders: Iterable[Path]) -> list[Run]:
    """Every run in or under `folders`, each once."""
    runs: dict[Path, Run] = {}
    for folder in folders:
        files = [folder] if folder.is_file() else sorted(folder.rglob(RESULTS_FILE))
        found = {file: _read_run(file) for file in files if file.is_file()}
        strays = [f"{file} is not a run's results" for file, run in found.items() if not run]
        if len(strays) == len(found):
            cause = strays[0] if strays else f"There is no {RESULTS_FILE} in or under {folder}"
            raise UserError(
                f"{cause}. Give the OUTPUT_DIR of a finished `oshot-sga train`, or a folder that "
                "holds several."
            )
        for stray in strays:
            logger.warning(f"{stray}, and is left out: `oshot-sga train` did not write it")
        runs |= {file.resolve(): run for file, run in found.items() if run}
    return list(runs.values())


def _read_run(file: Path) -> Run | None:
    """None for another program's file. One that may be a damaged run is never passed over."""
    try:
        constants: list[str] = []
        results = json.loads(file.read_bytes(), parse_constant=constants.append)
        if not (isinstance(results, dict) and results.keys() >= {"format", "datasets"}):
            return None
        if results["format"] != FORMAT:
            raise ValueError(f"its format is {results['format']}, and this version reads {FORMAT}")
        if constants:
            raise ValueError(f"it holds {constants[0]}")
        return _to_run(file.parent, results)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{file} is not a run's results ({cause}). If another program wrote it, name the run "
            "folders themselves; else write it again with `oshot-sga train --eval-only`."
        ) from error


def _to_run(folder: Path, results: Mapping[str, Any]) -> Run:
    name, method, samples = str(results["name"]), str(results["method"]), {}
    trained = bool(results.get("history"))
    settings = dict(results.get("settings") or saved_settings(folder, trained))
    for dataset, evaluation in results["datasets"].items():
        for steps, scores in evaluation["steps"].items():
            checkpoints = results["checkpoints"].get(dataset, {}).get(steps, {})
            tree = {**scores, "checkpoints": checkpoints}
            tree["proposal_recall"] = evaluation["proposal_recall"]
            tree["threshold"] = evaluation.get("threshold")
            numbers = dict(_numbers(tree))
            if missing := _REQUIRED - numbers.keys():
                raise KeyError("/".join(min(missing)))
            count, takes_steps = int(steps), bool(evaluation["takes_steps"])
            title = result_title(count, takes_steps, settings)
            setting = Setting(dataset, name, method, count, takes_steps, title)
            last = count == max(map(int, evaluation["steps"]))
            samples[setting] = Sample(
                seed=int(results["seed"]),
                device=results["device"],
                numbers=numbers,
                examples=evaluation.get("examples", []) if last else [],
                interval=scores.get("AP50_interval"),
                gain=scores.get("gain"),
                notes=overlap_notes(dataset, evaluation, settings),
            )
    return Run(folder, name, int(results["seed"]), trained, settings, samples)


def _numbers(tree: Mapping[str, Any], path: Metric = ()) -> Iterator[tuple[Metric, float]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _numbers(value, (*path, key))
        elif isinstance(value, int | float):
            yield (*path, key), value
