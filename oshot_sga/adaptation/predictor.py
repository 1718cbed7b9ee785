"""From a checkpoint to detections in a few lines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor

from oshot_sga.adaptation.detector import AdaptiveDetector
from oshot_sga.checkpoint import Checkpoint
from oshot_sga.checkpoint.inheritance import following_checkpoint
from oshot_sga.checkpoint.provenance import essentials
from oshot_sga.config import flatten, step_counts, with_our_keys
from oshot_sga.data.pictures import check_size, read_frame, read_picture
from oshot_sga.detectors import Detector, FusedDetector, load_detector
from oshot_sga.detectors.detector import Picture, as_rgb, checked
from oshot_sga.detectors.loading import File, detector_from_config
from oshot_sga.detectors.network import Size
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import digest_of

_READ_IN_DETECTING = ("DATASETS.SYNONYMS", "INPUT.", "MODEL.", "TEST.")


@dataclass(frozen=True)
class Prepared:
    """A picture as each of a predictor's models takes it, and the size to give results at."""

    images: list[Tensor]
    size: Size


class AdaptivePredictor:
    """Like Detectron2's `DefaultPredictor`, but it adapts to each picture first.

    >>> predictor = AdaptivePredictor.from_checkpoint("model_final.pth")
    >>> instances = predictor("street.jpg")["instances"]
    >>> [predictor.class_names[i] for i in instances.pred_classes]

    Attributes:
        detector: the `Detector` that it adapts, which has the working `threshold`.
        models: an `AdaptiveDetector` for each of that one's members. `model` is the first.
    """

    def __init__(self, cfg: CfgNode | Detector, *, all_counts: bool = False) -> None:
        """
        Args:
            cfg: a config with MODEL.WEIGHTS, or a detector from `load_detector`.
            all_counts: detect at each of TEST.ADAPT.STEPS, and not only at the largest.
        """
        if isinstance(cfg, Detector):
            self.detector = cfg
        else:
            self.detector = detector_from_config(following_checkpoint(cfg, training=False))
            Checkpoint.forget()
        self.cfg, self.class_names = self.detector.cfg, self.detector.class_names
        self.models = []
        for member in self.detector.members:
            own = with_our_keys(member.cfg)
            if not all_counts:
                own.TEST.ADAPT.STEPS = step_counts(own)[-1]
            self.models.append(AdaptiveDetector(own, member))
        self.model = self.models[0]

    @classmethod
    def from_checkpoint(
        cls,
        path: File | Sequence[File],
        opts: Sequence[Any] = (),
        config_file: File | Sequence[File] | None = None,
    ) -> "AdaptivePredictor":
        """Takes whatever `load_detector` does. Only a stock checkpoint needs a `config_file`."""
        return cls(load_detector(path, config_file, opts=opts))

    @property
    def method(self) -> str:
        """What TEST.ADAPT.METHOD came to, for each member."""
        return ", ".join(model.method for model in self.models)

    def describe(self) -> str:
        if len(self.models) == 1:
            return self.model.describe()
        return "\n".join(f"{x.cfg.MODEL.WEIGHTS}: {x.describe()}" for x in self.models)

    def fingerprint(self) -> str:
        """Changes with whatever changes a picture's result."""
        return digest_of([_identity(model) for model in self.models], self.class_names)

    def __call__(self, picture: Picture) -> dict:
        """The output of `AdaptiveDetector` for a file, or an (H, W, 3) uint8 array in BGR order."""
        if isinstance(picture, str | Path):
            return self.detect_prepared(self.read({"file_name": picture}), str(picture))
        return self.detect_rgb(as_rgb(picture))

    def detect_rgb(self, picture: np.ndarray, name: str = "an image") -> dict:
        """The same for an RGB array; `name` is for the log."""
        return self.detect_prepared(self.prepare(picture), name)

    def prepare(self, picture: np.ndarray) -> Prepared:
        """Resize an RGB array. Another thread may do this, or `read`, while one detects."""
        size = checked(picture).shape[:2]
        return Prepared([model.detector.prepare(picture) for model in self.models], size)

    def read(self, record: dict) -> Prepared:
        """`prepare` for a record's file. A large JPEG is decoded only as large as it is needed."""
        width, height = read_frame(record["file_name"]).upright
        check_size(record, width, height)
        sides = [model.detector.least_side for model in self.models]
        picture = read_picture(record["file_name"], max(sides) if all(sides) else 0)
        return replace(self.prepare(picture), size=(height, width))

    def detect_prepared(self, picture: Prepared, name: str = "an image") -> dict:
        inputs = {"height": picture.size[0], "width": picture.size[1], "file_name": name}
        outputs = []
        for model, image in zip(self.models, picture.images, strict=True):
            outputs.append(output := model([inputs | {"image": image}])[0])
            count = len(model.detector.class_names)
            if count and (output["instances"].pred_classes >= count).any():
                raise UserError(f"The model has more classes than the {count} that were named.")
        if isinstance(self.detector, FusedDetector):
            return _fused(self.detector, outputs)
        return outputs[0]


def _identity(model: AdaptiveDetector) -> tuple:
    settings = essentials(flatten(model.cfg)) | {"MODEL.WEIGHTS": ""}
    read = sorted(x for x in settings.items() if x[0].startswith(_READ_IN_DETECTING))
    draws = any(not x.__module__.startswith("oshot_sga.") or x.trains for x in model.methods)
    seed = model.cfg.SEED if draws else None
    return model.detector.digest, model.detector.limits, model.method, model.counts, seed, read


def _fused(detector: FusedDetector, outputs: list[dict]) -> dict:
    """A member that does not adapt has its one result at every step count."""
    counts = sorted(max((output["trajectory"] for output in outputs), key=max))

    def at(count: int, key: str) -> list:
        return [output[key].get(count, output[key].get(0)) for output in outputs]

    trajectory = {count: detector.fuse(at(count, "trajectory")) for count in counts}
    return {
        "instances": trajectory[counts[-1]],
        "trajectory": trajectory,
        "seconds": {count: sum(at(count, "seconds")) for count in counts},
        **{key: any(output[key] for output in outputs) for key in ("fell_back", "takes_steps")},
    }
