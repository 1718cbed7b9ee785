"""Algorithm 2 of FULL-OSHOT."""

from functools import cached_property

from torch import Tensor

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation, scaled
from oshot_sga.detectors import NetworkDetector
from oshot_sga.modeling import PseudoBoxes, Step
from oshot_sga.modeling.inner_loop import Loss
from oshot_sga.modeling.scopes import trainable


@ADAPTATION_REGISTRY.register()
class Rotation(Adaptation):
    """Learn to tell how the detected objects were turned."""

    trains = ("backbone", "rotation_head")

    @staticmethod
    def obstacle(model: NetworkDetector) -> str | None:
        if getattr(model, "rotation_head", None) is None:
            return "it has no trained rotation head"
        return None if trainable(model.network, "backbone") else "all of its backbone is frozen"

    @cached_property
    def _loss(self) -> Loss:
        image = scaled(self.image, self.cfg.TEST.ADAPT.STEP_SCALE)
        return PseudoBoxes.from_config(self.cfg).rotation_loss(self.model.network, image)

    def loss(self, step: Step) -> Tensor | None:
        return self._loss(step)
