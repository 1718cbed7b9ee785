"""`oshot-sga train`: train, then evaluate with and without adaptation."""

from argparse import Namespace
from functools import partial
from itertools import chain, count
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from oshot_sga.checkpoint import last_checkpoint
from oshot_sga.config_files import load_config, stock_config
from oshot_sga.engine import Trainer
from oshot_sga.engine.launch import launch
from oshot_sga.engine.testing import Tester
from oshot_sga.evaluation import format_results
from oshot_sga.evaluation.results import RESULTS_FILE
from oshot_sga.modeling.loading import load_detector
from oshot_sga.utils.console import start_logging
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.imports import import_all


def run(args: Namespace) -> int | None:
    if not args.config_file and not args.eval_only:
        raise UserError("Training needs a method, such as --config-file full_oshot.")
    import_all(args.imports)
    cfg = load_config(
        args.config_file,
        args.overlay,
        args.opts,
        training=not args.eval_only,
        use_last_checkpoint=args.eval_only and args.resume,
    )
    if args.eval_only and last_checkpoint(cfg.OUTPUT_DIR):
        cfg.OUTPUT_DIR = _beside_earlier_results(Path(cfg.OUTPUT_DIR))
    return launch(
        partial(_work, args, cfg),
        on_gpu=cfg.MODEL.DEVICE.startswith("cuda"),
        workers=args.num_gpus,
        machines=args.num_machines,
        machine_rank=args.machine_rank,
        url=args.dist_url,
    )


def _beside_earlier_results(run: Path) -> str:
    """A training run's own results, with its periodic evaluations, are never overwritten."""
    folders = chain([run], (run / f"eval_{number}" for number in count(1)))
    return str(next(folder for folder in folders if not (folder / RESULTS_FILE).exists()))


def _work(args: Namespace, cfg: CfgNode) -> None:
    import_all(args.imports)  # a worker is a fresh process
    start_logging()
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    results = _evaluate(cfg) if args.eval_only else _train(cfg, args.resume)
    if results:
        print(format_results(results))


def _evaluate(cfg: CfgNode) -> dict:
    if not cfg.DATASETS.TEST:
        raise UserError("There is nothing to evaluate on. Set DATASETS.TEST.")
    model, class_names = load_detector(cfg)
    tester = Tester(cfg, class_names)
    start_logging(Path(cfg.OUTPUT_DIR, "log.txt"))
    if comm.is_main_process() and not last_checkpoint(cfg.OUTPUT_DIR):
        Path(cfg.OUTPUT_DIR, "config.yaml").write_text(cfg.dump())
    return tester.evaluate(model)


def _train(cfg: CfgNode, resume: bool) -> dict:
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume)
    folder = trainer.output_dir
    start_logging(folder / "log.txt")
    if comm.is_main_process():
        (folder / "config.yaml").write_text(trainer.cfg.dump())
        if stock := stock_config(trainer.cfg):
            stock.MODEL.WEIGHTS = str((folder / "model_final.pth").absolute())
            (folder / "stock_config.yaml").write_text(stock.dump())
    return trainer.train()
