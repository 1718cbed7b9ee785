from fractions import Fraction

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oshot_sga.evaluation.precision import rank
from oshot_sga.evaluation.scoring import Scorer
from tests.evaluation.cases import (
    CLASSES,
    FAR,
    A,
    B,
    coco_of,
    dataset_of,
    found,
    perfect,
    random_case,
    scores_of,
    thing,
)

KINDS = ("AP50", "AP50_11point", "AP50_101point", "AP")


def plain_iou(a, b):
    width, height = (min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i]) for i in (0, 1))
    shared = max(width, 0) * max(height, 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def plain_voc(truth, entries, name):
    """All-point and 11-point AP, one detection at a time."""
    total = sum(t["name"] == name and not t["difficult"] for things in truth for t in things)
    own = [(i, e) for i, each in enumerate(entries) for e in each if e["category_name"] == name]
    taken, curve = set(), []
    for i, entry in sorted(own, key=lambda pair: -pair[1]["score"]):
        near = [(plain_iou(entry["bbox"], t["box"]), j) for j, t in enumerate(truth[i])]
        iou, j = max([each for each in near if truth[i][each[1]]["name"] == name], default=(0, 0))
        if iou >= 0.5 and truth[i][j]["difficult"]:
            continue
        if iou >= 0.5:
            taken.add((i, j))
        curve.append((Fraction(len(taken), total), len(taken) / (len(curve) + 1)))

    def mean_precision(recalls):
        return 100 * np.mean([max([p for r, p in curve if r >= x], default=0) for x in recalls])

    return (
        mean_precision([Fraction(k + 1, total) for k in range(total)]),
        mean_precision([Fraction(k, 10) for k in range(11)]),
    )


@pytest.mark.parametrize("seed", range(4))
def test_ap50_matches_a_plain_loop(seed):
    truth, entries = random_case(seed, difficult=0.2)
    scores = scores_of(truth, entries)
    for name in CLASSES:
        ours = scores["per_class"][name], scores["per_class_11point"][name]
        assert ours == pytest.approx(plain_voc(truth, entries, name))
    assert scores["AP50"] == pytest.approx(np.mean(list(scores["per_class"].values())))


def pycocotools_on(truth, entries):
    coco = COCO()
    coco.dataset = coco_of(truth)
    coco.createIndex()
    results = [
        {**entry, "image_id": i, "category_id": CLASSES.index(entry["category_name"])}
        for i, each in enumerate(entries)
        for entry in each
    ]
    oracle = COCOeval(coco, coco.loadRes(results), "bbox")
    oracle.params.recThrs = np.linspace(0, 1, 101)
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    return oracle


def test_ties_and_the_limit_of_100_count_as_in_pycocotools():
    truth, entries = random_case(0)
    entries = [[x | {"score": round(x["score"], 1)} for x in each] for each in entries]
    truth += [[], [], [thing("cat", A)]]
    entries += [[found("cat", FAR, 0.5)] * 120] * 2
    entries += [[found("cat", FAR, 0.3)] * 100 + [found("cat", A, 0.2)]]
    expected = 100 * pycocotools_on(truth, entries).stats[0]
    assert scores_of(truth, entries)["AP"] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_ap_matches_pycocotools(seed):
    truth, entries = random_case(seed, crowd=0.15)
    oracle = pycocotools_on(truth, entries)
    scores = scores_of(truth, entries)
    assert [scores["AP"], scores["AP50_101point"]] == pytest.approx(100 * oracle.stats[:2])

    # On a fine enough grid of recalls, its AP50 is the all-point one.
    oracle.params.recThrs, oracle.params.iouThrs = np.linspace(0, 1, 5001), np.array([0.5])
    oracle.evaluate(), oracle.accumulate()
    fine = 100 * oracle.eval["precision"][0, :, :, 0, -1].mean()
    assert scores["AP50"] == pytest.approx(fine, abs=0.03)


def test_a_picture_that_counts_twice_is_like_two_pictures():
    truth, entries = random_case(0)
    weights = np.random.default_rng(0).integers(3, size=len(truth))
    repeated = np.repeat(range(len(truth)), weights)
    expected = scores_of([truth[i] for i in repeated], [entries[i] for i in repeated])
    scorer = Scorer(dataset_of(truth), CLASSES)
    for i, ranking in rank(scorer.match(scorer.detections(entries))).items():
        assert ranking.all_point(weights[None]) == pytest.approx(expected["per_class"][CLASSES[i]])


def test_perfect_predictions_score_100_even_on_an_object_labelled_twice():
    truth = [[thing("cat", A), thing("cat", A)], [], [thing("dog", B)]]
    scores = scores_of(truth, perfect(truth))
    assert [scores[kind] for kind in KINDS] == pytest.approx([100] * 4)
    assert list(scores["per_class"]) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("truth", "entries"), [([[thing("cat", A)]], [[]]), ([[]], [[found("cat", A)]]), ([[]], [[]])]
)
def test_nothing_found_or_nothing_to_find_scores_0(truth, entries):
    scores = scores_of(truth, entries)
    assert [scores[kind] for kind in KINDS] == [0] * 4


@pytest.mark.parametrize(
    ("kind", "box", "expected"),
    [
        ("difficult", B, 100),
        ("difficult", [100, 10, 10, 10], 50),
        ("crowd", B, 100),
        ("crowd", [100, 10, 10, 10], 100),
        ("crowd", FAR, 50),
    ],
)
def test_a_crowd_excuses_what_is_inside_it_and_a_difficult_object_only_itself(kind, box, expected):
    truth = [[thing("cat", A), thing("cat", B, **{kind: 1})]]
    scores = scores_of(truth, [[found("cat", box, 0.9), found("cat", A, 0.8)]])
    assert [scores[kind] for kind in KINDS] == pytest.approx([expected] * 4)
    assert scores["TIDE"]["FalsePos"] == pytest.approx(100 - expected)


def test_a_second_box_on_an_object_does_not_pass_for_its_neighbour():
    truth = [[thing("cat", A), thing("cat", [15, 10, 40, 40])]]
    assert scores_of(truth, [[found("cat", A), found("cat", A)]])["AP50"] == 50


def test_top_detections_are_split_by_iou_with_their_own_class():
    entries = [found("cat", A), found("cat", [10, 10, 40, 16]), found("dog", A), found("cat", FAR)]
    split = scores_of([[thing("cat", A)]], [entries])["top_detections"]
    assert split == {"correct": 1, "mislocalised": 1, "background": 2}


def test_only_the_most_confident_1500_detections_are_split():
    entries = [found("cat", A, 0.1)] + [found("cat", FAR)] * 1500
    split = scores_of([[thing("cat", A)]], [entries])["top_detections"]
    assert split == {"correct": 0, "mislocalised": 0, "background": 1500}
