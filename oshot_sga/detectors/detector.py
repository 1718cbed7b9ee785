"""What every detector is: pictures in, `Instances` out."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances

from oshot_sga.data import read_picture
from oshot_sga.utils.errors import UserError

Picture = np.ndarray | str | Path

#: The working threshold of a detector whose scores are probabilities.
USUAL_THRESHOLD = 0.5


class Detector(ABC):
    """A trained detector of any kind, as `load_detector` returns it.

    Attributes:
        cfg: the settings that it was loaded with.
        class_names: by class number. Empty for a stock model whose classes nobody named.
        threshold: the score from which a detection is worth drawing or learning from. Scores are
            on other scales in some models, so this is not always 0.5.
    """

    cfg: CfgNode
    class_names: list[str]
    threshold: float = USUAL_THRESHOLD

    def __call__(self, picture: Picture) -> Instances:
        """Detect in a file, or in an (H, W, 3) uint8 array in BGR order.

        Returns:
            `pred_boxes` in the upright picture's pixels, `scores`, `pred_classes`, and whatever
            else the model gives, such as `pred_masks` and `pred_keypoints`.
        """
        return self.detect_rgb(as_rgb(picture))

    @abstractmethod
    def detect_rgb(self, picture: np.ndarray) -> Instances:
        """The same for an array in RGB order."""

    @property
    @abstractmethod
    def members(self) -> list:
        """The `NetworkDetector`s that it consists of: only itself, unless several are fused."""


def as_rgb(picture: Picture) -> np.ndarray:
    """The pixels of a file or of a BGR array."""
    if isinstance(picture, str | Path):
        return read_picture(picture)
    return checked(picture)[:, :, ::-1]


def checked(picture: np.ndarray) -> np.ndarray:
    if not isinstance(picture, np.ndarray):
        raise UserError(f"Expected a path or an array, but got a {type(picture).__name__}.")
    if picture.shape[2:] != (3,) or picture.dtype != np.uint8 or not picture.size:
        raise UserError(
            "Expected a picture of shape (H, W, 3) in uint8, from 0 to 255, but got "
            f"{picture.shape} {picture.dtype}."
        )
    return picture
