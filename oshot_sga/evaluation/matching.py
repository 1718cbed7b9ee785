"""Which of a picture's detections are right, by Pascal VOC's rule."""

from typing import NamedTuple

import numpy as np

from oshot_sga.evaluation.boxes import FOREIGN, Detections, Objects, overlaps

IOU_THRESHOLD = 0.5


class Match(NamedTuple):
    """One picture, judged. Detections that count neither way are left out."""

    objects: Objects
    detections: Detections
    hits: np.ndarray  # whether each detection found an object
    iou: np.ndarray  # each detection's best IoU with a counted object of its class

    def at(self, threshold: float) -> "Match":
        """What a service with this score threshold sees, of the classes that can be judged."""
        kept = (self.detections.scores >= threshold) & (self.detections.classes != FOREIGN)
        return Match(self.objects, self.detections.select(kept), self.hits[kept], self.iou[kept])


def match(objects: Objects, detections: Detections) -> Match:
    """Give each detection, best first, the object of its class that it overlaps most.

    It is a hit if that object is still free, and ignored if the object is difficult. As in COCO,
    a detection that is no hit is also ignored when it lies in a crowd region of its class.
    """
    overlap = overlaps(detections.boxes, objects) * (detections.classes[:, None] == objects.classes)
    iou = overlap * ~objects.crowd
    best = iou.max(axis=1, initial=0)
    hits = np.zeros(len(best), bool)
    ignored = (overlap[:, objects.crowd] >= IOU_THRESHOLD).any(axis=1)
    free = objects.counted.copy()
    for i in np.flatnonzero(best >= IOU_THRESHOLD):
        nearest = iou[i] == best[i]  # several, when an object was labelled twice
        if (nearest & free).any():
            hits[i] = True
            free[np.argmax(nearest & free)] = False
        elif (nearest & ~objects.counted).any():
            ignored[i] = True
    kept = hits | ~ignored
    counted_iou = iou[kept][:, objects.counted].max(axis=1, initial=0)
    return Match(objects, detections.select(kept), hits[kept], counted_iou)
