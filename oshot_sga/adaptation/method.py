"""What a single-picture method is, and the registry of them."""

import re
import zlib
from collections.abc import Callable
from functools import cached_property

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils.registry import Registry
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from oshot_sga.detectors import NetworkDetector
from oshot_sga.modeling import Step
from oshot_sga.utils.seeding import derive_seed

Detect = Callable[[Tensor], Instances]


class Adaptation:
    """A way to adapt to one picture. Override any of `prepare`, `loss` and `detect`.

    An instance lives for one picture. Its `model` is the detector, which also answers for its
    network's attributes; that is in eval mode, under whatever weights adaptation has reached.
    A method must not write to the model's tensors.
    """

    #: The parts of the network that `loss` trains.
    trains: tuple[str, ...] = ()

    def __init__(self, cfg: CfgNode, model: NetworkDetector, image: Tensor) -> None:
        """`image` is (3, H, W), resized, from 0 to 255, in the order of INPUT.FORMAT."""
        self.cfg, self.model, self.image = cfg, model, image

    @cached_property
    def generator(self) -> torch.Generator:
        """Draw from this, and the result depends only on the picture and cfg.SEED."""
        return torch.Generator().manual_seed(picture_seed(self.cfg, self.image))

    @staticmethod
    def obstacle(model: NetworkDetector) -> str | None:
        """Why this method cannot work on `model`, if it cannot."""
        return None

    def prepare(self) -> dict[str, Tensor]:
        """Tensors that replace the model's, by name, before any step."""
        return {}

    def loss(self, step: Step) -> Tensor | None:
        """The loss of one step of the inner loop; those of combined methods add up."""
        return None

    def detect(self, image: Tensor, plain: Detect) -> Instances:
        """The final detections, given a function that detects without this method."""
        return plain(image)


def scaled(image: Tensor, scale: float) -> Tensor:
    sides = [max(round(side * scale), 1) for side in image.shape[1:]]
    return image if scale == 1 else resize(image, sides)


def picture_seed(cfg: CfgNode, image: Tensor) -> int:
    pixels = image.to("cpu", torch.uint8).contiguous().numpy()
    return derive_seed(max(cfg.SEED, 0), zlib.crc32(pixels))


class _SnakeCaseRegistry(Registry):
    """Knows the class `MyMethod` as `my_method`, which is how configs spell values."""

    def _do_register(self, name: str, obj: type) -> None:
        super()._do_register(_snake_case(name), obj)

    def __contains__(self, name: str) -> bool:
        return super().__contains__(_snake_case(name))

    def get(self, name: str) -> type[Adaptation]:
        return super().get(_snake_case(name))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


#: The values of TEST.ADAPT.METHOD: subclasses of `Adaptation`.
ADAPTATION_REGISTRY = _SnakeCaseRegistry("ADAPTATION")
