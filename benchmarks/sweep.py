"""Compare test-time settings on one detector: AP50, the paired gain over the first, and time.

    python -m benchmarks.sweep model_final.pth --datasets 'people_art_val#tune' \\
        --settings 'METHOD none' 'METHOD rotation LR 1e-4' 'METHOD rotation LR 4e-4'

Keys without a dot are under TEST.ADAPT. Choose on `#tune` halves, and report on `#report`.
AP does not show what a service with a fixed threshold sees, so recall and precision follow.
"""

import argparse
from collections.abc import Iterator, Sequence

from tabulate import tabulate
from tqdm import tqdm

from benchmarks.timing import clock
from oshot_sga import AdaptivePredictor, load_detector
from oshot_sga.data import load_dataset, read_record
from oshot_sga.evaluation import to_entries
from oshot_sga.evaluation.comparison import paired_gain
from oshot_sga.evaluation.matching import Match
from oshot_sga.evaluation.precision import precision_and_recall
from oshot_sga.evaluation.scoring import Scorer

THRESHOLDS = (0.5, 0.7, 0.9)
AT = " / ".join(map(str, THRESHOLDS))
HEADER = ["Data set", "Setting", "AP50", "Gain", "AP", f"Recall at {AT}", "Precision", "Time"]


def as_opts(setting: str) -> list[str]:
    words = setting.split()
    words[::2] = [key if "." in key else f"TEST.ADAPT.{key}" for key in words[::2]]
    return words


def recall_and_precision(matches: Sequence[Match]) -> list[str]:
    """Over all objects, at each of THRESHOLDS."""
    shares = [precision_and_recall(matches, threshold) for threshold in THRESHOLDS]
    return [
        " / ".join("-" if each[key] is None else f"{each[key]:.1f}" for each in shares)
        for key in ("recall", "precision")
    ]


def compare(predictors: dict[str, AdaptivePredictor], spec: str) -> Iterator[list[str]]:
    """A row for each setting."""
    dataset, names = load_dataset(spec), next(iter(predictors.values())).class_names
    entries: dict[str, list] = {setting: [] for setting in predictors}
    seconds = dict.fromkeys(predictors, 0.0)
    for record in tqdm(dataset.records, spec, disable=None):
        picture = read_record(record)
        for setting, predictor in predictors.items():  # in turns, for fair times
            start = clock()
            instances = predictor.detect_rgb(picture)["instances"]
            seconds[setting] += clock() - start
            entries[setting].append(to_entries(instances, record, names))
    scorer, first = Scorer(dataset, names), next(iter(predictors))
    matches = {}
    for setting, own in entries.items():
        detections = scorer.detections(own)
        matches[setting] = scorer.match(detections)
        scores = scorer.precision(detections, matches[setting])
        gain = paired_gain(matches[first], matches[setting])[0]
        interval = "{:+.1f} ({:+.1f} to {:+.1f})".format(gain["difference"], *gain["interval"])
        yield [
            spec,
            setting,
            f"{scores['AP50']:.1f}",
            interval if setting != first else "",
            f"{scores['AP']:.1f}",
            *recall_and_precision(matches[setting]),
            f"{seconds[setting] / seconds[first]:.1f}x",
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="+", help="several are fused")
    parser.add_argument("--config-file")
    parser.add_argument("--classes", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--datasets", nargs="+", required=True)
    parser.add_argument("--settings", nargs="+", required=True)
    parser.add_argument("--common", default="", metavar="SETTING", help="for all of them")
    args = parser.parse_args()
    predictors = {}
    for setting in args.settings:
        opts = as_opts(f"{args.common} {setting}")
        detector = load_detector(args.weights, args.config_file, classes=args.classes, opts=opts)
        predictors[setting] = AdaptivePredictor(detector)
    for spec in args.datasets:
        table = tabulate(compare(predictors, spec), HEADER, "github", disable_numparse=True)
        print(table, end="\n\n", flush=True)
