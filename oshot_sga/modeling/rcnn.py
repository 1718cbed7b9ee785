"""One detector that composes every training method, and the names it is registered under."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import ImageList, Instances
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from oshot_sga.config import has_last_phase
from oshot_sga.data.views import make_view
from oshot_sga.modeling.acceleration import accelerate, to_channels_last
from oshot_sga.modeling.alignment import StageAligner, StagePair, trunk_of
from oshot_sga.modeling.layers import bf16, bf16_is_faster, refusing_divergence
from oshot_sga.modeling.meta import MetaPhase
from oshot_sga.modeling.rotation import RotationHead
from oshot_sga.modeling.scopes import trainable
from oshot_sga.utils.errors import UserError

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class EncodedPair:
    """A pair after the backbone: all that the gate needs, and the step then reuses."""

    features: dict[str, Tensor]
    stages: StagePair


@META_ARCH_REGISTRY.register()
class CrossDomainRCNN(GeneralizedRCNN):
    """`GeneralizedRCNN` with an optional rotation head, aligner, meta phase and target loss.

    Every loss comes out of `forward`. An input is Detectron2's usual dict, and holds its
    unlabelled partner, if any, as another such dict under `target`.
    """

    needs: tuple[str, ...] = ()
    #: Set by a subclass that wants the pictures of DATASETS.TARGET for losses of its own.
    uses_target = False

    @configurable
    def __init__(
        self,
        *,
        rotation_head: RotationHead | None = None,
        aligner: StageAligner | None = None,
        meta_phase: MetaPhase | None = None,
        target_loss_weight: float = 0.0,
        amp: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            target_loss_weight: of the detection losses on target pictures that a teacher labelled.
            amp: train in bf16, if the hardware makes that faster.
            kwargs: those of `GeneralizedRCNN`.
        """
        super().__init__(**kwargs)
        self.rotation_head, self.aligner, self.meta_phase = rotation_head, aligner, meta_phase
        self.target_loss_weight, self.amp = target_loss_weight, amp
        if missing := [part for part in self.needs if getattr(self, part) is None]:
            raise TypeError(f"{type(self).__name__} needs a {' and a '.join(missing)}.")
        if meta_phase and meta_phase.inner_steps and rotation_head is None:
            raise UserError("META.INNER_STEPS needs a rotation head. Use RotationRCNN.")
        self._register_load_state_dict_pre_hook(_start_rotation_stage_as_res5, with_module=True)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        parts = super().from_config(cfg)
        if "rotation_head" in cls.needs:
            parts["rotation_head"] = RotationHead(cfg, parts["backbone"].output_shape())
        if "aligner" in cls.needs:
            parts["aligner"] = StageAligner(cfg, parts["backbone"])
        for part in parts.values():  # they were built just now, so they are ours to change
            if isinstance(part, nn.Module):
                accelerate(to_channels_last(part))
        return parts | {
            "meta_phase": MetaPhase.from_config(cfg) if has_last_phase(cfg) else None,
            "target_loss_weight": cfg.SELF_TRAINING.LOSS_WEIGHT * cfg.SELF_TRAINING.ENABLED,
            "amp": cfg.SOLVER.AMP.ENABLED,
        }

    def training_precision(self) -> torch.autocast:
        return bf16(self.device, self.amp and bf16_is_faster(self.device))

    def preprocess_image(self, batched_inputs: Sequence[dict]) -> ImageList:
        images = super().preprocess_image(batched_inputs)
        images.tensor = images.tensor.contiguous(memory_format=torch.channels_last)
        return images

    def extract(self, batched_inputs: Sequence[dict]) -> dict[str, Tensor]:
        """The backbone's outputs, never in bf16: Detectron2 casts boxes to their type."""
        features = self.backbone(self.preprocess_image(batched_inputs).tensor)
        return {name: x.to(self.pixel_mean.dtype) for name, x in features.items()}

    def detect(self, image: Tensor, max_proposals: int | None = None) -> Instances:
        """The detections in a (C, H, W) image, from its best proposals only, in eval mode."""
        features, sizes = self.extract([{"image": image}]), _sizes_of([{"image": image}])
        with refusing_divergence(self):
            proposals = self.proposal_generator(sizes, features)[0][0][:max_proposals]
            return self.roi_heads(sizes, features, [proposals])[0][0]

    def detection_losses(
        self, batched_inputs: Sequence[dict], features: dict[str, Tensor] | None = None
    ) -> Losses:
        features, sizes = features or self.extract(batched_inputs), _sizes_of(batched_inputs)
        labels = [x["instances"].to(self.device) for x in batched_inputs]
        proposals, proposal_losses = self.proposal_generator(sizes, features, labels)
        losses = self.roi_heads(sizes, features, proposals, labels)[1]
        if self.vis_period > 0 and get_event_storage().iter % self.vis_period == 0:
            self.visualize_training(batched_inputs, proposals)
        return losses | proposal_losses

    def rotation_losses(
        self, image: Tensor, boxes: Tensor, quarters: int, generator: torch.Generator | None = None
    ) -> Tensor:
        """The rotation loss of each of N > 0 boxes of a (C, H, W) image."""
        assert self.rotation_head is not None
        return self.rotation_head.box_losses(
            lambda turned: self.extract([{"image": turned}]), image, boxes, quarters, generator
        )

    def encode_pair(self, pair: dict) -> EncodedPair:
        """One backbone pass for each picture. Apart, so that neither is padded to the other."""
        assert self.aligner is not None
        target = _target_of(pair)
        with self.training_precision():
            with self.aligner.capture(self.backbone, pair["image"].shape[1:]) as source_maps:
                features = self.extract([pair])
            with self.aligner.capture(self.backbone, target["image"].shape[1:]) as target_maps:
                trunk_of(self.backbone)(self.preprocess_image([target]).tensor)
            return EncodedPair(features, self.aligner.compare(source_maps, target_maps))

    def forward(self, batched_inputs: list[dict]) -> Any:
        if not self.training:
            return self.inference(batched_inputs)
        losses: Losses = {}
        features = None
        with self.training_precision():
            if self.aligner is not None:
                pairs = [x.get("encoded") or self.encode_pair(x) for x in batched_inputs]
                losses |= self.aligner([pair.stages for pair in pairs])
                features = [pair.features for pair in pairs]
            if "image" in batched_inputs[0]:
                losses |= self._source_losses(batched_inputs, features)
            if self.target_loss_weight:
                losses |= self._target_losses([_target_of(x) for x in batched_inputs])
        if self.rotation_head is not None and comm.get_world_size() > 1:
            # DDP waits for a gradient at every parameter, also in steps that leave the head out.
            idle = torch.stack([p.sum() for p in trainable(self, "rotation_head").values()]).sum()
            losses["loss_rotation"] = losses.get("loss_rotation", 0) + 0 * idle
        return losses

    def in_meta_phase(self) -> bool:
        return self.meta_phase is not None and get_event_storage().iter >= self.meta_phase.start

    def rotation_head_rests(self, batched_inputs: list[dict]) -> bool:
        """Whether a step leaves the head alone: in Algorithm 1, and without source pictures."""
        meta = self.meta_phase and self.meta_phase.inner_steps and self.in_meta_phase()
        return self.rotation_head is not None and bool(meta or "image" not in batched_inputs[0])

    def _source_losses(self, sources: list[dict], features: list[dict] | None) -> Losses:
        if (phase := self.meta_phase) and self.in_meta_phase():
            views = [self._view(x, name) for x in sources for name in phase.views]
            if phase.inner_steps:  # summed over a picture's views, as in Algorithm 1
                return _total([phase.adapted_losses(self, x) for x in views], 1 / len(sources))
            sources, features = views, None
        if features is None:
            losses = self.detection_losses(sources)
        else:
            pairs = zip(sources, features, strict=True)
            losses = _total([self.detection_losses([x], f) for x, f in pairs], 1 / len(sources))
        if self.rotation_head is not None:
            losses["loss_rotation"] = self.rotation_head.loss_weight * self._boxcrop_loss(sources)
        return losses

    def _boxcrop_loss(self, sources: list[dict]) -> Tensor:
        """The second term of Eq. 1 of FULL-OSHOT: the mean over all ground-truth boxes."""
        losses = [
            self.rotation_losses(
                x["image"],
                x["instances"].gt_boxes.tensor.to(self.device),
                int(torch.randint(4, ())),
            )
            for x in sources
            if len(x["instances"])
        ]
        return torch.cat(losses).mean() if losses else self.pixel_mean.new_zeros(())

    def _target_losses(self, targets: list[dict]) -> Losses:
        if any("instances" not in x for x in targets):
            raise UserError("Self-training got unlabelled pictures. Register a teacher's hook.")
        # A picture without labels more likely defeated the teacher than holds nothing. If all
        # did, one still runs at weight 0, as DDP waits for every gradient.
        labelled = [x for x in targets if len(x["instances"])]
        weight = self.target_loss_weight * len(labelled) / len(targets)
        losses = self.detection_losses([self._view(x, "strong") for x in labelled or targets[:1]])
        return {f"{name}_target": weight * loss for name, loss in losses.items()}

    def _view(self, picture: dict, name: str) -> dict:
        image = picture["image"].to(self.device)
        return picture | {"image": make_view(image, name, self.input_format)}


