"""From a checkpoint to detections in a few lines."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from oshot_sga.adaptation.detector import AdaptiveDetector
from oshot_sga.config import step_counts
from oshot_sga.config_files import load_config
from oshot_sga.config_inheritance import settled
from oshot_sga.data import read_picture
from oshot_sga.data.mapper import Mapper
from oshot_sga.modeling.loading import load_detector
from oshot_sga.utils.errors import UserError


class AdaptivePredictor:
    """Like Detectron2's `DefaultPredictor`, but it adapts to each picture first.

    >>> predictor = AdaptivePredictor.from_checkpoint("model_final.pth")
    >>> instances = predictor("street.jpg")["instances"]
    >>> [predictor.class_names[i] for i in instances.pred_classes]
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = settled(cfg, training=False)
        self.cfg.TEST.ADAPT.STEPS = step_counts(self.cfg)[-1]
        model, self.class_names = load_detector(self.cfg)
        self.model = AdaptiveDetector(self.cfg, model)
        self._mapper = Mapper(self.cfg, training=False)

    @classmethod
    def from_checkpoint(
        cls, path: str | Path, opts: Sequence[Any] = (), config_file: str | Path | None = None
    ) -> "AdaptivePredictor":
        """Our checkpoints need only their `path`; stock ones also need their `config_file`."""
        return cls(load_config(config_file, opts=["MODEL.WEIGHTS", path, *opts], training=False))

    def __call__(self, picture: np.ndarray | str | Path) -> dict:
        """The output of `AdaptiveDetector` for a file, or an (H, W, 3) array in BGR order."""
        if isinstance(picture, str | Path):
            return self.detect_rgb(read_picture(picture), str(picture))
        if not isinstance(picture, np.ndarray):
            raise UserError(f"Expected a path or a BGR array, but got a {type(picture).__name__}.")
        if picture.ndim != 3 or picture.shape[2] != 3 or picture.dtype != np.uint8:
            raise UserError(f"Expected (H, W, 3) uint8, but got {picture.shape} {picture.dtype}.")
        return self.detect_rgb(picture[:, :, ::-1])

    def detect_rgb(self, picture: np.ndarray, name: str = "an image") -> dict:
        """The same for an RGB array; `name` is for the log."""
        return self.model([self._mapper.prepare(picture) | {"file_name": name}])[0]
