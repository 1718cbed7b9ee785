"""`oshot-sga adapt`: a better checkpoint from unlabelled pictures."""

import json
from argparse import Namespace
from functools import partial
from pathlib import Path

import torch
from detectron2.utils import comm

from oshot_sga.cli.words import split_settings
from oshot_sga.config.layers import as_pairs
from oshot_sga.engine.launch import launch
from oshot_sga.utils.console import start_logging
from oshot_sga.utils.imports import import_all
from oshot_sga.utils.wording import counted
from oshot_sga.workflows.adapt import adapt

_CLASSES_SHOWN = 8


def run(args: Namespace) -> int | None:
    device = as_pairs(split_settings(args.inputs)[1]).get("MODEL.DEVICE", "cuda")
    on_gpu = device.startswith("cuda") and torch.cuda.is_available()
    return launch(partial(_work, args), on_gpu=on_gpu, workers=args.num_gpus)


def _work(args: Namespace) -> None:
    import_all(args.imports)  # a worker is a fresh process
    start_logging()
    pictures, opts = split_settings(args.inputs)
    results = adapt(
        args.weights,
        pictures,
        args.output,
        config_file=args.config_file,
        classes=args.classes or (),
        source=args.source,
        check=args.check,
        teacher=args.teacher,
        threshold=args.threshold,
        opts=opts,
    )
    if comm.is_main_process():
        print(json.dumps(results) if args.json else describe(results, Path(args.output)))


def describe(results: dict, output: Path) -> str:
    """The last lines: who taught what, the verdict, and what to do next."""
    lines = []
    for each in sorted(results["classes"], key=lambda each: -each["labels"])[:_CLASSES_SHOWN]:
        voters = " and ".join(voter["name"] for voter in each["labelled_by"])
        if each["labels"]:
            lines.append(f"{each['name']}: {counted(each['labels'], 'label')}, by {voters}")
    return "\n".join(
        [
            *lines,
            f"{results['verdict'].capitalize()}. {results['summary']}",
            f"The model:    {results['model']}",
            f"The evidence: {output / 'index.html'}",
            results["advice"],
        ]
    )
