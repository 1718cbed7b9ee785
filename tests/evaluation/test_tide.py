import numpy as np
import pytest

from tests.evaluation.cases import (
    CLASSES,
    FAR,
    A,
    B,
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


def crowded_case(seed):
    """Boxes on a coarse grid: they overlap, repeat, and meet both thresholds exactly."""
    random = np.random.default_rng(seed)

    def some(make, most):
        boxes = 10 * random.integers([0, 0, 1, 1], [3, 2, 6, 3], (random.integers(most), 4))
        return [make(str(random.choice(CLASSES)), box) for box in boxes.tolist()]

    truth = [some(thing, 7) for _ in range(12)]
    entries = [some(lambda *each: found(*each, random.random()), 14) for _ in truth]
    return truth, entries


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("case", [random_case, crowded_case])
def test_errors_match_tidecv_where_it_has_no_trap(case, seed):
    import tidecv

    truth, entries = case(seed)
    objects, detections = tidecv.Data("truth"), tidecv.Data("found")
    for i, (things, own) in enumerate(zip(truth, entries, strict=True)):
        objects.add_image(i, "")
        for each in things:
            objects.add_ground_truth(i, CLASSES.index(each["name"]), each["box"])
        for each in own:
            class_id = CLASSES.index(each["category_name"])
            detections.add_detection(i, class_id, each["score"], each["bbox"])
    oracle = tidecv.TIDERun(objects, detections, 0.5, 0.1, "bbox", 100)
    gains = oracle.fix_main_errors() | oracle.fix_special_errors()
    expected = {error.short_name: gain for error, gain in gains.items()}
    assert scores_of(truth, entries)["TIDE"] == pytest.approx(expected, abs=1e-9)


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


def test_ignored_objects_and_what_lies_on_them_are_no_errors():
    truth = [[thing("cat", A), thing("cat", B, difficult=1), thing("cat", FAR, crowd=1)]]
    entries = [[found("cat", B), found("cat", FAR), found("cat", A, 0.5)]]
    assert set(scores_of(truth, entries)["TIDE"].values()) == {0}
