"""Fitting an open-vocabulary teacher's prompts to labelled pictures, for classes it cannot name."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_convert, box_iou, sigmoid_focal_loss
from tqdm import tqdm

from oshot_sga.data import read_record
from oshot_sga.detectors.fusion import SAME_OBJECT_IOU
from oshot_sga.detectors.hub_model import OwlDetector
from oshot_sga.utils.files import digest_of

#: Of a picture's patches, those that may be background: the ones that look most like any object.
_BACKGROUND = 128
_STEPS, _RATE = 300, 0.003


class _Patches(NamedTuple):
    """A class's logit at a patch is `terms @ query + offset`, for a query of unit length."""

    terms: Tensor  # (P, D)
    offsets: Tensor  # (P, 1)
    targets: Tensor  # (P, classes): 1 for the patch that stands for an object
    counted: Tensor  # (P, classes): false for the object's other patches


def fit_queries(teacher: OwlDetector, records: Sequence[dict]) -> Tensor:
    """(classes, D) embeddings that score the labelled objects highly, and nothing else."""
    patches = [_patches(teacher, record) for record in tqdm(records, "Fitting the prompts")]
    terms, offsets, targets, counted = map(torch.cat, zip(*patches, strict=True))
    queries = F.normalize(teacher.queries, dim=1).requires_grad_()
    optimizer = torch.optim.Adam([queries], _RATE)
    for _ in range(_STEPS):
        logits = terms @ F.normalize(queries, dim=1).T + offsets
        optimizer.zero_grad()
        sigmoid_focal_loss(logits, targets)[counted].sum().backward()  # the loss that OWL learnt by
        optimizer.step()
    return queries.detach()


def with_queries(teacher: OwlDetector, queries: Tensor) -> OwlDetector:
    fitted = copy.copy(teacher)
    fitted.queries = queries.to(teacher.queries)
    fitted.digest = digest_of(teacher.digest, queries.tolist())
    return fitted


@torch.no_grad()
def _patches(teacher: OwlDetector, record: dict) -> _Patches:
    picture = read_record(record)
    with teacher.precision():
        features, boxes = (x[0] for x in teacher.embed([teacher.prepare(picture)]))
    head = teacher.network.class_head
    scales = F.elu(head.logit_scale(features)) + 1
    terms = F.normalize(head.dense0(features), dim=1) * scales
    offsets = head.logit_shift(features) * scales

    height, width = picture.shape[:2]
    # OWLv2 pads a picture to a square, and OWL-ViT squeezes it into one.
    is_padded = getattr(teacher.processor, "do_pad", False)
    sides = [max(width, height)] * 4 if is_padded else [width, height] * 2
    corners = box_convert(boxes, "cxcywh", "xyxy") * boxes.new_tensor(sides)
    objects = np.array([x["bbox"] for x in record["annotations"]]).reshape(-1, 4)
    overlaps = box_iou(corners.new_tensor(objects), corners)
    targets = terms.new_zeros(len(terms), len(teacher.queries))
    counted = torch.ones_like(targets, dtype=torch.bool)
    objectness = offsets[:, 0]
    for annotation, overlap in zip(record["annotations"], overlaps, strict=True):
        if (on_it := overlap >= SAME_OBJECT_IOU).any():
            counted[on_it, annotation["category_id"]] = False
            best = torch.where(on_it, objectness + 4 * overlap, -torch.inf).argmax()
            targets[best, annotation["category_id"]] = 1
    kept = (objectness + 1e3 * targets.amax(1)).argsort(descending=True)
    kept = kept[: _BACKGROUND + len(objects)]
    return _Patches(terms[kept], offsets[kept], targets[kept], (counted | (targets > 0))[kept])
