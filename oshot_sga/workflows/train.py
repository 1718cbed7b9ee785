"""A training run or an evaluation, with its folder. Every worker calls these."""

import logging
from contextlib import nullcontext
from itertools import chain, count
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from oshot_sga.checkpoint import last_checkpoint
from oshot_sga.config.stock import stock_config
from oshot_sga.detectors import Detector
from oshot_sga.engine import Trainer
from oshot_sga.engine.testing import Tester
from oshot_sga.evaluation.results import RESULTS_FILE
from oshot_sga.utils.console import start_logging
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import locked, write_new

logger = logging.getLogger(__name__)


def train(cfg: CfgNode, resume: bool = False) -> dict:
    """Train into OUTPUT_DIR. The first worker returns the results on DATASETS.TEST."""
    trainer = Trainer(cfg)
    with trainer.holding_folder():
        trainer.resume_or_load(resume)
        folder = trainer.output_dir
        start_logging(folder / "log.txt")
        _save_config(trainer.cfg, folder / "config.yaml")
        if stock := stock_config(trainer.cfg):
            stock.MODEL.WEIGHTS = str((folder / "model_final.pth").absolute())
            _save_config(stock, folder / "stock_config.yaml")
        return trainer.train()


def evaluate(detector: Detector) -> dict:
    """Score a detector on its config's DATASETS.TEST, beside any results in OUTPUT_DIR."""
    cfg = detector.cfg
    if not cfg.DATASETS.TEST:
        raise UserError("There is nothing to evaluate on. Set DATASETS.TEST.")
    with locked(cfg.OUTPUT_DIR) if comm.is_main_process() else nullcontext():
        cfg.OUTPUT_DIR = str(_free_folder(Path(cfg.OUTPUT_DIR)))
        layers = (layer for member in detector.members for layer in member.network.modules())
        tester = Tester(cfg, detector.class_names, any(vars(x).get("mask_on") for x in layers))
        start_logging(Path(cfg.OUTPUT_DIR, "log.txt"))
        _save_config(cfg, Path(cfg.OUTPUT_DIR, "config.yaml"))
        return tester.evaluate(detector)


def _free_folder(run: Path) -> Path:
    """`run`, unless it has results or an unfinished training that will write them."""
    last = last_checkpoint(run)
    unfinished = last and Path(last).name != "model_final.pth"
    folders = chain([] if unfinished else [run], (run / f"eval_{number}" for number in count(1)))
    return next(folder for folder in folders if not (folder / RESULTS_FILE).exists())


def _save_config(cfg: CfgNode, path: Path) -> None:
    """Never over another: that may be the user's own, or the very file that the run was given."""
    if comm.is_main_process() and (written := write_new(path, cfg.dump())) != path:
        logger.info("%s holds another config, so this one is %s", path, written.name)
