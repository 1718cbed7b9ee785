"""From a record to a model's input in training."""

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from oshot_sga.data import read_record
from oshot_sga.data.views import make_view

#: An object that a crop leaves less of is no longer labelled.
_MIN_VISIBLE = 0.25
_MAX_ZOOM = 4


class ZoomIn(T.Augmentation):
    """Crop around a random object, so that a class seen only from afar is also learnt up close."""

    def __init__(self, share: float) -> None:
        self.share = share

    def get_transform(self, image: np.ndarray, boxes: np.ndarray) -> T.Transform:
        if not len(boxes) or np.random.rand() >= self.share:
            return T.NoOpTransform()
        frame = np.array(image.shape[1::-1])
        start, end = boxes[np.random.randint(len(boxes))].reshape(2, 2)
        side = max(np.prod(end - start) ** 0.5 / np.random.uniform(0.3, 1), frame.min() / _MAX_ZOOM)
        shape = np.exp(np.random.uniform(-0.2, 0.2) * np.array([1, -1]))
        size = (side * shape).clip(1, frame).astype(int)
        # Anywhere that holds the object, or that the object fills.
        corner = start + np.random.rand(2) * (end - size - start)
        return T.CropTransform(*corner.clip(0, frame - size).astype(int).tolist(), *size.tolist())


class _NeverToNothing(T.Augmentation):
    """A resize that leaves a very thin picture one pixel, where Detectron2's rounds to none."""

    def __init__(self, resize: T.ResizeShortestEdge) -> None:
        self.resize = resize

    def get_transform(self, image: np.ndarray) -> T.Transform:
        transform = self.resize.get_transform(image)
        if isinstance(transform, T.ResizeTransform):
            transform.new_h, transform.new_w = max(transform.new_h, 1), max(transform.new_w, 1)
        return transform


class Mapper:
    """Detectron2's `DatasetMapper` for boxes, on pictures as a viewer shows them."""

    def __init__(self, cfg: CfgNode) -> None:
        resize, *flips = detection_utils.build_augmentation(cfg, is_train=True)
        steps = [_NeverToNothing(resize), *flips]
        if cfg.INPUT.CROP.ENABLED:
            steps.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
        if cfg.INPUT.ZOOM_IN:
            steps.insert(0, ZoomIn(cfg.INPUT.ZOOM_IN))
        self.augment = T.AugmentationList(steps)
        self.channel_order = cfg.INPUT.FORMAT
        self.strong_share = cfg.INPUT.STRONG_VIEW

    def __call__(self, record: dict) -> dict:
        mapped = {key: value for key, value in record.items() if key != "annotations"}
        if "annotations" not in record:
            return mapped | self.prepare(read_record(record))
        boxes = np.array([x["bbox"] for x in record["annotations"]], np.float32).reshape(-1, 4)
        classes = torch.tensor([x["category_id"] for x in record["annotations"]], dtype=torch.long)
        mapped |= self.prepare(read_record(record), boxes)
        if torch.rand(()) < self.strong_share:
            mapped["image"] = make_view(mapped["image"], "strong", self.channel_order)
        return mapped | {"instances": labels_in_view(mapped, boxes, classes)}

    def prepare(self, picture: np.ndarray, boxes: np.ndarray | None = None) -> dict:
        """An (H, W, 3) RGB picture as an input, with the `transforms` that led to it."""
        height, width = picture.shape[:2]
        view = T.AugInput(
            picture[:, :, ::-1] if self.channel_order == "BGR" else picture,
            boxes=np.zeros((0, 4)) if boxes is None else boxes,
        )
        transforms = self.augment(view)
        image = torch.from_numpy(view.image.transpose(2, 0, 1).copy())
        return {"image": image, "height": height, "width": width, "transforms": transforms}


def labels_in_view(mapped: dict, boxes: np.ndarray, classes: torch.Tensor) -> Instances:
    """The (N, 4) boxes of the original picture, where they lie in an input that `Mapper` made."""
    size = tuple(mapped["image"].shape[1:])
    moved = Boxes(torch.from_numpy(mapped["transforms"].apply_box(boxes)))
    whole = moved.area()
    moved.clip(size)
    labels = Instances(size, gt_boxes=moved, gt_classes=classes)
    return labels[moved.nonempty(1e-3) & (moved.area() >= _MIN_VISIBLE * whole)]
