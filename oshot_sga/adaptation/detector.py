"""The test-time wrapper: adapt to a picture, detect, and forget."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from detectron2.config import CfgNode
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Instances
from torch import Tensor, nn

from oshot_sga.adaptation.choice import choose_methods
from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation, Detect, picture_seed
from oshot_sga.config import step_counts, with_our_keys
from oshot_sga.config.checks import check_adaptation
from oshot_sga.detectors import Detectron2Detector, NetworkDetector
from oshot_sga.detectors.instances import resized
from oshot_sga.detectors.network import Size
from oshot_sga.modeling import InnerLoop, Step
from oshot_sga.modeling.layers import folding_once
from oshot_sga.modeling.scopes import (
    sharing_weights,
    temporarily,
    trainable,
    unwrapped,
    with_weights,
)
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)


class AdaptiveDetector(nn.Module):
    """A detector that adapts to each image first. It goes wherever a Detectron2 model goes.

    An image's result depends only on the image, the model and cfg.SEED. Besides `instances`,
    for the largest of TEST.ADAPT.STEPS, an output holds:

    - `trajectory`, `seconds`: for each step count, its instances and what they alone cost;
    - `proposals`: those of the unadapted detector, if it has an RPN and 0 is among the counts;
    - `fell_back`: whether adaptation diverged, so that unadapted instances stand in;
    - `takes_steps`: whether the method trains. If not, all counts above 0 give the same result.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module | NetworkDetector) -> None:
        """`model` shares its weights, and is otherwise left alone: others may go on calling it."""
        super().__init__()
        self.cfg = cfg = with_our_keys(cfg)
        check_adaptation(cfg)
        if isinstance(model, NetworkDetector):
            self.detector = model.twin(cfg)
        else:
            self.detector = Detectron2Detector(cfg, sharing_weights(unwrapped(model)))
        self.model, self.training = self.detector.network, False
        names, self.reason = choose_methods(cfg.TEST.ADAPT.METHOD, self.detector)
        self.methods = [ADAPTATION_REGISTRY.get(name) for name in names]
        self.inner_loop = InnerLoop.from_config(cfg)
        self.counts = step_counts(cfg) if names else [0]
        #: What TEST.ADAPT.METHOD came to, such as `statistics+views`.
        self.method = "+".join(names) or "none"
        # Adapted weights stand in our copy of the layers while in use, so threads take turns.
        self._turn = threading.RLock()

    def __getstate__(self) -> dict:
        return super().__getstate__() | {"_turn": None}  # a lock cannot be copied

    def __setstate__(self, state: dict) -> None:
        super().__setstate__(state | {"_turn": threading.RLock()})

    def describe(self) -> str:
        precision = "bf16" if self.detector.in_bf16 else "fp32"
        where = f"on {self.detector.device} in {precision}"
        return f"Test-time method: {self.method}, {where}{self.reason and f'. {self.reason}'}"

    def forward(self, batched_inputs: Sequence[dict]) -> list[dict]:
        with (
            self._turn,
            torch.inference_mode(False),
            torch.no_grad(),
            temporarily(self.model.modules(), training=False),
            folding_once(self.model),
        ):
            return [self._process(inputs) for inputs in batched_inputs]

    def _process(self, inputs: dict) -> dict:
        image = inputs["image"].to(self.detector.device, copy=True)
        size = inputs.get("height", image.shape[1]), inputs.get("width", image.shape[2])
        found: dict[int, tuple[Instances, float]] = {}
        takes_steps = any(method.trains for method in self.methods)
        output: dict = {"fell_back": False, "takes_steps": takes_steps}
        if wanted := [count for count in self.counts if count]:
            try:
                # From the caller's copy of the pixels, so that none come back from a GPU.
                seed = picture_seed(self.cfg, inputs["image"]) if takes_steps else 0
                self._adapt(image, size, wanted, seed, found)
            except FloatingPointError as error:
                output["fell_back"] = True
                name = inputs.get("file_name", "an image")
                logger.warning("Adaptation diverged on %s, which stays unadapted: %s", name, error)

        if missing := [count for count in self.counts if count not in found]:
            start = time.perf_counter()
            instances, proposals = self._detect_unadapted(image, size)
            found |= dict.fromkeys(missing, (instances, time.perf_counter() - start))
            if proposals:
                output["proposals"] = resized(proposals[0], size)
        output["trajectory"] = {count: found[count][0] for count in self.counts}
        output["seconds"] = {count: found[count][1] for count in self.counts}
        return output | {"instances": output["trajectory"][self.counts[-1]]}

    def _detect_unadapted(self, image: Tensor, size: Size) -> tuple[Instances, list[Instances]]:
        """Also the proposals, if the model has an RPN."""
        proposals: list[Instances] = []
        with self.detector.precision(), ExitStack() as hooks:
            if isinstance(rpn := getattr(self.model, "proposal_generator", None), RPN):
                keep = rpn.register_forward_hook(lambda _, __, y: proposals.append(y[0][0]))
                hooks.enter_context(keep)
            return self.detector.detect(image, size), proposals

    def _adapt(self, image: Tensor, size: Size, counts: list[int], seed: int, found: dict) -> None:
        """Put each count's instances and seconds into `found`, as far as the steps stay finite."""
        start = time.perf_counter()
        methods = [method(self.cfg, self.detector, image) for method in self.methods]
        prepared: dict[str, Tensor] = {}
        with self.detector.precision():
            for method in methods:
                prepared |= with_weights(self.model, prepared, method.prepare)
        wrappers = [x for x in methods if type(x).detect is not Adaptation.detect]
        # Left alone, the model scales its own results, as it does under `DefaultPredictor`.
        detect: Detect = partial(self.detector.detect, size=None if wrappers else size)
        for method in wrappers:
            detect = partial(method.detect, plain=detect)
        plan = self.inner_loop.plan(counts[-1], seed)
        losses: list[Tensor] = []
        for count, weights in enumerate(self._descend(methods, prepared, plan, losses), 1):
            if count in counts:
                # Not in each step, where reading it would make a GPU's host wait.
                if losses and not torch.stack(losses).isfinite().all():
                    raise FloatingPointError(f"the loss is not finite by step {count}.")
                before = time.perf_counter()
                with self.detector.precision():
                    instances = with_weights(self.model, prepared | weights, detect, image)
                found[count] = resized(instances, size), time.perf_counter() - start
                start += time.perf_counter() - before  # later counts do not pay for this one

    def _descend(
        self,
        methods: list[Adaptation],
        prepared: dict[str, Tensor],
        plan: list[Step],
        losses: list[Tensor],
    ) -> Iterator[dict[str, Tensor]]:
        """The trained weights after each step, whose loss is added to `losses`."""
        parts = [part for method in methods for part in method.trains]
        if not parts:
            return iter([{}] * len(plan))
        weights = {name: prepared.get(name, w) for name, w in trainable(self.model, *parts).items()}
        if not weights:
            raise UserError(
                f"Adaptation has nothing to train: {', '.join(parts)} are all frozen or absent."
            )
        fixed = {name: tensor for name, tensor in prepared.items() if name not in weights}

        def loss(step: Step) -> Tensor | None:
            with self.detector.precision():
                terms = [with_weights(self.model, fixed, method.loss, step) for method in methods]
            if not (present := [term for term in terms if term is not None]):
                return None
            total = torch.stack(present).sum()
            losses.append(total.detach())
            return total

        return self.inner_loop.descend(self.model, weights, loss, plan)
