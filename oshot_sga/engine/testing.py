"""Evaluating a model on DATASETS.TEST, one picture at a time."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm
from torch import nn
from tqdm import tqdm

from oshot_sga.adaptation import AdaptiveDetector
from oshot_sga.data import check_pictures, load_dataset
from oshot_sga.data.mapper import Mapper
from oshot_sga.evaluation import RunEvaluator, write_results
from oshot_sga.evaluation.results import AP50_KINDS
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted

logger = logging.getLogger(__name__)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({counted(torch.get_num_threads(), 'thread')})"


class Tester:
    """Reads and checks the test sets at once, so that no mistake waits for the end of training."""

    def __init__(self, cfg: CfgNode, class_names: Sequence[str]) -> None:
        if cfg.DATASETS.TEST and not class_names:
            raise UserError(f"{cfg.MODEL.WEIGHTS} has no class names. Set MODEL.CLASS_NAMES.")
        self.cfg = cfg
        self.datasets = [
            load_dataset(spec, masks=cfg.MODEL.MASK_ON) for spec in dict.fromkeys(cfg.DATASETS.TEST)
        ]
        self.evaluators = [
            RunEvaluator(x, class_names, synonyms=cfg.DATASETS.SYNONYMS, output_dir=cfg.OUTPUT_DIR)
            for x in self.datasets
        ]
        for dataset in self.datasets:
            check_pictures(dataset.records)
        #: The AP50 of every evaluation during training.
        self.history: list[dict] = []

    def evaluate(self, model: nn.Module, iteration: int | None = None) -> dict:
        """Score `model` and write results.json. Only the main process gets the results."""
        cfg, detector = self.cfg, AdaptiveDetector(self.cfg, model)
        logger.info(detector.describe())
        scores = {}
        for dataset, evaluator in zip(self.datasets, self.evaluators, strict=True):
            loader = build_detection_test_loader(
                dataset.records,
                mapper=Mapper(cfg, training=False),
                num_workers=cfg.DATALOADER.NUM_WORKERS,
            )
            progress = tqdm(loader, dataset.name, disable=not comm.is_main_process(), mininterval=2)
            scores[dataset.name] = inference_on_dataset(detector, progress, evaluator)
        if not comm.is_main_process():
            return {}
        logger.info("Writing the results to %s", cfg.OUTPUT_DIR)
        if iteration is not None:
            self.history.append({"iteration": iteration} | _headlines(scores))
        return write_results(
            Path(cfg.OUTPUT_DIR),
            name=cfg.RUN_NAME,
            seed=cfg.SEED,
            method=detector.method,
            device=device_name(detector.model.device),
            datasets=scores,
            history=self.history,
            window_start=round(cfg.TEST.WINDOW_START * cfg.SOLVER.MAX_ITER),
        )


def _headlines(scores: dict) -> dict:
    return {
        kind: {
            name: {count: figures[kind] for count, figures in result["steps"].items()}
            for name, result in scores.items()
        }
        for kind in AP50_KINDS
    }
