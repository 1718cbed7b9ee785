"""The last phase of FULL-OSHOT: train the detector for what it becomes after adaptation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from oshot_sga.config import last_phase_start
from oshot_sga.modeling.inner_loop import InnerLoop, Step
from oshot_sga.modeling.pseudo_boxes import PseudoBoxes
from oshot_sga.modeling.scopes import temporarily, trainable, with_weights


@dataclass(frozen=True)
class MetaPhase:
    """From iteration `start` on, each picture is seen in `views`, each after `inner_steps`."""

    start: int
    views: Sequence[str] = ("grey", "jitter")
    inner_steps: int = 5
    second_order: bool = True
    inner_loop: InnerLoop = field(default_factory=InnerLoop)
    pseudo_boxes: PseudoBoxes = field(default_factory=PseudoBoxes)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "MetaPhase":
        return cls(
            last_phase_start(cfg),
            tuple(cfg.META.VIEWS),
            cfg.META.INNER_STEPS,
            cfg.META.SECOND_ORDER,
            InnerLoop.from_config(cfg),
            PseudoBoxes.from_config(cfg),
        )

    def adapted_losses(self, model: Any, view: dict) -> dict[str, Tensor]:
        """Lines 3 to 11 of Algorithm 1: a `CrossDomainRCNN`'s losses after adapting to a view."""
        rotation_loss = self.pseudo_boxes.rotation_loss(model, view["image"].to(model.device))

        def as_at_test_time(step: Step) -> Tensor | None:
            with temporarily(model.modules(), training=False), model.training_precision():
                return rotation_loss(step)

        adapted = self.inner_loop.adapt(
            model,
            trainable(model, "backbone", "rotation_head"),
            as_at_test_time,
            self.inner_loop.plan(self.inner_steps, seed=int(torch.randint(2**31, ()))),
            outer=list(trainable(model, "backbone")),
            second_order=self.second_order,
        )
        return with_weights(model, adapted, model.detection_losses, [view])
