"""The panel on detectors that are simulated around known objects."""

import numpy as np
import pytest

from oshot_sga.teaching import verdict
from oshot_sga.teaching.agreement import ByClass
from oshot_sga.teaching.lesson import classes_to_judge_by
from oshot_sga.teaching.panel import Ruling
from oshot_sga.teaching.second_look import TwoLooks, back_in_picture, second_view
from oshot_sga.teaching.trust import Opinion, weigh
from oshot_sga.teaching.voting import vote
from tests.tiny import detections

PICTURES, SIZE = 40, (400, 400)
PLACES = [(60 + 80 * x, 60 + 80 * y) for x in range(4) for y in range(4)]
OBJECTS, ELSEWHERE = PLACES[:3], PLACES[3:]


def look(seed, *, recall=1.0, guesses=0, scores=(0.7, 1.0), guessing=(0.5, 0.7), at=OBJECTS):
    """Each picture has objects of class 0 at `at`. Guesses fall anywhere else, anew each time."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(PICTURES):
        seen = [(*place, rng.uniform(*scores)) for place in at if rng.random() < recall]
        seen += [(*x, rng.uniform(*guessing)) for x in rng.permutation(ELSEWHERE)[:guesses]]
        found.append(detections(*((x, y, x + 50, y + 50, s, 0) for x, y, s in seen), size=SIZE))
    return found


def opinion(name, seed, working=0.5, **how):
    first = look(seed, **how)
    looks = TwoLooks(first, look(seed + 100, **how), 2)
    thresholds = looks.thresholds(working)
    return Opinion(
        name, first, np.ones(2, bool), thresholds, looks.steadiness(thresholds).smoothed()
    )


STRONG, WEAK = {"recall": 0.95}, {"recall": 0.3, "guesses": 2, "scores": (0.5, 0.7)}


def test_the_second_look_maps_back_onto_the_object():
    picture = np.zeros((80, 120, 3), np.uint8)
    picture[30:50, 40:100] = 255
    rows, columns = second_view(picture)[..., 0].nonzero()
    box = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    assert back_in_picture(box, 80, 120).tolist() == [[40, 30, 100, 50]]


@pytest.mark.parametrize(
    ("working", "guessing", "scores"),
    [(0.5, (0.5, 0.88), (0.92, 1)), (0.1, (0.1, 0.18), (0.3, 0.6))],
)
def test_the_threshold_falls_between_guesses_and_objects(working, guessing, scores):
    found = opinion("", 0, working, guesses=3, guessing=guessing, scores=scores)
    assert guessing[1] <= found.thresholds[0] <= scores[0]
    assert found.thresholds[1] == found.thresholds[0]  # a class that was not seen follows the rest


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("own", "teacher", "votes"),
    [(WEAK, STRONG, [0, 1]), (STRONG, WEAK, [1, 0]), (STRONG, STRONG, [1, 1])],
)
def test_only_a_strong_detector_gets_a_vote(own, teacher, votes, seed):
    found, _ = weigh(opinion("own", seed, **own), [opinion("teacher", seed + 10, **teacher)])
    assert found.T.tolist() == [votes, [1, 0]]


@pytest.mark.parametrize(
    ("teacher", "reason"),
    [
        ({"recall": 0}, "finds none"),
        ({"at": ELSEWHERE[:2]}, "mean something else"),
        ({"recall": 0, "guesses": 1}, "when it looks again"),
    ],
)
def test_a_class_that_the_teacher_does_not_know_falls_to_the_student(teacher, reason):
    votes, reasons = weigh(opinion("own", 0, recall=0.6), [opinion("teacher", 1, **teacher)])
    assert votes[:, 0].tolist() == [1, 0] and reason in reasons[0]


def test_source_labels_overrule_a_teacher_that_looks_steady():
    teacher = opinion("teacher", 1, **STRONG)
    teacher.on_source = ByClass(np.array([3.0, 0]), np.array([50, 0]))
    assert weigh(opinion("own", 0, **WEAK), [teacher])[0][:, 0].tolist() == [1, 0]


def test_copying_a_teachers_mistakes_earns_no_agreement():
    """It steadily boxes a thing that is not there, and misses one that the student finds."""
    own = opinion("own", 0)
    teacher = opinion("teacher", 1, at=[*OBJECTS[:2], ELSEWHERE[0]])
    votes, _ = weigh(own, [teacher])
    assert votes[:, 0].tolist() == [1, 1]
    for picture in range(PICTURES):
        counted = [x["bbox"][:2] for x in vote([own, teacher], votes, picture) if x["undisputed"]]
        assert sorted(map(tuple, np.round(counted))) == OBJECTS


@pytest.mark.parametrize(
    ("steadiness", "believed"), [((72, 90), True), ((78, 72), False), ((85, 99), False)]
)
def test_what_the_student_missed_counts_only_if_it_is_unsteady(steadiness, believed):
    both = opinion("own", 0, at=OBJECTS[:2]), opinion("teacher", 1)
    for each, figure in zip(both, steadiness, strict=True):
        each.steadiness[:] = figure
    votes, _ = weigh(both[0], both[1:])
    assert votes[:, 0].all()
    labels = [x for i in range(PICTURES) for x in vote(both, votes, i) if x["is_label"]]
    missed = {x["undisputed"] for x in labels if tuple(np.round(x["bbox"][:2])) == OBJECTS[2]}
    assert missed == {believed}


@pytest.mark.parametrize(("steadiness", "judges"), [(52, False), (79, True)])
def test_a_barely_steady_teacher_labels_but_does_not_judge(steadiness, judges):
    own, teacher = opinion("own", 0, **WEAK), opinion("teacher", 1)
    teacher.steadiness[:] = steadiness
    votes, reasons = weigh(own, [teacher])
    assert votes[:, 0].tolist() == [0, 1]
    assert classes_to_judge_by(Ruling([], [own, teacher], votes, reasons))[0] == judges


def test_a_few_stray_boxes_of_the_student_do_not_rule_a_teacher_out():
    own = opinion("own", 0, recall=0)
    own.steadiness[:] = 60  # as a rare class borrows it from the others
    own.found[:3] = look(0, at=ELSEWHERE[:1])[:3]
    votes, _ = weigh(own, [opinion("teacher", 1)])
    assert votes[:, 0].tolist() == [0, 1]


def test_a_box_that_the_teacher_gives_another_class_is_not_the_students_to_label():
    own, teacher = opinion("own", 0), opinion("teacher", 1, at=OBJECTS[:2])
    for found in own.found:
        found.pred_classes += 1
    labels = [x for x in vote([own, teacher], np.array([[0.0, 1], [1, 0]]), 0) if x["is_label"]]
    classes = {tuple(np.round(x["bbox"][:2])): x["category_id"] for x in labels}
    assert (len(labels), classes) == (3, dict(zip(OBJECTS, (0, 0, 1), strict=True)))


@pytest.mark.parametrize(
    ("gain", "check", "has_teacher", "expected"),
    [
        ((9, "helped"), None, True, ("helped", True)),
        ((2, "cannot tell"), None, True, ("cannot tell", False)),
        ((-9, "harmed"), None, True, ("harmed", False)),
        ((-9, "harmed"), None, False, ("cannot tell", False)),
        ((2, "cannot tell"), "val", True, ("cannot tell", True)),
        ((-2, "cannot tell"), "val", True, ("cannot tell", False)),
        ((-9, "harmed"), "val", False, ("harmed", False)),
    ],
)
def test_new_weights_are_kept_only_on_evidence(gain, check, has_teacher, expected):
    figures = {"difference": gain[0], "verdict": gain[1], "interval": [-1, 1], "pictures": 30}
    comparison = {"gain": figures, "pictures": 30, "before": {"AP50": 1}, "after": {"AP50": 2}}
    ruling = verdict.decide(comparison, check, has_teacher)
    assert (ruling["verdict"], ruling["kept"]) == expected
    assert ("Agreement" in ruling["summary"]) == (check is None)
