"""The `oshot-sga` command line.

It stands outside the package because `import oshot_sga` loads torch to fill Detectron2's
registries, and `--help` should not wait for that. The commands are in `oshot_sga.cli`.
"""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

DATASET_HELP = (
    "a registered name, VOC_DIR@SPLIT, COCO.json[@IMAGE_DIR], DATA.yaml@SPLIT or a folder of "
    "pictures; #tune, #report or #N at the end takes a seeded subset"
)
PICTURES_HELP = "pictures, videos, folders or data sets, then any KEY VALUE pairs"
INSTALL_HELP = (
    "This needs Detectron2 and an OpenCV that loads; `make env` in a checkout builds both. If "
    "libGL is missing, run `pip install --force-reinstall --no-deps opencv-python-headless`."
)


def _add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overlay",
        action="append",
        default=[],
        metavar="FILE",
        help="merged over the config, in order: a file or a shipped name such as sizes/cpu",
    )
    _add_import_argument(parser)


def _add_import_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers methods, models or data sets (runs its code)",
    )


def adapt(parser: argparse.ArgumentParser) -> None:
    """Make a better checkpoint from pictures without labels, and say whether it is better."""
    parser.add_argument(
        "--weights",
        required=True,
        metavar="FILE",
        help="a checkpoint, hf://OWNER/NAME or a Hugging Face folder",
    )
    parser.add_argument(
        "--output", required=True, metavar="DIR", help="gets model_final.pth and index.html"
    )
    parser.add_argument(
        "--config-file",
        metavar="FILE",
        help="the YAML or LazyConfig of a stock Detectron2 checkpoint",
    )
    parser.add_argument("--classes", metavar="FILE", help="a stock model's classes, one a line")
    parser.add_argument(
        "--source",
        action="append",
        default=[],
        metavar="DATASET",
        help="labelled data to learn from too; each is drawn equally often",
    )
    parser.add_argument(
        "--check",
        metavar="DATASET",
        help="labelled data that decides whether the new weights are kept; never trained on",
    )
    parser.add_argument(
        "--teacher",
        action="append",
        default=[],
        metavar="TEACHER",
        help="a checkpoint, hf://OWNER/NAME, a labelled DATASET of the same pictures, or self; "
        "default: OWL-ViT",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--num-gpus", type=int, default=1, help="workers")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="at which the page shows precision and recall; default: the model's own, mostly 0.5",
    )
    _add_import_argument(parser)
    parser.add_argument("inputs", nargs="+", metavar="PICTURES", help=PICTURES_HELP)


def train(parser: argparse.ArgumentParser) -> None:
    """Train a detector and evaluate it, with and without adaptation."""
    parser.add_argument(
        "--config-file", metavar="FILE", help="the method: a file or a name such as full_oshot"
    )
    _add_config_arguments(parser)
    parser.add_argument("--resume", action="store_true", help="go on from OUTPUT_DIR's last save")
    parser.add_argument("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS")
    parser.add_argument("--num-gpus", type=int, default=1, help="workers on each machine")
    parser.add_argument("--num-machines", type=int, default=1)
    parser.add_argument("--machine-rank", type=int, default=0)
    parser.add_argument("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config keys to override")


def predict(parser: argparse.ArgumentParser) -> None:
    """Adapt to each picture and detect its objects."""
    parser.add_argument(
        "--weights",
        action="append",
        required=True,
        metavar="FILE",
        help="a checkpoint, hf://OWNER/NAME or a Hugging Face folder; several are fused",
    )
    parser.add_argument("--output", required=True, metavar="DIR", help="gets predictions.json")
    parser.add_argument(
        "--config-file",
        action="append",
        metavar="FILE",
        help="the YAML or LazyConfig of a stock Detectron2 checkpoint",
    )
    _add_config_arguments(parser)
    parser.add_argument(
        "--classes",
        action="append",
        default=[],
        metavar="FILE",
        help="a stock model's classes, or what to ask an open-vocabulary one for; one a line",
    )
    parser.add_argument("--draw", action="store_true", help="also save each input with its boxes")
    parser.add_argument("--labels", action="store_true", help="also save a COCO labels.json")
    parser.add_argument(
        "--threshold",
        "--draw-from",
        type=float,
        metavar="SCORE",
        help="from which a box is drawn or labelled; default: the model's own, mostly 0.5",
    )
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="PICTURES",
        help=PICTURES_HELP,
    )


def score(parser: argparse.ArgumentParser) -> None:
    """Score predictions; with several files, say whether each beats the first."""
    parser.add_argument("dataset", metavar="DATASET", help=DATASET_HELP)
    parser.add_argument("predictions", nargs="+", metavar="PREDICTIONS.json")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--synonyms",
        action="append",
        default=[],
        metavar="A,B",
        help="names of one class, such as motorbike,motorcycle",
    )
    _add_import_argument(parser)


def inspect(parser: argparse.ArgumentParser) -> None:
    """Count a data set's pictures and boxes or a video's frames, and list its problems."""
    parser.add_argument("dataset", metavar="DATASET", help=DATASET_HELP)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--sheet", metavar="FILE", help="save a contact sheet with boxes drawn")
    _add_import_argument(parser)


def report(parser: argparse.ArgumentParser) -> None:
    """Turn run folders into tables and an HTML page."""
    parser.add_argument("runs", nargs="+", metavar="RUN_DIR")
    parser.add_argument("--output", default="report", metavar="DIR", help="default: report")


def demo(parser: argparse.ArgumentParser) -> None:
    """Train a detector on synthetic scenes and adapt it to haze, in a few minutes."""
    parser.add_argument("--output", default="output/demo", metavar="DIR")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config keys to override")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="oshot-sga", description="Keep an object detector accurate when its pictures change."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for define in (adapt, predict, train, score, inspect, report, demo):
        command = commands.add_parser(
            define.__name__, help=define.__doc__, description=define.__doc__
        )
        command.set_defaults(command=define.__name__)
        define(command)
    # Intermixed parsing lets options follow KEY VALUE, but cannot go through sub-parsers.
    if argv and argv[0] in commands.choices:
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def _run(args: argparse.Namespace) -> int | None:
    from oshot_sga.utils.imports import import_all

    import_all(getattr(args, "imports", ()))
    return import_module(f"oshot_sga.cli.{args.command}").run(args)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    args = parse(sys.argv[1:] if argv is None else argv)
    gc.disable()  # collecting finds nothing while torch is imported, and slows that down
    try:
        from oshot_sga.utils.console import run_command
    except ImportError as error:
        print(f"oshot-sga: {error}\n{INSTALL_HELP}", file=sys.stderr)
        return 2
    finally:
        gc.enable()
    return run_command(_run, args)


if __name__ == "__main__":
    sys.exit(main())
