"""Hugging Face's detectors, through `transformers`' Auto classes and their own processors."""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torchvision.ops import box_convert

from oshot_sga.checkpoint.hub import hub_folder
from oshot_sga.data.parsing import read_json
from oshot_sga.detectors.detector import USUAL_THRESHOLD
from oshot_sga.detectors.network import Limits, NetworkDetector, Size
from oshot_sga.modeling.layers import FullPrecisionLinear, bf16
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import digest_of, file_digest

logger = logging.getLogger(__name__)

#: The open-vocabulary families, with the threshold that `transformers` gives each by default.
_OWL = {"owlvit": 0.1, "owlv2": 0.1}
_GROUNDING_DINO = {"grounding-dino": 0.25, "mm-grounding-dino": 0.25}
_MEASURED_IN_BF16 = ("detr", "owlvit")
#: DETR's last layers, for which bf16 is too coarse.
_HEADS = ("bbox_predictor", "class_labels_classifier")
#: A ResNet's stem and first stage, in timm's and in transformers' names. DETR leaves them frozen.
_FIRST_STAGES = re.compile(r"backbone\.model\.(conv1|layer1|embedder|encoder\.stages\.0)$")


class HubDetector(NetworkDetector):
    """A detector with a fixed set of classes, such as DETR."""

    network: Any
    max_gradient_norm = 0.1  # as DETR and its kin were trained

    def __init__(
        self, cfg: CfgNode, network: Any, class_names: Sequence[str], processor: Any
    ) -> None:
        super().__init__(cfg, network, class_names)
        self.processor = getattr(processor, "image_processor", processor)
        self.takes_any_size = bool(self.processor.size.get("shortest_edge"))
        self.threshold = _threshold_of(network.config.model_type)
        self._limits = Limits(min_score=self.threshold / 10)
        self._text: dict[str, Tensor] = {}
        self.tolerates_bf16 = network.config.model_type in _MEASURED_IN_BF16
        for name, layer in network.named_modules():
            if name.startswith(_HEADS) and isinstance(layer, nn.Linear):
                layer.__class__ = FullPrecisionLinear
            elif _FIRST_STAGES.search(name):
                layer.requires_grad_(False)

    def prepare(self, picture: np.ndarray) -> Tensor:
        image = torch.from_numpy(picture.transpose(2, 0, 1).copy())
        if not self.takes_any_size:
            return image
        only_resize = {"do_rescale": False, "do_normalize": False, "do_pad": False}
        return self._process([image], **only_resize)["pixel_values"][0]

    def detect(self, image: Tensor, size: Size | None = None) -> Instances:
        height, width = size or image.shape[1:]
        found = self.processor.post_process_object_detection(
            self._forward([image]), threshold=self.limits.min_score, target_sizes=[(height, width)]
        )[0]
        instances = Instances(
            (height, width),
            pred_boxes=Boxes(found["boxes"]),
            scores=found["scores"],
            pred_classes=found["labels"],
        )
        best_first = instances.scores.argsort(descending=True, stable=True)
        return instances[best_first[: self.limits.max_detections]]

    def losses(self, labelled: dict) -> dict[str, Tensor]:
        image, labels = labelled["image"], labelled["instances"].to(self.device)
        corners = labels.gt_boxes.tensor / torch.tensor(image.shape[:0:-1] * 2, device=self.device)
        boxes = box_convert(corners, "xyxy", "cxcywh")
        targets = [{"class_labels": labels.gt_classes, "boxes": boxes}]
        return {"loss": self._forward([image], labels=targets).loss}

    def _forward(self, images: list[Tensor], **arguments: Any) -> Any:
        inputs = self._process(images, **({"do_resize": False} if self.takes_any_size else {}))
        inputs = {name: x.to(self.device) for name, x in {**inputs, **self._text}.items()}
        return self.network(**inputs, **arguments)

    def _process(self, images: list[Tensor], **options: bool) -> Any:
        try:
            return self.processor(
                images=images, input_data_format="channels_first", return_tensors="pt", **options
            )
        except (RuntimeError, ValueError) as error:  # such as a strip that rounds to no pixels
            shape = "x".join(map(str, images[0].shape[:0:-1]))
            raise UserError(f"This model cannot take a picture of {shape}: {error}") from error

    @property
    def limits(self) -> Limits:
        return self._limits

    def set_limits(self, *, min_score: float | None, max_detections: int | None = None) -> None:
        self._limits = Limits(
            self.limits.min_score if min_score is None else min_score,
            self.limits.max_detections if max_detections is None else max_detections,
        )


