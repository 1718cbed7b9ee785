"""`oshot-sga predict`: adapt to each picture and detect its objects."""

from argparse import Namespace
from pathlib import Path

from oshot_sga.adaptation import AdaptivePredictor
from oshot_sga.cli.words import split_settings
from oshot_sga.data import read_class_names
from oshot_sga.detectors import load_detector
from oshot_sga.detectors.loading import MIN_SCORE_KEYS
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted
from oshot_sga.workflows.predict import predict


def run(args: Namespace) -> int:
    inputs, opts = split_settings(args.inputs)
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise UserError(f"--threshold is {args.threshold}; scores run from 0 to 1.")
    classes = [read_class_names(file) for file in args.classes]
    detector = load_detector(
        args.weights, args.config_file, classes=classes, overlays=args.overlay, opts=opts
    )
    if not set(MIN_SCORE_KEYS) & set(opts):  # AP needs the weak detections, whatever a config says
        for member in detector.members:
            member.set_limits(min_score=member.threshold / 10)
    output = Path(args.output)
    summary = predict(
        AdaptivePredictor(detector),
        inputs,
        output,
        draw=args.draw,
        labels=args.labels,
        threshold=args.threshold,
    )
    read = counted(summary.pictures, "picture")
    if summary.videos:
        read += f" and {counted(summary.frames, 'frame')} of {counted(summary.videos, 'video')}"
    if summary.damaged:
        read += f" ({summary.damaged} damaged or cut short)"
    print(
        f"{output / 'predictions.json'}: {read}, "
        f"{summary.skipped} skipped, {summary.fallbacks} left unadapted because a step diverged"
    )
    return 1 if summary.skipped or summary.damaged else 0
