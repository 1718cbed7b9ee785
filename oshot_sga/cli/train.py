"""`oshot-sga train`: train, then evaluate with and without adaptation."""

from argparse import Namespace
from functools import partial

import torch
from detectron2.config import CfgNode

from oshot_sga.checkpoint import last_checkpoint, load_config
from oshot_sga.config.files import is_lazy
from oshot_sga.config.layers import merge_layers
from oshot_sga.detectors import load_detector
from oshot_sga.engine.launch import launch
from oshot_sga.evaluation import format_results
from oshot_sga.utils.console import start_logging
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.imports import import_all
from oshot_sga.workflows.train import evaluate, train


def run(args: Namespace) -> int | None:
    if args.eval_only:  # each worker loads the detector, which decides the rest of the config
        file = None if is_lazy(args.config_file) else args.config_file
        cfg = merge_layers(file, args.overlay, args.opts).cfg
    elif args.config_file:
        cfg = load_config(args.config_file, args.overlay, args.opts)
    else:
        raise UserError("Training needs a method, such as --config-file full_oshot.")
    return launch(
        partial(_work, args, cfg),
        on_gpu=cfg.MODEL.DEVICE.startswith("cuda"),
        workers=args.num_gpus,
        machines=args.num_machines,
        machine_rank=args.machine_rank,
        url=args.dist_url,
    )


def _work(args: Namespace, cfg: CfgNode) -> None:
    import_all(args.imports)  # a worker is a fresh process
    start_logging()
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    if args.eval_only:
        weights = (args.resume and last_checkpoint(cfg.OUTPUT_DIR)) or cfg.MODEL.WEIGHTS
        opts = [*args.opts, "MODEL.WEIGHTS", weights]
        results = evaluate(
            load_detector(weights, args.config_file, overlays=args.overlay, opts=opts)
        )
    else:
        results = train(cfg, args.resume)
    if results:
        print(format_results(results))
