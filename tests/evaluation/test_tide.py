import sys

import pytest

from oshot_sga.evaluation import TIDEEvaluator
from oshot_sga.utils.errors import UserError
from tests.evaluation.cases import (
    CLASSES,
    FAR,
    A,
    B,
    dataset_of,
    found,
    perfect,
    random_case,
    scores_of,
    thing,
)

TRUTH = [[thing("cat", A), thing("cat", B)], [thing("dog", A)]]
LOOSE_A = [10, 10, 40, 12]
CASES = {
    "Cls": [found("dog", A, 0.9)],
    "Loc": [found("cat", LOOSE_A, 0.9)],
    "Both": [found("dog", LOOSE_A, 0.9), found("cat", A, 0.8)],
    "Dupe": [found("cat", A, 0.9), found("cat", A, 0.8)],
    "Bkg": [found("cat", FAR, 0.9), found("cat", A, 0.8)],
    "Miss": [],
}


@pytest.mark.parametrize("error", CASES)
def test_each_error_comes_from_the_case_built_for_it(error):
    scores = scores_of(TRUTH, [[*CASES[error], found("cat", B, 0.5)], [found("dog", A, 0.5)]])
    lost = 100 - scores["AP50_101point"]
    assert lost > 5
    expected = {name: lost if name == error else 0 for name in CASES}
    assert {name: scores["TIDE"][name] for name in CASES} == pytest.approx(expected)


def test_errors_match_tidecv_where_it_has_no_trap(tmp_path, monkeypatch):
    import matplotlib
    import tidecv

    truth, entries = random_case(0)
    objects, detections = tidecv.Data("truth"), tidecv.Data("found")
    for i, (things, own) in enumerate(zip(truth, entries, strict=True)):
        objects.add_image(i, "")
        for each in things:
            objects.add_ground_truth(i, CLASSES.index(each["name"]), each["box"])
        for each in own:
            class_id = CLASSES.index(each["category_name"])
            detections.add_detection(i, class_id, each["score"], each["bbox"])
    monkeypatch.setenv("TIDE_PATH", str(tmp_path))
    with matplotlib.rc_context():
        oracle = tidecv.TIDE()
    oracle.evaluate(objects, detections)
    expected = oracle.get_main_errors()["found"] | oracle.get_special_errors()["found"]
    assert scores_of(truth, entries)["TIDE"] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["bus", "unicorn"])
def test_a_class_without_objects_does_not_dilute_the_mean(name):
    entries = [[found("cat", A)], [found("dog", A)]]
    stray = [entries[0], [*entries[1], found(name, FAR)]]
    assert (
        scores_of(TRUTH, stray, [*CLASSES, "unicorn"])["TIDE"] == scores_of(TRUTH, entries)["TIDE"]
    )


def test_a_name_that_the_data_set_lacks_is_still_a_wrong_class():
    entries = [[found("unicorn", A), found("cat", B)], [found("dog", A)]]
    errors = scores_of(TRUTH, entries, [*CLASSES, "unicorn"])["TIDE"]
    assert errors["Cls"] > 20 and errors["Miss"] == 0


def test_false_positives_on_empty_pictures_count():
    scores = scores_of([[thing("cat", A)], []], [[found("cat", A, 0.5)], [found("cat", A, 0.9)]])
    assert scores["TIDE"]["Bkg"] == pytest.approx(50)


def test_tied_scores_do_not_hide_an_error():
    scores = scores_of([[thing("cat", A), thing("cat", B)]], [[found("cat", A), found("cat", FAR)]])
    assert scores["TIDE"]["Miss"] == pytest.approx(100 - scores["AP50_101point"])


def test_a_perfect_model_loses_nothing_and_a_blind_one_misses_everything():
    assert set(scores_of(TRUTH, perfect(TRUTH))["TIDE"].values()) == {0}
    lost = {name: ap for name, ap in scores_of(TRUTH, [[], []])["TIDE"].items() if ap}
    assert lost == {"Miss": 100, "FalseNeg": 100}


def test_a_tidecv_that_does_not_load_is_reported_before_any_inference(monkeypatch):
    monkeypatch.setitem(sys.modules, "tidecv", None)
    with pytest.raises(UserError, match="opencv-python-headless"):
        TIDEEvaluator(dataset_of(TRUTH))
