import json

import pytest

from oshot_sga.evaluation.before_after import before_and_after
from oshot_sga.evaluation.scoring import Scorer
from tests.evaluation.cases import FAR, A, B, corners, dataset_of, found, perfect, thing

NAMES = ["Cat", "hound", "bus", "kite"]


def compare(truth, before, after, threshold=0.5):
    scorer = Scorer(dataset_of(truth), NAMES, [("dog", "hound")])
    matches = (scorer.match(scorer.detections(each)) for each in (before, after))
    return json.loads(json.dumps(before_and_after(scorer, *matches, threshold), allow_nan=False))


def test_figures_are_those_counted_by_hand():
    truth = [[thing("cat", A), thing("dog", B), thing("dog", FAR, difficult=1)], [thing("cat", A)]]
    before = [[found("Cat", A, 0.5), found("hound", B, 0.4), found("kite", A)], []]
    after = [[found("Cat", A), found("hound", B), found("hound", FAR)], [found("bus", A)]]
    result = compare(truth, before, after)
    assert result["before"] == pytest.approx({"AP50": 75, "precision": 100, "recall": 100 / 3})
    assert result["after"] == pytest.approx({"AP50": 75, "precision": 200 / 3, "recall": 200 / 3})
    cat, dog, bus = result["per_class"].values()
    assert [each["objects"] for each in (cat, dog, bus)] == [2, 1, 0]
    assert dog["model_classes"] == ["hound"]
    assert dog["before"] == {"AP50": 100, "precision": None, "recall": 0}
    assert bus["after"] == {"AP50": 0, "precision": 0, "recall": None}


def test_examples_know_only_the_boxes_at_the_threshold_and_show_harm_too():
    truth = [[thing("cat", A)]] * 3 + [[]]
    faint, sure = found("Cat", A, 0.1), found("Cat", A, 0.3)
    before, after = [[], [faint], [sure], []], [[faint], [sure, faint], [sure], [sure]]
    helped, harmed = compare(truth, before, after, threshold=0.2)["examples"]
    assert helped["file_name"].endswith("1.png") and harmed["file_name"].endswith("3.png")
    assert (helped["difference"], harmed["difference"]) == (1, -1)
    assert helped["reference"] == {"boxes": [corners(A)], "labels": ["cat"]}
    assert helped["before"]["boxes"] == [] and helped["after"]["scores"] == [0.3]
    assert (helped["after"]["hits"], harmed["after"]["hits"]) == ([True], [False])


def test_a_reference_without_objects_tells_nothing():
    result = compare([[]] * 8, [[]] * 8, perfect([[thing("bus", A)]] * 8))
    assert result["gain"]["verdict"] == "cannot tell"
    assert result["before"] == {"AP50": 0, "precision": None, "recall": None}
    assert compare([[]], [[]], [[]])["per_class"] == {}
