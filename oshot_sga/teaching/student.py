"""A copy of any detector, as a module that a trainer can teach."""

import copy
import zlib
from collections import defaultdict

import torch
from torch import Tensor, nn

from oshot_sga.detectors import NetworkDetector
from oshot_sga.modeling.layers import bf16, bf16_is_faster
from oshot_sga.utils.files import digest_of


class Student(nn.Module):
    """Its losses are the network's own.

    Attributes:
        start: the detector that it was copied from, which stays as it is.
        learner: the same detector around the weights that are trained.
    """

    def __init__(self, start: NetworkDetector, amp: bool) -> None:
        super().__init__()
        self.network = copy.deepcopy(start.network)
        self.start, self.learner = start, copy.copy(start)
        self.learner.network = self.network
        self.device = start.device
        self._in_bf16 = amp and start.tolerates_bf16 and bf16_is_faster(self.device)

    def train(self, mode: bool = True) -> "Student":
        super().train(mode)
        for layer in self.modules():
            if hasattr(layer, "running_mean"):  # one picture is no batch to normalise by
                layer.eval()
        return self

    @torch.no_grad()
    def finish(self, new_share: float) -> NetworkDetector:
        """End the training: the detector whose weights lie so far from the old to the new ones."""
        checksum = 0
        for new, old in zip(self.network.parameters(), self.start.parameters(), strict=True):
            new.copy_(old.lerp(new, new_share))
            checksum = zlib.crc32(new.cpu().numpy().tobytes(), checksum)
        self.eval()
        self.learner.digest = digest_of(self.start.digest, checksum)
        return self.learner

    def forward(self, pairs: list[dict]) -> dict[str, Tensor]:
        """The mean losses over the pairs' pictures. Each goes alone, so none is padded."""
        pictures = [x for pair in pairs for x in (pair, pair.get("target", {})) if "image" in x]
        losses: dict = defaultdict(float)
        with bf16(self.device, self._in_bf16):
            for picture in pictures:
                with torch.no_grad():
                    labelled = self.start.complete_labels(picture)
                for name, loss in self.learner.losses(labelled).items():
                    losses[name] += loss / len(pictures)
        return dict(losses)
