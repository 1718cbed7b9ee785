"""Evaluating a model on DATASETS.TEST, one picture at a time."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm
from tqdm import tqdm

from oshot_sga.adaptation import AdaptivePredictor
from oshot_sga.checkpoint.provenance import essentials, in_short
from oshot_sga.config import differ, flatten
from oshot_sga.data import check_pictures, load_dataset, read_record
from oshot_sga.data.training_set import pictures_digest
from oshot_sga.detectors import Detector
from oshot_sga.evaluation import RunEvaluator, write_results
from oshot_sga.evaluation.results import AP50_KINDS
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import digest_of
from oshot_sga.utils.wording import counted

logger = logging.getLogger(__name__)

#: The keys that change what given weights detect, or how that is scored.
_READ_IN_TESTING = (
    "DATASETS.SYNONYMS",
    "INPUT.FORMAT",
    "INPUT.MAX_SIZE_TEST",
    "INPUT.MIN_SIZE_TEST",
    "MODEL.",
    "TEST.ADAPT.",
    "TEST.DETECTIONS_PER_IMAGE",
)
_READ_IN_TRAINING = ("MODEL.NEW_CLASSES", "MODEL.WEIGHTS")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({counted(torch.get_num_threads(), 'thread')})"


class Tester:
    """Reads and checks the test sets at once, so that no mistake waits for the end of training."""

    def __init__(self, cfg: CfgNode, class_names: Sequence[str], masks: bool = False) -> None:
        """`masks`: whether the model has any, so that the test sets' are worth reading."""
        if cfg.DATASETS.TEST and not class_names:
            raise UserError(f"{cfg.MODEL.WEIGHTS} has no class names. Set MODEL.CLASS_NAMES.")
        self.cfg = cfg
        self.datasets = [load_dataset(x, masks=masks) for x in dict.fromkeys(cfg.DATASETS.TEST)]
        self.evaluators = [
            RunEvaluator(x, class_names, synonyms=cfg.DATASETS.SYNONYMS, output_dir=cfg.OUTPUT_DIR)
            for x in self.datasets
        ]
        for dataset in self.datasets:
            check_pictures(dataset.records)
        #: The AP50 of every evaluation during training.
        self.history: list[dict] = []
        #: A test set, "with" or "without" labels, and how many of its pictures are so trained on.
        self.overlap: list[tuple[str, str, int]] = []

    def evaluate(self, detector: Detector, iteration: int | None = None) -> dict:
        """Score `detector` and write results.json. Only the main process gets the results."""
        cfg, predictor = self.cfg, AdaptivePredictor(detector, all_counts=True)
        logger.info(predictor.describe())

        def detect(batch: list[dict]) -> list[dict]:
            return [predictor.detect_rgb(x["picture"], x["file_name"]) for x in batch]

        scores = {}
        for dataset, evaluator in zip(self.datasets, self.evaluators, strict=True):
            loader = build_detection_test_loader(
                dataset.records, mapper=_with_picture, num_workers=cfg.DATALOADER.NUM_WORKERS
            )
            progress = tqdm(loader, dataset.name, disable=not comm.is_main_process(), mininterval=2)
            evaluator.threshold = float(detector.threshold)
            scores[dataset.name] = inference_on_dataset(detect, progress, evaluator)
        if not comm.is_main_process():
            return {}
        for name, kind, count in self.overlap:
            scores[name].setdefault("trained_on", {})[f"{kind}_labels"] = count
        logger.info("Writing the results to %s", cfg.OUTPUT_DIR)
        if iteration is not None:
            self.history.append({"iteration": iteration} | _headlines(scores))
        return write_results(
            Path(cfg.OUTPUT_DIR),
            name=cfg.RUN_NAME,
            seed=cfg.SEED,
            method=predictor.method,
            device=device_name(predictor.model.detector.device),
            settings=self._settings(detector),
            datasets=scores,
            history=self.history,
            window_start=round(cfg.TEST.WINDOW_START * cfg.SOLVER.MAX_ITER),
        )

    def _settings(self, detector: Detector) -> dict:
        """All that defines the experiment but its seed, by which a report finds its seeds."""
        settings: dict = {}
        for member in detector.members:
            trained = member.provenance
            tested = {
                key: value
                for key, value in essentials(flatten(member.cfg)).items()
                if key.startswith(_READ_IN_TESTING) and key not in _READ_IN_TRAINING
            }
            settings |= trained | tested
            if any(differ(trained[key], tested[key]) for key in tested.keys() & trained.keys()):
                settings["training"] = in_short(trained)  # or it would hide what it overrides
        for dataset in self.datasets:
            objects = (x for record in dataset.records for x in record["annotations"])
            boxes = [(x["bbox"], x["category_id"], x["iscrowd"]) for x in objects]
            digest = digest_of(pictures_digest(dataset.records), boxes)
            settings[f"pictures of {dataset.name}"] = digest[:8]
        return settings


def _with_picture(record: dict) -> dict:
    names = {key: record[key] for key in ("image_id", "file_name")}
    return names | {"picture": read_record(record)}


def _headlines(scores: dict) -> dict:
    return {
        kind: {
            name: {count: figures[kind] for count, figures in result["steps"].items()}
            for name, result in scores.items()
        }
        for kind in AP50_KINDS
    }
