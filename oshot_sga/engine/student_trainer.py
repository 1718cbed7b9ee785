"""The trainer, set up to teach any detector from pictures that a panel has labelled."""

import math
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.utils import comm
from detectron2.utils.events import EventWriter, JSONWriter
from torch.nn.utils import clip_grad_norm_

from oshot_sga.checkpoint import last_checkpoint
from oshot_sga.config.checks import check_config
from oshot_sga.config.layers import as_pairs, merge_layers
from oshot_sga.config.values import merge
from oshot_sga.data.training_set import TrainingSet
from oshot_sga.detectors import NetworkDetector
from oshot_sga.engine.progress import ProgressBar
from oshot_sga.engine.trainer import Trainer
from oshot_sga.teaching.student import Student
from oshot_sga.utils.files import digest_of

#: The keys that steer training. All others describe the detector.
TRAINING_KEYS = (
    "DATALOADER.",
    "INPUT.CROP.",
    "INPUT.MAX_SIZE_TRAIN",
    "INPUT.MIN_SIZE_TRAIN",
    "INPUT.RANDOM_FLIP",
    "INPUT.STRONG_VIEW",
    "INPUT.ZOOM_IN",
    "SEED",
    "SOLVER.",
)
#: The steps that a folder of a few hundred pictures gets, within so many passes over it.
_USUAL_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 2000, 3, 6, 300
#: Each layer's step adds to the change of the output, so a deeper network takes smaller ones.
_LAYERS_AT_FULL_RATE = 32
_SCALES = (0.8, 0.9, 1.0, 1.1)  # of the size that the detector is used at


def student_config(detector: NetworkDetector, pictures: int, opts: Sequence[Any]) -> CfgNode:
    """adapt.yaml, for this detector and so many pictures. No schedule of the user's is in it."""
    cfg, sizes = merge_layers("adapt", (), ()).cfg, detector.cfg.INPUT
    cfg.MODEL.DEVICE, cfg.INPUT.FORMAT = detector.cfg.MODEL.DEVICE, detector.channel_order
    cfg.INPUT.MIN_SIZE_TRAIN = tuple(round(x * sizes.MIN_SIZE_TEST) for x in _SCALES)
    cfg.INPUT.MAX_SIZE_TRAIN = round(max(_SCALES) * sizes.MAX_SIZE_TEST)
    cfg.MODEL.CLASS_NAMES, cfg.RUN_NAME = tuple(detector.class_names), "the student"
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(detector.class_names)
    cfg.SOLVER.MAX_ITER = max(
        min(_USUAL_STEPS, _MOST_EPOCHS * pictures), _FEWEST_EPOCHS * pictures, _FEWEST_STEPS
    )
    layers = sum(x.requires_grad and x.dim() > 1 for x in detector.parameters())
    cfg.SOLVER.BASE_LR *= _LAYERS_AT_FULL_RATE / max(layers, _LAYERS_AT_FULL_RATE)
    given = as_pairs(opts)
    if not given.keys() & {"SOLVER.IMS_PER_BATCH", "SOLVER.MAX_ITER"}:
        rate = cfg.SOLVER.BASE_LR * comm.get_world_size() ** 0.5  # as suits Adam
        cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size())
        cfg.SOLVER.BASE_LR = rate
    cfg.SOLVER.IMS_PER_BATCH = comm.get_world_size()
    merge(cfg, given, "the command line")
    cfg.SEED = max(cfg.SEED, 0)
    check_config(cfg)
    return cfg


class StudentTrainer(Trainer):
    """Trains a copy of a detector, and keeps only its newest checkpoint."""

    has_idle_weights = True
    to_go_on = "The same command goes on from there."
    to_start_anew = "choose another --output"

    def __init__(self, cfg: CfgNode, data: TrainingSet, start: NetworkDetector) -> None:
        self._data, self._start = data, start
        super().__init__(cfg)
        if start.max_gradient_norm:
            self.optimizer.register_step_pre_hook(self._clip_gradient)
        self._fingerprints = {  # named for the message that says what has changed
            "weights": start.digest,
            "steps": str(cfg.SOLVER.MAX_ITER),
            "pictures to train on, or their labels,": self._fingerprints["DATASETS.TARGET"],
            "sources": digest_of(*(v for k, v in self._fingerprints.items() if "TRAIN" in k)),
        }

    def resume_or_load(self, resume: bool = True) -> None:
        if not last_checkpoint(self.output_dir):  # a kill can come between a save and its marker
            self._remove_checkpoints()
        comm.synchronize()
        super().resume_or_load(resume)

    def prepare(self, cfg: CfgNode) -> tuple[CfgNode, TrainingSet]:
        return cfg, self._data

    def build_model(self, cfg: CfgNode) -> Student:
        return Student(self._start, amp=cfg.SOLVER.AMP.ENABLED)

    def build_writers(self) -> list[EventWriter]:
        bar = ProgressBar("Teaching", self.start_iter, self.max_iter)
        return [bar, JSONWriter(self.output_dir / "metrics.json")]

    def _clip_gradient(self, *_: object) -> None:
        """As a whole: SOLVER.CLIP_GRADIENTS clips each tensor apart."""
        clip_grad_norm_(self.detector.parameters(), self._start.max_gradient_norm or math.inf)

    def _save(self, name: str) -> None:
        super()._save(name)
        self._remove_checkpoints(but=name)

    def _remove_checkpoints(self, but: str = "") -> None:
        for file in self.output_dir.glob("model_*.pth") if comm.is_main_process() else ():
            if file.stem != but:
                file.unlink()
