"""The test-time wrapper: adapt to a picture, detect, and forget."""

import logging
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, detector_postprocess
from detectron2.structures import Instances
from torch import Tensor, nn

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY, Adaptation, Detect
from oshot_sga.config import step_counts, with_our_keys
from oshot_sga.config_checks import check_adaptation
from oshot_sga.modeling import CrossDomainRCNN, InnerLoop, Step
from oshot_sga.modeling.layers import bf16, bf16_is_faster
from oshot_sga.modeling.scopes import temporarily, unwrapped, with_weights
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.seeding import derive_seed, seeded

logger = logging.getLogger(__name__)

#: What `auto` combines, as far as the model supports it. docs/results.md has the measurements.
AUTO = ("statistics", "views")

# Adapted weights stand in the live model while they are used, so threads take turns.
_ONE_AT_A_TIME = threading.RLock()


def choose_methods(name: str, model: CrossDomainRCNN) -> list[str]:
    """The registered names that a value of TEST.ADAPT.METHOD means for `model`."""
    usable = [known for known, method in ADAPTATION_REGISTRY if not method.obstacle(model)]
    if name == "auto":
        return [known for known in AUTO if known in usable]
    names = [] if name == "none" else list(dict.fromkeys(map(str.strip, name.split("+"))))
    for part in names:
        known = part in ADAPTATION_REGISTRY
        if reason := ADAPTATION_REGISTRY.get(part).obstacle(model) if known else "it is unknown":
            raise UserError(
                f"TEST.ADAPT.METHOD {part} cannot adapt this model: {reason}. What works: auto, "
                f"none, {', '.join(usable)}, or several of the latter joined by +."
            )
    return names


