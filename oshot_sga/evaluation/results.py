"""A run's results.json."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from oshot_sga.utils.files import atomic_write

RESULTS_FILE = "results.json"
FORMAT = 1
AP50_KINDS = ("AP50", "AP50_11point")
MEAN_TITLES = {"AP50": "AP50 (all-point)", "AP50_11point": "AP50 (11-point)", "AP": "AP (COCO)"}
CHECKPOINT_TITLES = {
    "last": "Last checkpoint",
    "window_mean": "Mean over the window",
    "best_chosen_on_test_set": "Best (chosen on the test set)",
}

Results = dict[str, Any]


def write_results(
    output_dir: str | Path,
    *,
    name: str,
    seed: int,
    method: str,
    device: str,
    datasets: Mapping[str, Mapping[str, Any]],
    history: Sequence[Mapping[str, Any]] = (),
    window_start: int = 0,
    settings: Mapping[str, Any] = {},
) -> Results:
    """Save a run's results, and return them as they read back.

    Args:
        name: what a report calls the run. Runs that differ only in their seed share it.
        method: the test-time method.
        datasets: `RunEvaluator`'s result for each data set.
        history: the periodic evaluations, the last included, each as
            `{"iteration": int, "AP50": {dataset: {steps: float}}, "AP50_11point": {...}}`.
        window_start: the first iteration that counts in the mean over checkpoints.
        settings: all that defines the experiment, apart from its seed and circumstances, as a
            flat mapping to JSON values. A report takes runs for seeds only if these are equal.
            The key `pictures of <data set>` concerns that data set's results alone.
    """
    results = {
        "format": FORMAT,
        "name": name,
        "seed": seed,
        "method": method,
        "device": str(device),
        **({"settings": dict(settings)} if settings else {}),
        "datasets": dict(datasets),
        "history": list(history),
        "window_start": window_start,
        "checkpoints": _over_checkpoints(history, window_start) if len(history) > 1 else {},
    }
    text = json.dumps(results, indent=2, allow_nan=False)
    with atomic_write(Path(output_dir, RESULTS_FILE)) as file:
        file.write(f"{text}\n".encode())
    return json.loads(text)


def _over_checkpoints(history: Sequence[Mapping[str, Any]], window_start: int) -> dict[str, Any]:
    """SGA's protocol, by data set, step count and kind of AP50."""
    curves: dict[tuple[str, str, str], dict[int, float]] = defaultdict(dict)
    for evaluation in history:
        for kind in AP50_KINDS:
            for dataset, by_steps in evaluation[kind].items():
                for steps, value in by_steps.items():
                    curves[dataset, str(steps), kind][evaluation["iteration"]] = value

    summary: dict[str, Any] = {}
    for (dataset, steps, kind), curve in curves.items():
        last, best = max(curve), max(curve, key=curve.__getitem__)
        window = [value for at, value in curve.items() if at >= min(window_start, last)]
        summary.setdefault(dataset, {}).setdefault(steps, {})[kind] = {
            "last": curve[last],
            "window_mean": fmean(window),
            "window_size": len(window),
            "best_chosen_on_test_set": curve[best],
            "best_iteration": best,
        }
    return summary
