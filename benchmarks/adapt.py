"""Run `adapt` with its defaults, and set its verdict beside what real labels say.

    python -m benchmarks.adapt runs/adapt --weights runs/baseline-0/model_final.pth \\
        --pictures datasets/haze@train --datasets 'datasets/haze@val#report' 'voc5_val#report'

No label reaches `adapt`. The new weights are scored whether it kept them or not.
"""

import argparse
from pathlib import Path

from benchmarks.sweep import compare
from oshot_sga import AdaptivePredictor, adapt, load_detector
from oshot_sga.utils.console import start_logging

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--config-file")
    parser.add_argument("--classes", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--pictures", nargs="+", required=True)
    parser.add_argument("--source", nargs="+", default=[])
    parser.add_argument("--teacher", nargs="+", default=[])
    parser.add_argument("--datasets", nargs="+", required=True)
    parser.add_argument("--opts", nargs="+", default=[], metavar="KEY VALUE")
    args = parser.parse_args()
    start_logging()
    model = {"config_file": args.config_file, "classes": args.classes, "opts": args.opts}
    results = adapt(
        args.weights, args.pictures, args.output, source=args.source, teacher=args.teacher, **model
    )
    print(f"{args.output.name}: {results['verdict']}. {results['summary']}")
    if results["steps"]:
        new = results["model"] if results["kept"] else next(args.output.glob("model_rejected*"))
        model["opts"] = [*args.opts, "TEST.ADAPT.METHOD", "none"]
        weights = {"old": args.weights, "new": new}
        both = {name: AdaptivePredictor(load_detector(x, **model)) for name, x in weights.items()}
        for spec in args.datasets:
            for row in compare(both, spec):
                print(*row, sep=" | ", flush=True)
