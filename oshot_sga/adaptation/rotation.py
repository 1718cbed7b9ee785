"""Algorithm 2 of FULL-OSHOT."""

from functools import cached_property

from torch import Tensor

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation
from oshot_sga.modeling import CrossDomainRCNN, PseudoBoxes, Step
from oshot_sga.modeling.inner_loop import Loss


@ADAPTATION_REGISTRY.register()
class Rotation(Adaptation):
    """Learn to tell how the detected objects were turned."""

    trains = ("backbone", "rotation_head")

    @staticmethod
    def obstacle(model: CrossDomainRCNN) -> str | None:
        if model.rotation_head is None:
            return "it has no trained rotation head"
        return None if model.trainable("backbone") else "all of its backbone is frozen"

    @cached_property
    def _loss(self) -> Loss:
        return PseudoBoxes.from_config(self.cfg).rotation_loss(self.model, self.image)

    def loss(self, step: Step) -> Tensor | None:
        return self._loss(step)
