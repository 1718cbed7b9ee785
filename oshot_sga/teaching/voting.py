"""From several detectors' opinions and votes to one picture's labels."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.structures import BoxMode, Instances, pairwise_iou

from oshot_sga.detectors.detector import USUAL_THRESHOLD
from oshot_sga.detectors.fusion import SAME_OBJECT_IOU, cluster
from oshot_sga.teaching.trust import VERY_STEADY, Opinion

#: The mean score from which an object of several voters is a label. Each is sure from 0.5.
_JOINTLY_SURE = 0.3


def vote(opinions: Sequence[Opinion], votes: np.ndarray, picture: int) -> list[dict]:
    """The annotations of one picture. The first of `opinions` is the student's own.

    Besides Detectron2's fields, each has `is_label`, and `undisputed`: whether it is a label that
    the verdict may count. Where the student has a vote, that takes a label that it saw at least
    faintly before it was taught, or, unless it is very steady, one of which a steadier teacher
    is sure.
    """
    ballots = [_ballot(x, picture, own) for x, own in zip(opinions, votes, strict=True)]
    objects, scores = cluster(ballots, SAME_OBJECT_IOU)
    weights = torch.from_numpy(votes)[:, objects.pred_classes]
    mean = (weights * scores).sum(0) / weights.sum(0)
    proposed = (scores >= USUAL_THRESHOLD).any(0)
    is_label = proposed & (mean >= _JOINTLY_SURE)
    # What a teacher has given another class, the student's say alone does not make a label.
    alone = ~weights[1:].any(0)
    overlap = pairwise_iou(objects.pred_boxes, objects.pred_boxes[is_label & ~alone])
    is_label &= ~(alone & (overlap > SAME_OBJECT_IOU).any(1))
    steadiness = torch.from_numpy(np.array([x.steadiness for x in opinions]))
    sees_better = (steadiness > steadiness[0]) & (steadiness[0] < VERY_STEADY)
    vouched_for = (sees_better[:, objects.pred_classes] & (scores >= USUAL_THRESHOLD)).any(0)
    undisputed = is_label & ((weights[0] == 0) | (scores[0] > 0) | vouched_for)
    return [
        {
            "bbox": objects.pred_boxes.tensor[i].tolist(),
            "bbox_mode": BoxMode.XYXY_ABS,
            "category_id": int(objects.pred_classes[i]),
            "is_label": bool(is_label[i]),
            "undisputed": bool(undisputed[i]),
        }
        for i in proposed.nonzero().flatten().tolist()
    ]


def _ballot(opinion: Opinion, picture: int, votes: np.ndarray) -> Instances:
    """Its boxes of the classes that it votes on, with scores stretched so that 0.5 is sure."""
    found = opinion.found[picture]
    found = found[torch.from_numpy(votes)[found.pred_classes] > 0]
    scores, sure = found.scores, torch.from_numpy(opinion.thresholds).float()[found.pred_classes]
    found.scores = torch.where(scores < sure, scores / sure, 1 + (scores - sure) / (1 - sure)) / 2
    return found
