"""Any Detectron2 model that finds boxes, called as `DefaultPredictor` would call it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.layers import ModulatedDeformConv
from detectron2.modeling import GeneralizedRCNN, PanopticFPN, ProposalNetwork, SemanticSegmentor
from detectron2.structures import BitMasks, Boxes, Instances, Keypoints
from torch import Tensor, nn

from oshot_sga.detectors.network import Limits, NetworkDetector, Size
from oshot_sga.modeling import CrossDomainRCNN
from oshot_sga.modeling.acceleration import accelerate, is_plain
from oshot_sga.modeling.layers import refusing_divergence
from oshot_sga.utils.errors import UserError

#: What the R-CNNs' predictors and the dense detectors call their limit on detections.
_COUNT_LIMITS = ("test_topk_per_image", "max_detections_per_image")


class Detectron2Detector(NetworkDetector):
    def __init__(
        self,
        cfg: CfgNode,
        network: nn.Module,
        class_names: Sequence[str] = (),
        resize: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """
        Args:
            network: becomes ours, and is made faster in place.
            resize: from a picture to the network's input. By default, as cfg.INPUT says.
        """
        check_servable(network)
        super().__init__(cfg, accelerate(network), class_names)
        self._resize, self.channel_order = resize, cfg.INPUT.FORMAT
        self.tolerates_bf16 = is_plain(network)
        if self.tolerates_bf16 and _in_fp32 not in self.backbone._forward_hooks.values():
            self.backbone.register_forward_pre_hook(_channels_last)
            self.backbone.register_forward_hook(_in_fp32)

    @property
    def least_side(self) -> int:
        return 0 if self._resize else super().least_side  # somebody's own steps may count pixels

    def prepare(self, picture: np.ndarray) -> Tensor:
        order = -1 if self.channel_order == "BGR" else 1
        if self._resize:
            resized = self._resize(picture[:, :, ::order])
        else:  # Pillow is slow to take channels that lie backwards, so they turn once it is small
            stored = -1 if picture.strides[2] < 0 else 1
            resized = self._resize_shortest_edge(picture[:, :, ::stored])[:, :, :: stored * order]
        return torch.from_numpy(resized.transpose(2, 0, 1).copy())

    def _resize_shortest_edge(self, picture: np.ndarray) -> np.ndarray:
        """Detectron2's own augmentation draws from NumPy's global generator, even for one size."""
        size, short = picture.shape[:2], self.cfg.INPUT.MIN_SIZE_TEST
        if not short:
            return picture
        new = T.ResizeShortestEdge.get_output_shape(*size, short, self.cfg.INPUT.MAX_SIZE_TEST)
        return T.ResizeTransform(*size, *(max(side, 1) for side in new)).apply_image(picture)

    def detect(self, image: Tensor, size: Size | None = None) -> Instances:
        with refusing_divergence(self.network):
            output = self._forward([image], size)[0]
        found = output.get("instances") if isinstance(output, dict) else None
        if not (isinstance(found, Instances) and _has_upright_boxes(found)):
            raise UserError(
                f"{type(self.network).__name__} cannot be served: it does not return `instances` "
                "with upright `pred_boxes`, `scores` and `pred_classes`."
            )
        return found

    def _forward(self, images: list[Tensor], size: Size | None = None) -> Any:
        inputs = []
        for image in images:
            height, width = size or image.shape[1:]
            pixels = image if image.is_floating_point() else image.float()
            inputs.append({"image": pixels, "height": height, "width": width})
        return self.network(inputs)

    def losses(self, labelled: dict) -> dict[str, Tensor]:
        # The papers' models would add their other losses.
        if isinstance(self.network, CrossDomainRCNN):
            return self.network.detection_losses([labelled])
        return self.network([labelled])

    def complete_labels(self, labelled: dict) -> dict:
        network, labels = self.network, labelled["instances"].to(self.device)
        inputs = [{"image": labelled["image"]}]
        if isinstance(network, PanopticFPN):
            labelled = labelled | {"sem_seg": network(inputs)[0]["sem_seg"].argmax(0)}
        heads = vars(network.roi_heads) if isinstance(network, GeneralizedRCNN) else {}
        if heads.get("mask_on") or heads.get("keypoint_on"):
            labels.pred_boxes, labels.pred_classes = labels.gt_boxes.clone(), labels.gt_classes
            labels = GeneralizedRCNN.inference(network, inputs, [labels])[0]["instances"]
        if labels.has("pred_masks"):
            labels.gt_masks = BitMasks(labels.pred_masks)
        if labels.has("pred_keypoints"):
            labels.gt_keypoints = Keypoints(F.pad(labels.pred_keypoints[..., :2], (0, 1), value=2))
        return labelled | {"instances": labels}

    @property
    def limits(self) -> Limits:
        if not (filters := self._filters()):
            return Limits()
        last = vars(filters[-1])  # of a cascade's stages, only the last one filters
        count = next((last[name] for name in _COUNT_LIMITS if last.get(name, -1) >= 0), None)
        return Limits(last["test_score_thresh"], count, last.get("test_nms_thresh"))

    def set_limits(self, *, min_score: float | None, max_detections: int | None = None) -> None:
        values = {"test_score_thresh": min_score} | dict.fromkeys(_COUNT_LIMITS, max_detections)
        for own in map(vars, self._filters()):
            own.update((k, value) for k, value in values.items() if k in own and value is not None)

    def _filters(self) -> list[nn.Module]:
        return [layer for layer in self.network.modules() if "test_score_thresh" in vars(layer)]


def check_servable(network: nn.Module) -> None:
    """Refuse a model that cannot go from a picture to boxes with classes."""
    if isinstance(network, ProposalNetwork):
        raise UserError("This is an RPN alone: it proposes regions, and gives them no class.")
    if isinstance(network, SemanticSegmentor):
        raise UserError("This is a model for semantic segmentation, which detects no boxes.")
    if isinstance(network, GeneralizedRCNN) and network.proposal_generator is None:
        raise UserError(
            "This is a Fast R-CNN: it needs precomputed proposals, and cannot detect from a "
            "picture alone."
        )
    layers = (x for x in network.modules() if isinstance(x, ModulatedDeformConv))
    if any(layer.weight.is_cpu for layer in layers):
        raise UserError("Detectron2 runs modulated deformable convolutions on a GPU only.")


def _has_upright_boxes(found: Instances) -> bool:
    fields = found.get_fields()
    return type(fields.get("pred_boxes")) is Boxes and {"scores", "pred_classes"} <= fields.keys()


def _channels_last(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous(memory_format=torch.channels_last)


def _in_fp32(_: nn.Module, __: tuple, features: dict[str, Tensor]) -> dict[str, Tensor]:
    """Detectron2 casts boxes to the features' type, and bf16 is too coarse for them."""
    return {name: x.float() if x.dtype == torch.bfloat16 else x for name, x in features.items()}
