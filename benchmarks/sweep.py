"""Compare test-time settings on one checkpoint: AP50, the paired gain over the first, and time.

    python -m benchmarks.sweep model_final.pth --datasets 'people_art_val#tune' \\
        --settings 'METHOD none' 'METHOD rotation LR 1e-4' 'METHOD rotation LR 4e-4'

Keys without a dot are under TEST.ADAPT. Choose on `#tune` halves, and report on `#report`.
"""

import argparse
import time
from statistics import fmean

from tabulate import tabulate
from tqdm import tqdm

from oshot_sga import AdaptivePredictor
from oshot_sga.data import load_dataset, read_record
from oshot_sga.evaluation import to_entries
from oshot_sga.evaluation.comparison import paired_gain
from oshot_sga.evaluation.scoring import Scorer


def as_opts(setting: str) -> list[str]:
    words = setting.split()
    words[::2] = [key if "." in key else f"TEST.ADAPT.{key}" for key in words[::2]]
    return words


def sweep(weights: str, specs: list[str], settings: list[str]) -> str:
    predictors = [AdaptivePredictor.from_checkpoint(weights, as_opts(each)) for each in settings]
    names = predictors[0].class_names
    cells: list[list[str]] = [[] for _ in settings]
    scores: list[list[float]] = [[] for _ in settings]
    seconds = [0.0] * len(settings)
    for spec in specs:
        dataset = load_dataset(spec)
        entries: list[list] = [[] for _ in settings]
        for record in tqdm(dataset.records, spec, disable=None):
            picture = read_record(record)
            for row, predictor in enumerate(predictors):  # in turns, for fair times
                start = time.perf_counter()
                instances = predictor.detect_rgb(picture)["instances"]
                seconds[row] += time.perf_counter() - start
                entries[row].append(to_entries(instances, record, names))
        scorer = Scorer(dataset, names)
        detections = [scorer.detections(each) for each in entries]
        matches = [scorer.match(each) for each in detections]
        first = scorer.precision(detections[0], matches[0])["AP50"]
        for row, own in enumerate(matches):
            gain = paired_gain(matches[0], own)[0]
            scores[row].append(first + gain["difference"])
            interval = " ({:+.1f} to {:+.1f})".format(*gain["interval"]) if row else ""
            cells[row].append(f"{scores[row][-1]:.1f}{interval}")
    rows = [
        [setting, *cells[row], f"{fmean(scores[row]):.2f}", f"{seconds[row] / seconds[0]:.1f}x"]
        for row, setting in enumerate(settings)
    ]
    return tabulate(rows, ["Setting", *specs, "Mean", "Time"], "github", disable_numparse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("--datasets", nargs="+", required=True)
    parser.add_argument("--settings", nargs="+", required=True)
    args = parser.parse_args()
    print(sweep(args.weights, args.datasets, args.settings))