class AdaptiveDetector(nn.Module):
    """A detector that adapts to each image first. It goes wherever a Detectron2 model goes.

    An image's result depends only on the image, the model and cfg.SEED. Besides `instances`,
    for the largest of TEST.ADAPT.STEPS, an output holds:

    - `trajectory`, `seconds`: for each step count, its instances and what they alone cost;
    - `proposals`: those of the unadapted detector, if 0 is among the counts;
    - `fell_back`: whether adaptation diverged, so that unadapted instances stand in;
    - `takes_steps`: whether the method trains. If not, all counts above 0 give the same result.
    """

    def __init__(self, cfg: CfgNode, model: GeneralizedRCNN) -> None:
        super().__init__()
        model = unwrapped(model)
        if not isinstance(model, GeneralizedRCNN):
            raise UserError(f"Only R-CNNs can adapt, not a {type(model).__name__}.")
        self.model = model if isinstance(model, CrossDomainRCNN) else CrossDomainRCNN.sharing(model)
        self.cfg = cfg = with_our_keys(cfg)
        check_adaptation(cfg)
        self.training = model.training
        names = choose_methods(cfg.TEST.ADAPT.METHOD, self.model)
        self.methods = [ADAPTATION_REGISTRY.get(name) for name in names]
        self.inner_loop = InnerLoop.from_config(cfg)
        self.counts = step_counts(cfg) if names else [0]
        #: What TEST.ADAPT.METHOD came to, such as `statistics+views`.
        self.method = "+".join(names) or "none"

    @property
    def in_bf16(self) -> bool:
        precision, device = self.cfg.TEST.ADAPT.PRECISION, self.model.device
        # On one picture a GPU waits for Python, and bf16's casts only add to that.
        faster = device.type == "cpu" and bf16_is_faster(device)
        return faster if precision == "auto" else precision == "bf16"

    def describe(self) -> str:
        precision = "bf16" if self.in_bf16 else "fp32"
        return f"Test-time method: {self.method}, on {self.model.device} in {precision}"

    def forward(self, batched_inputs: Sequence[dict]) -> list[dict]:
        with _ONE_AT_A_TIME, torch.inference_mode(False), torch.no_grad():
            outputs = []
            for inputs in batched_inputs:
                with temporarily(self.model.modules(), training=False, memo={}):
                    outputs.append(self._process(inputs))
            return outputs

    def _process(self, inputs: dict) -> dict:
        pixels = inputs["image"].to("cpu", torch.uint8).contiguous().numpy()
        seed = derive_seed(max(self.cfg.SEED, 0), zlib.crc32(pixels))
        image = inputs["image"].to(self.model.device, copy=True)
        size = inputs.get("height", image.shape[1]), inputs.get("width", image.shape[2])
        wanted = [count for count in self.counts if count]
        found: dict[int, tuple[Instances, float]] = {}
        fell_back = False
        if wanted:
            try:
                with seeded(seed, self.model.device):
                    self._adapt(image, seed, wanted, found)
            except FloatingPointError as error:
                fell_back = True
                name = inputs.get("file_name", "an image")
                logger.warning("Adaptation diverged on %s, which stays unadapted: %s", name, error)

        takes_steps = any(method.trains for method in self.methods)
        output: dict = {"fell_back": fell_back, "takes_steps": takes_steps}
        if missing := [count for count in self.counts if count not in found]:
            start = time.perf_counter()
            with self._precision():
                instances, proposals = self.model.detect(image)
            found |= dict.fromkeys(missing, (instances, time.perf_counter() - start))
            output["proposals"] = _in_frame(proposals, size)
        output["trajectory"] = {count: _in_frame(found[count][0], size) for count in self.counts}
        output["seconds"] = {count: found[count][1] for count in self.counts}
        return output | {"instances": output["trajectory"][self.counts[-1]]}

    def _adapt(self, image: Tensor, seed: int, counts: list[int], found: dict) -> None:
        """Put each count's instances and seconds into `found`, as far as the steps stay finite."""
        model, start = self.model, time.perf_counter()
        methods = [method(self.cfg, model, image) for method in self.methods]
        prepared: dict[str, Tensor] = {}
        with self._precision():
            for method in methods:
                prepared |= with_weights(model, prepared, method.prepare)
        detect: Detect = reduce(
            lambda plain, method: partial(method.detect, plain=plain),
            methods,
            lambda view: model.detect(view)[0],
        )
        for count, weights in enumerate(self._descend(methods, prepared, seed, counts[-1]), 1):
            if count in counts:
                before = time.perf_counter()
                with self._precision():
                    instances = with_weights(model, prepared | weights, detect, image)
                found[count] = instances, time.perf_counter() - start
                start += time.perf_counter() - before  # later counts do not pay for this one

    def _descend(
        self, methods: list[Adaptation], prepared: dict[str, Tensor], seed: int, steps: int
    ) -> Iterator[dict[str, Tensor]]:
        parts = [part for method in methods for part in method.trains]
        if not parts:
            return iter([{}] * steps)
        weights = {name: prepared.get(name, w) for name, w in self.model.trainable(*parts).items()}
        if not weights:
            raise UserError(f"Adaptation has nothing to train: {', '.join(parts)} are all frozen.")
        fixed = {name: tensor for name, tensor in prepared.items() if name not in weights}

        def loss(step: Step) -> Tensor | None:
            with self._precision():
                terms = [with_weights(self.model, fixed, method.loss, step) for method in methods]
            present = [term for term in terms if term is not None]
            total = torch.stack(present).sum() if present else None
            if total is not None and not total.isfinite():
                raise FloatingPointError(f"the loss of step {step.index + 1} is not finite.")
            return total

        return self.inner_loop.descend(self.model, weights, loss, self.inner_loop.plan(steps, seed))

    def _precision(self) -> torch.autocast:
        return bf16(self.model.device, self.in_bf16)


def _in_frame(instances: Instances, size: tuple[int, int]) -> Instances:
    """Scaled to the original picture; on a copy, as Detectron2 scales boxes in place."""
    return detector_postprocess(instances[torch.arange(len(instances))], *size)
