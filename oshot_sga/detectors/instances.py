"""Detections moved to another frame, with their masks and keypoints."""

import torch
from detectron2.structures import Boxes, Instances
from torchvision.transforms.v2.functional import resize

from oshot_sga.modeling.rotation import mirror_boxes

BOX_FIELDS = ("pred_boxes", "scores", "pred_classes")


def resized(found: Instances, size: tuple[int, int]) -> Instances:
    """The same detections in a picture of `size` (height, width)."""
    if tuple(found.image_size) == tuple(size):
        return found
    y, x = (new / old for new, old in zip(size, found.image_size, strict=True))
    moved = Instances(size, **found.get_fields())
    for name, boxes in found.get_fields().items():
        if isinstance(boxes, Boxes):
            moved.set(name, Boxes(boxes.tensor * boxes.tensor.new_tensor([x, y, x, y])))
    if found.has("pred_keypoints"):
        moved.pred_keypoints = found.pred_keypoints * found.pred_keypoints.new_tensor([x, y, 1])
    if found.has("pred_masks"):
        moved.pred_masks = found.pred_masks.new_empty((len(found), *size), dtype=torch.bool)
        for new, old in zip(moved.pred_masks, found.pred_masks, strict=True):  # each can be large
            new[:] = resize(old[None].to(torch.uint8) * 255, list(size))[0] > 127
    return moved


def can_mirror(found: Instances) -> bool:
    """Of anything but boxes and masks we do not know the mirror image: left hands turn right."""
    return found.get_fields().keys() <= {*BOX_FIELDS, "pred_masks"}


def mirrored(found: Instances) -> Instances:
    """The boxes and masks in the picture's mirror image."""
    moved = Instances(found.image_size, **found.get_fields())
    moved.pred_boxes = Boxes(mirror_boxes(found.pred_boxes.tensor, found.image_size[1]))
    if found.has("pred_masks"):
        moved.pred_masks = found.pred_masks.flip(2)
    return moved
