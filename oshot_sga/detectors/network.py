"""A detector that is one neural network, with what adaptation needs to know of it."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from torch import Tensor, nn

from oshot_sga.detectors.detector import Detector, checked
from oshot_sga.modeling.acceleration import prefer_onednn
from oshot_sga.modeling.layers import bf16, bf16_is_faster
from oshot_sga.modeling.scopes import sharing_weights

Size = tuple[int, int]  # height, width


class Limits(NamedTuple):
    """How a model filters its detections."""

    min_score: float = 0.0
    max_detections: int | None = None
    nms_iou: float | None = None


class _BackboneDone(Exception):
    """Carries the backbone's output out of a forward pass."""


class NetworkDetector(Detector):
    """It answers for its network's attributes too, so `detector.backbone` is the network's.

    Attributes:
        network: the `nn.Module`, in eval mode.
        digest: changes when the files that it was loaded from do.
        provenance: how its weights came about, by which a report tells experiments apart.
        channel_order: of a prepared image.
        max_gradient_norm: what its gradient must be clipped to in training, if anything.
        takes_any_size: false if every picture is squeezed to one size, whatever it had.
        repeats_boxes: whether it finds one object several times and leaves it at that.
    """

    channel_order = "RGB"
    max_gradient_norm: float | None = None
    takes_any_size = True
    repeats_boxes = False
    tolerates_bf16 = False
    digest = ""

    def __init__(self, cfg: CfgNode, network: nn.Module, class_names: Sequence[str]) -> None:
        self.cfg, self.network, self.class_names = cfg, network.eval(), list(class_names)
        prefer_onednn(network)
        self.provenance: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name == "network" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.network, name)

    @abstractmethod
    def prepare(self, picture: np.ndarray) -> Tensor:
        """An (H, W, 3) RGB picture as the (3, H', W') image that `detect` takes, from 0 to 255."""

    @abstractmethod
    def detect(self, image: Tensor, size: Size | None = None) -> Instances:
        """The network's own detections in a prepared image, scaled to `size` or to its own."""

    @abstractmethod
    def losses(self, labelled: dict) -> dict[str, Tensor]:
        """The network's own training losses on a prepared `image` and its `instances`.

        The network must be in training mode.
        """

    def complete_labels(self, labelled: dict) -> dict:
        """The same input, with this network's own answers for whatever it learns beyond boxes."""
        return labelled

    @property
    @abstractmethod
    def limits(self) -> Limits: ...

    @abstractmethod
    def set_limits(self, *, min_score: float | None, max_detections: int | None = None) -> None:
        """Change those that are not None."""

    @property
    def members(self) -> list["NetworkDetector"]:
        return [self]

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def backbone(self) -> nn.Module:
        """The first part that is called so; without one, the whole network."""
        named = (x for name, x in self.network.named_modules() if name.endswith("backbone"))
        return next(named, self.network)

    @property
    def in_bf16(self) -> bool:
        wanted = self.cfg.TEST.ADAPT.PRECISION
        # On one picture a GPU waits for Python, and bf16's casts only add to that.
        faster = self.device.type == "cpu" and bf16_is_faster(self.device)
        return self.tolerates_bf16 and (faster if wanted == "auto" else wanted == "bf16")

    def precision(self) -> torch.autocast:
        return bf16(self.device, self.in_bf16)

    @property
    def least_side(self) -> int:
        """The short side that a picture may be reduced to before `prepare`. 0: it may not be."""
        return 0 if self.cfg.TEST.ADAPT.PRECISION == "fp32" else self.cfg.INPUT.MIN_SIZE_TEST

    def detect_rgb(self, picture: np.ndarray) -> Instances:
        with torch.no_grad(), self.precision():
            return self.detect(self.prepare(checked(picture)), picture.shape[:2])

    def extract(self, batched_inputs: Sequence[dict]) -> Any:
        """The backbone's output for a list of dicts, each with a prepared `image`."""
        outputs = []

        def stop(_: nn.Module, __: tuple, output: Any) -> None:
            outputs.append(output)
            raise _BackboneDone

        # Through the network's own forward pass, which alone knows how to normalise and pad.
        with self.backbone.register_forward_hook(stop), suppress(_BackboneDone):
            self._forward([inputs["image"] for inputs in batched_inputs])
        return outputs[0]

    @abstractmethod
    def _forward(self, images: list[Tensor]) -> Any: ...

    def twin(self, cfg: CfgNode) -> "NetworkDetector":
        """The same detector under other settings, with layers of its own around these weights."""
        twin = copy.copy(self)
        twin.cfg, twin.network = cfg, sharing_weights(self.network)
        return twin
