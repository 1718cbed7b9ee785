"""Several opinions on one picture as one: those of several views, or of several detectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor

from oshot_sga.data import match_classes
from oshot_sga.detectors.detector import USUAL_THRESHOLD, Detector
from oshot_sga.detectors.network import NetworkDetector
from oshot_sga.utils.errors import UserError

#: Boxes of a class that overlap by more are one object, where no model says otherwise.
SAME_OBJECT_IOU = 0.5


class Clusters(NamedTuple):
    """K objects, each found in one or more of V opinions.

    Attributes:
        objects: their score-weighted mean boxes and their classes. Any other field that all
            opinions have, such as masks, is from the first opinion that found the object.
        scores: (V, K), each opinion's best score for each object, or 0.
    """

    objects: Instances
    scores: Tensor


def cluster(
    opinions: Sequence[Instances], min_iou: float, keep_first: bool = False, average: bool = True
) -> Clusters:
    """Group the overlapping boxes of each class. All `opinions` are in one frame.

    With `keep_first`, each box of the first opinion stays an object of its own. Without `average`,
    an object's box too is that of the first opinion that found it.
    """
    fields = set.intersection(*(set(each.get_fields()) for each in opinions))
    size = opinions[0].image_size
    opinions = [
        Instances(size, **{k: v for k, v in each.get_fields().items() if k in fields})[
            each.pred_boxes.nonempty() & (each.scores > 0)
        ]
        for each in opinions
    ]
    found = Instances.cat(opinions)
    if not len(found):
        return Clusters(found, found.scores.new_zeros(len(opinions), 0))
    counts = [len(each) for each in opinions]
    votes = _votes(found, min_iou, counts[0] if keep_first else 0)
    earliness = torch.arange(len(opinions), 0, -1).repeat_interleave(torch.tensor(counts))
    objects = found[((votes > 0) * (earliness.to(votes)[:, None] + votes / 2)).argmax(0)]
    if average:
        weighted = votes[..., None] * found.pred_boxes.tensor[:, None]
        objects.pred_boxes = Boxes(weighted.sum(0) / votes.sum(0)[:, None])
    best = [own.amax(0) if len(own) else own.sum(0) for own in votes.split(counts)]
    return Clusters(objects, torch.stack(best))


def _votes(found: Instances, min_iou: float, kept: int) -> Tensor:
    """(N, K): each box's score, in the column of its object. The first `kept` lead one each."""
    boxes, scores, classes = found.pred_boxes, found.scores, found.pred_classes
    places = torch.arange(len(found), device=scores.device)
    is_kept = places < kept
    others = batched_nms(boxes.tensor, scores + is_kept, classes, min_iou)
    leaders = torch.cat([places[:kept], others[others >= kept]])
    overlap = pairwise_iou(boxes, boxes[leaders]) * (classes[:, None] == classes[leaders])
    # The surest object that a box overlaps takes it, or a weak repeat would be raised in its place.
    preference = torch.where(overlap > min_iou, 1 + scores[leaders], overlap)
    preference[leaders, places[: len(leaders)]] = torch.inf
    return torch.zeros_like(overlap).scatter_(1, preference.argmax(1, True), scores[:, None])


def best_first(found: Instances, min_score: float, max_detections: int | None) -> Instances:
    order = found.scores.argsort(descending=True, stable=True)
    return found[order[found.scores[order] > min_score][:max_detections]]


class FusedDetector(Detector):
    """Several detectors as one, over all their classes, which are matched by name.

    Each one's scores are first stretched so that its working threshold becomes 0.5. An object's
    score is then the mean over the detectors that know its class.
    """

    def __init__(self, members: Sequence[NetworkDetector]) -> None:
        self._members, self.cfg, self.class_names = list(members), members[0].cfg, []
        synonyms = self.cfg.DATASETS.SYNONYMS
        for member in members:
            if not member.class_names:
                raise UserError(
                    f"{member.cfg.MODEL.WEIGHTS} has no class names to fuse by. Give --classes."
                )
            for name in member.class_names:
                if match_classes([name], self.class_names, synonyms) == [None]:
                    self.class_names.append(name)
        self._numbers = [
            torch.tensor(match_classes(member.class_names, self.class_names, synonyms))
            for member in members
        ]
        self._voters = torch.cat([numbers.unique() for numbers in self._numbers]).bincount()

    @property
    def members(self) -> list[NetworkDetector]:
        return self._members

    def detect_rgb(self, picture: np.ndarray) -> Instances:
        return self.fuse([member.detect_rgb(picture) for member in self.members])

    def fuse(self, found: Sequence[Instances]) -> Instances:
        """From the detections of each member, in their order."""
        opinions = []
        for own, member, numbers in zip(found, self.members, self._numbers, strict=True):
            opinions.append(opinion := own.to("cpu"))
            opinion.pred_classes = numbers[opinion.pred_classes]
            stretch = [0, member.threshold, 1], [0, USUAL_THRESHOLD, 1]
            opinion.scores = torch.from_numpy(np.interp(opinion.scores, *stretch)).float()
        objects, scores = cluster(opinions, SAME_OBJECT_IOU)
        objects.scores = scores.sum(0) / self._voters[objects.pred_classes]
        return best_first(objects, 0, self.cfg.TEST.DETECTIONS_PER_IMAGE)
