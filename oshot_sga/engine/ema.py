"""A moving average of the weights: a better final model, and self-training's teacher."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase
from torch import nn

from oshot_sga.data.training_set import TrainingSet
from oshot_sga.modeling.scopes import unwrapped
from oshot_sga.teaching.teachers import FrozenTeacher, Labeller, MovingTeacher, Teacher
from oshot_sga.utils.errors import UserError


class EMAHook(HookBase):
    """Averages the model's weights and has a teacher label each target picture, for any trainer.

    The average replaces the weights after the last step.
    """

    @configurable
    def __init__(
        self,
        *,
        decay: float = 0.0,
        make_teacher: Callable[[nn.Module], Teacher] | None = None,
        teacher: Teacher | None = None,
    ) -> None:
        """
        Args:
            decay: what the average keeps of itself in a step. At 0 it is the model itself.
            make_teacher: given the average, returns what labels the target pictures.
            teacher: or one that does not depend on the average.
        """
        self._decay, self._make_teacher, self.teacher = decay, make_teacher, teacher
        self._saved: dict = {}
        self._labeller: Labeller | None = None
        self.average: nn.Module | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode, data: TrainingSet | None = None) -> dict:
        span, settings = cfg.SOLVER.AVERAGE_SPAN * cfg.SOLVER.MAX_ITER, cfg.SELF_TRAINING
        arguments = {"decay": max(1 - 1 / span, 0) if span else 0}
        if not settings.ENABLED:
            return arguments
        # Without source labels, a teacher that follows the student can collapse with it.
        if settings.TEACHER or not cfg.DATASETS.TRAIN:
            frozen = FrozenTeacher(cfg, (data or TrainingSet.from_config(cfg)).classes)
            return arguments | {"teacher": frozen}
        if not span:
            raise UserError("Self-training needs SOLVER.AVERAGE_SPAN or SELF_TRAINING.TEACHER.")
        return arguments | {"make_teacher": partial(MovingTeacher, cfg)}

    def before_train(self) -> None:
        self._model = unwrapped(self.trainer.model)
        # The average shares the weights that it could not differ in.
        shared = {
            id(p): p for p in self._model.parameters() if not (p.requires_grad and self._decay)
        }
        self.average = average = copy.deepcopy(self._model, shared).eval()
        if self._saved:
            average.load_state_dict(self._saved)
        if self._make_teacher:
            self.teacher = self._make_teacher(average)
        if self.teacher:
            self._labeller = Labeller(self.teacher, self.trainer.model)

    @torch.no_grad()
    def after_step(self) -> None:
        assert self.average is not None
        for mean, weight in zip(self.average.parameters(), self._model.parameters(), strict=True):
            if mean is not weight:
                mean.lerp_(weight, 1 - self._decay)
        for own, buffer in zip(self.average.buffers(), self._model.buffers(), strict=True):
            own.copy_(buffer)
        if self.trainer.iter + 1 == self.trainer.max_iter:
            self._model.load_state_dict(self.average.state_dict())
            if hasattr(self.trainer, "checkpointer"):  # DefaultTrainer's hook has saved already
                self.trainer.checkpointer.save("model_final", iteration=self.trainer.iter)

    def after_train(self) -> None:
        if self._labeller:
            self._labeller.close()

    def state_dict(self) -> dict:
        return {"average": self._saved if self.average is None else self.average.state_dict()}

    def load_state_dict(self, state: dict) -> None:
        self._saved = state["average"]
