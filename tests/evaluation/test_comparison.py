import numpy as np
import pytest

from oshot_sga.evaluation.comparison import ap50_interval, paired_gain
from oshot_sga.evaluation.scoring import Scorer
from tests.evaluation.cases import CLASSES, A, dataset_of, perfect, random_case, thing


def gain_of(truth, *entries):
    scorer = Scorer(dataset_of(truth), CLASSES)
    return paired_gain(*(scorer.match(scorer.detections(each)) for each in entries))[0]


def test_the_interval_is_the_binomial_one_where_ap_is_a_share_of_pictures():
    truth = [[thing("cat", A)]] * 400
    after = perfect(truth[:100]) + [[]] * 300
    gain = gain_of(truth, [[]] * 400, after)
    half_width = 1.96 * 100 * np.sqrt(0.25 * 0.75 / 400)
    assert gain["difference"] == 25
    assert gain["interval"] == pytest.approx([25 - half_width, 25 + half_width], abs=0.6)


def test_ap_itself_has_the_binomial_interval_too():
    truth = [[thing("cat", A)]] * 400
    scorer = Scorer(dataset_of(truth), CLASSES)
    matches = scorer.match(scorer.detections(perfect(truth[:200]) + [[]] * 200))
    assert ap50_interval(matches) == pytest.approx([50 - 4.9, 50 + 4.9], abs=0.6)


def test_the_same_input_gives_the_same_interval():
    truth, entries = random_case(0)
    assert gain_of(truth, entries, perfect(truth)) == gain_of(truth, entries, perfect(truth))


def test_changes_that_cancel_out_cannot_be_told():
    truth = [[thing("cat", A)]] * 20
    first, second = perfect(truth[:10]) + [[]] * 10, [[]] * 9 + perfect(truth[:11])
    assert gain_of(truth, first, second)["verdict"] == "cannot tell"


@pytest.mark.parametrize("pictures", [0, 1, 5])
def test_a_few_pictures_prove_nothing(pictures):
    truth = [[thing("cat", A)]] * pictures + [[]]
    assert gain_of(truth, [[]] * len(truth), perfect(truth))["verdict"] == "cannot tell"