class OwlDetector(HubDetector):
    """OWL-ViT and OWLv2, which take one prompt for each class.

    Attributes:
        queries: (classes, D), the prompts' embeddings. They are encoded once, not for each picture.
    """

    repeats_boxes = True

    def __init__(
        self, cfg: CfgNode, network: Any, class_names: Sequence[str], processor: Any
    ) -> None:
        super().__init__(cfg, network, class_names, processor)
        prompts = processor.tokenizer(
            [f"a photo of a {_in_words(name)}" for name in class_names],
            padding="max_length",
            truncation=True,
            max_length=network.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        with torch.no_grad():
            encoded = network.base_model.get_text_features(**prompts.to(self.device))
        self.queries = encoded.pooler_output

    @property
    def backbone(self) -> nn.Module:
        return self.network.base_model.vision_model

    def embed(self, images: list[Tensor]) -> tuple[Tensor, Tensor]:
        """For each of P patches, the (N, P, C) features that are scored, and the (N, P, 4) box."""
        pixels = self._process(images)["pixel_values"].to(self.device)
        maps = self.network.image_embedder(pixels)[0].float()
        features = maps.flatten(1, 2)
        with bf16(self.device, False):
            return features, self.network.box_predictor(features, maps)

    def _forward(self, images: list[Tensor], **_: Any) -> Any:
        features, boxes = self.embed(images)
        with bf16(self.device, False):
            logits = self.network.class_predictor(features, self.queries[None])[0]
        return SimpleNamespace(logits=logits, pred_boxes=boxes)


class GroundingDinoDetector(HubDetector):
    """It reads all classes as one caption, and scores each box against each token of that."""

    repeats_boxes = True

    def __init__(
        self, cfg: CfgNode, network: Any, class_names: Sequence[str], processor: Any
    ) -> None:
        super().__init__(cfg, network, class_names, processor)
        phrases = [_in_words(name).lower().replace(".", " ") for name in class_names]
        self._text = processor.tokenizer(". ".join(phrases) + ".", return_tensors="pt")
        tokens = self._text["input_ids"][0].tolist()
        if len(tokens) > network.config.max_text_len:
            raise UserError(
                f"These {len(phrases)} class names make {len(tokens)} tokens, and this model reads "
                f"{network.config.max_text_len}. Name fewer classes."
            )
        full_stop = processor.tokenizer.convert_tokens_to_ids(".")
        stops = [0, *(place for place, token in enumerate(tokens) if token == full_stop)]
        self._spans = [slice(start + 1, end) for start, end in pairwise(stops)]

    def _forward(self, images: list[Tensor], **_: Any) -> Any:
        output = super()._forward(images)
        output.logits = torch.stack([output.logits[..., x].amax(-1) for x in self._spans], -1)
        return output


def load_hub_detector(cfg: CfgNode, given: dict) -> HubDetector:
    """The model in MODEL.WEIGHTS. Its processor sizes pictures, unless the user has `given` sizes.

    An open-vocabulary model is asked for MODEL.CLASS_NAMES.
    """
    import transformers  # slow, and most commands do without it

    weights, names = cfg.MODEL.WEIGHTS, list(cfg.MODEL.CLASS_NAMES)
    folder = hub_folder(weights)
    family = _family(folder)
    kind: type[HubDetector] = HubDetector
    auto: Any = transformers.AutoModelForObjectDetection
    if is_open_vocabulary(weights):
        kind = OwlDetector if family in _OWL else GroundingDinoDetector
        auto = transformers.AutoModelForZeroShotObjectDetection
        if not names:
            raise UserError(f"{weights} finds what it is asked for. List that for --classes.")
    options = {"local_files_only": True, "trust_remote_code": False}
    try:
        network, report = auto.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
        )
        processor = transformers.AutoProcessor.from_pretrained(folder, **options)
    except Exception as error:  # transformers raises nearly every kind
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{weights} cannot be loaded as a detector ({reason}). It needs safetensors weights, "
            "its processor's files, and a family that `transformers` itself has."
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{weights} is no trained detector: it lacks weights such as {missing[0]}.")
    if kind is HubDetector:
        names = _own_names(network.config.id2label, names)
    detector = kind(cfg, network.to(cfg.MODEL.DEVICE), names, processor)
    _set_sizes(detector, given)
    files = sorted(x for x in folder.iterdir() if x.suffix in (".safetensors", ".json", ".txt"))
    detector.digest = digest_of(*map(_file_identity, files))
    detector.provenance = {"MODEL.WEIGHTS": f"{Path(weights).name} {detector.digest[:8]}"}
    logger.info("Loaded %s", weights)
    return detector


def is_open_vocabulary(weights: str) -> bool:
    return _family(hub_folder(weights)) in _OWL | _GROUNDING_DINO


def hub_threshold(weights: str) -> float:
    """A model's working threshold, without loading it."""
    return _threshold_of(_family(hub_folder(weights)))


def _threshold_of(family: str) -> float:
    return (_OWL | _GROUNDING_DINO).get(family, USUAL_THRESHOLD)


def _family(folder: Path) -> str:
    config = read_json(folder / "config.json")
    return str(config.get("model_type")) if isinstance(config, dict) else ""


def _own_names(labels: dict[int, str], given: list[str]) -> list[str]:
    names = [labels.get(number, "N/A") for number in range(max(labels) + 1)]
    if names != [f"LABEL_{number}" for number in range(len(names))]:
        return names
    if given and len(given) != len(names):
        raise UserError(f"The model has {len(names)} classes, but {len(given)} were named.")
    return given


def _set_sizes(detector: HubDetector, given: dict) -> None:
    """Leaves the sizes that apply in cfg.INPUT, where results and resumes look for them."""
    sizes = detector.cfg.INPUT
    edges = {"MIN_SIZE_TEST": "shortest_edge", "MAX_SIZE_TEST": "longest_edge"}
    for key, edge in edges.items():
        if f"INPUT.{key}" not in given:
            fixed = detector.processor.size.get("height") if edge == "shortest_edge" else None
            sizes[key] = detector.processor.size.get(edge) or fixed or sizes[key]
        elif detector.takes_any_size:
            detector.processor.size[edge] = sizes[key]
        else:
            raise UserError(f"This model takes pictures at one size. Leave INPUT.{key} out.")


def _file_identity(file: Path) -> str:
    """The hub's cache names each file by its hash, which saves reading gigabytes again."""
    blob = file.resolve()
    return blob.name if blob.parent.name == "blobs" else file_digest(file)


def _in_words(name: str) -> str:
    return " ".join(name.replace("_", " ").split())