@META_ARCH_REGISTRY.register()
class RotationRCNN(CrossDomainRCNN):
    """The detector of OSHOT and FULL-OSHOT: it can adapt to a single picture."""

    needs = ("rotation_head",)


@META_ARCH_REGISTRY.register()
class SGARCNN(CrossDomainRCNN):
    """The detector of SGA: it aligns itself to unlabelled pictures while it trains."""

    needs = ("aligner",)


@META_ARCH_REGISTRY.register()
class RotationSGARCNN(CrossDomainRCNN):
    """Aligns while it trains, and still adapts to each picture."""

    needs = ("rotation_head", "aligner")


def _sizes_of(batched_inputs: Sequence[dict]) -> ImageList:
    """What the heads want of the images: only their sizes."""
    sizes = [tuple(x["image"].shape[1:]) for x in batched_inputs]
    return ImageList(torch.empty(len(sizes), 0), sizes)


def _target_of(pair: dict) -> dict:
    if "target" not in pair:
        raise UserError(
            "This model trains on target pictures and got none. Set DATASETS.TARGET, and load "
            "the data with oshot_sga.build_train_loader(cfg)."
        )
    return pair["target"]


def _total(losses: list[Losses], factor: float) -> Losses:
    return {name: factor * torch.stack([x[name] for x in losses]).sum() for name in losses[0]}


def _start_rotation_stage_as_res5(
    model: CrossDomainRCNN, state: dict, prefix: str, *_: Any
) -> None:
    """Weights without a rotation head give its stage their res5, under any checkpointer."""
    res5, stage = f"{prefix}roi_heads.res5.", f"{prefix}rotation_head.stage."
    head = model.rotation_head
    if head is not None and len(head.stage) and not any(name.startswith(stage) for name in state):
        state |= {k.replace(res5, stage): v for k, v in state.items() if k.startswith(res5)}
