"""Whom to believe about each class, judged without labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from detectron2.structures import Instances

from oshot_sga.teaching.agreement import (
    ByClass,
    average_precision,
    class_counts,
    hit_counts,
    matched,
    sure,
)

#: A detector that is less steady than this is guessing. Strong ones reach 70 to 95.
_STEADY = 50
#: From here on a detector's word stands by itself, on what it sees and on what it does not.
VERY_STEADY = 80
#: Another detector's vote grows from none to a whole one between these APs against the leader,
#: or between these figures for its own steadiness: it may see what the leader misses.
_AGREEING, _STEADY_ALONE = (35, 55), (65, VERY_STEADY)
#: A teacher that finds a smaller share of the student's sure boxes means something else by a name.
_SAME_MEANING = 0.1
#: Unless the student is less steady than this, so that its boxes say nothing of the meaning.
_ERRATIC = 30
#: Or it has fewer boxes than this, and than that share of the teacher's, so they may be strays.
_MORE_THAN_STRAYS = 20
#: The AP50 on source labels from which a teacher knows a class, and the objects to measure it on.
_KNOWS, _MEASURABLE = 25, 5


@dataclass
class Opinion:
    """What one detector says of the pictures, in the student's class numbers.

    Attributes:
        found: its detections in each picture.
        knows: for each class, whether it has it at all.
        thresholds: for each class, the score from which it is sure.
        steadiness: for each class, from 0 to 100; see `TwoLooks`.
        on_source: its AP50 on labelled pictures, if there are any.
    """

    name: str
    found: list[Instances]
    knows: np.ndarray
    thresholds: np.ndarray
    steadiness: np.ndarray
    on_source: ByClass | None = None

    def sure(self) -> list[Instances]:
        return sure(self.found, self.thresholds)


def weigh(own: Opinion, teachers: Sequence[Opinion]) -> tuple[np.ndarray, list[str]]:
    """Each one's vote on each class, (1 + teachers, classes) from 0 to 1, and the reasons.

    The steadiest detector that has no objection against it leads. Another joins as far as it
    agrees with the leader or is very steady, since fusing with a weak detector makes labels worse.
    """
    opinions, classes = [own, *teachers], len(own.knows)
    objections = [[""] * classes, *(_objections(teacher, own) for teacher in teachers)]
    eligible = np.array(objections) == ""
    steadiness = np.array([each.steadiness for each in opinions])
    leaders = np.where(eligible, steadiness, -1).argmax(0)
    votes = np.zeros(eligible.shape)
    for leader in np.unique(leaders):
        labels, led = opinions[leader].sure(), leaders == leader
        for row, opinion in enumerate(opinions):
            agreement = average_precision(matched(opinion.found, labels), classes)
            agreement = agreement._replace(counts=agreement.counts * opinion.knows)
            votes[row, led] = np.interp(agreement.smoothed(), _AGREEING, (0, 1))[led]
        votes[leader, led] = 1
    votes = eligible * np.maximum(votes, np.interp(steadiness, _STEADY_ALONE, (0, 1)))

    reasons = []
    for number, leader in enumerate(leaders):
        parts = [
            f"{opinion.name} {objection[number] or _standing(opinion, number, vote, row == leader)}"
            for row, (opinion, objection, vote) in enumerate(
                zip(opinions, objections, votes[:, number], strict=True)
            )
        ]
        sentence = "; ".join(parts) if teachers else f"{own.name} is the only teacher"
        reasons.append(f"{sentence[0].upper()}{sentence[1:]}.")
    return votes, reasons


def _standing(opinion: Opinion, number: int, vote: float, leads: bool) -> str:
    role = "leads" if leads else "joins" if vote else "disagrees, and has no vote"
    return f"{role} (steadiness {opinion.steadiness[number]:.0f})"


def _objections(teacher: Opinion, own: Opinion) -> list[str]:
    """For each class, why the teacher must not label it, or nothing."""
    classes, students = len(own.knows), own.sure()
    theirs, ours = class_counts(teacher.sure(), classes), class_counts(students, classes)
    confirmed = hit_counts(matched(students, sure(teacher.found, teacher.thresholds / 2)), classes)
    source = teacher.on_source or ByClass(np.zeros(classes), np.zeros(classes))
    measured = source.counts >= _MEASURABLE
    is_witness = (own.steadiness >= _ERRATIC) | (ours > theirs)
    is_witness &= ours >= np.minimum(_SAME_MEANING * theirs, _MORE_THAN_STRAYS)
    means_other = is_witness & (confirmed < _SAME_MEANING * ours)
    reasons = {
        "does not have this class": ~teacher.knows,
        "fails on this class in the labelled pictures": measured & (source.values < _KNOWS),
        "finds none": theirs == 0,
        "finds other things when it looks again": teacher.steadiness < _STEADY,
        "misses your detector's boxes, and may mean something else": means_other & ~measured,
    }
    return np.select(list(reasons.values()), list(reasons), "").tolist()
