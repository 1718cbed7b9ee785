"""The analyses of SGA's Figure 4 that come from detections and proposals."""

from collections.abc import Sequence

import numpy as np

from oshot_sga.evaluation.boxes import FOREIGN, Objects, overlaps
from oshot_sga.evaluation.matching import IOU_THRESHOLD, Match

TOP_DETECTIONS = 1500
TOP_PROPOSALS = 300
MISLOCALISED_IOU = 0.3
DETECTION_KINDS = ("correct", "mislocalised", "background")


def top_detections(matches: Sequence[Match]) -> dict[str, int]:
    """How many of the most confident detections are of each of `DETECTION_KINDS`."""
    known = np.concatenate([each.detections.classes for each in matches]) != FOREIGN
    scores = np.concatenate([each.detections.scores for each in matches])[known]
    iou = np.concatenate([each.iou for each in matches])[known]
    top = iou[np.argsort(-scores, kind="stable")[:TOP_DETECTIONS]]
    kinds = np.digitize(top, [IOU_THRESHOLD, MISLOCALISED_IOU])
    return dict(zip(DETECTION_KINDS, np.bincount(kinds, minlength=3).tolist(), strict=True))


def proposal_coverage(proposals: np.ndarray, objects: Objects) -> np.ndarray:
    """Each counted object's best IoU with the top proposals, which come best first."""
    return overlaps(proposals[:TOP_PROPOSALS], objects)[:, objects.counted].max(axis=0, initial=0)


def proposal_recall(coverage: Sequence[np.ndarray]) -> dict[str, float]:
    """The percentage of objects that a proposal covers, at each IoU from 0.5 to 0.95."""
    iou = np.concatenate([[], *coverage])
    thresholds = np.arange(50, 100, 5) / 100 if len(iou) else ()
    return {f"{least:.2f}": 100 * float(np.mean(iou >= least)) for least in thresholds}
