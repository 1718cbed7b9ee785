import json
import re

import pytest

from oshot_sga.evaluation import format_results, write_results
from tests.evaluation.cases import A, dataset_of, evaluate_run, perfect, thing

RUN = {"name": "full_oshot", "seed": 1, "method": "rotation", "device": "cpu"}


@pytest.fixture(scope="module")
def datasets():
    truth = [[thing("cat", A)]] * 8
    return {"toy": evaluate_run(dataset_of(truth), {0: [[]] * 8, 5: perfect(truth)})}


def test_step_counts_stand_side_by_side(datasets, tmp_path):
    results = write_results(tmp_path, datasets=datasets, **RUN)
    assert json.loads((tmp_path / "results.json").read_text()) == results
    text = format_results(results)
    assert re.search(r"0 steps +5 steps", text)
    assert re.search(r"AP50 \(11-point\) +0\.0 +100\.0", text)
    assert re.search(r"Miss +100\.0 +0\.0", text)
    assert "5 steps against 0 steps: helped" in text and "Best" not in text


def test_the_best_checkpoint_appears_only_as_chosen_on_the_test_set(datasets, tmp_path):
    history = [
        {"iteration": at, "AP50": {"toy": {5: ap}}, "AP50_11point": {"toy": {5: ap + 1}}}
        for at, ap in {100: 60.0, 200: 40.0, 300: 30.0}.items()
    ]
    results = write_results(tmp_path, datasets=datasets, history=history, window_start=200, **RUN)
    text = format_results(results)
    assert re.search(r"Last checkpoint +30\.0 / 31\.0", text)
    assert re.search(r"Mean from iteration 200 +35\.0 / 36\.0", text)
    assert re.search(r"Best \(chosen on the test set\) +60\.0 / 61\.0", text)


def test_a_number_that_json_cannot_hold_leaves_the_last_file(datasets, tmp_path):
    results = write_results(tmp_path, datasets=datasets, **RUN)
    with pytest.raises(ValueError, match="JSON"):
        write_results(tmp_path, datasets={"toy": {"AP50": float("nan")}}, **RUN)
    assert json.loads((tmp_path / "results.json").read_text()) == results


def test_settings_are_saved_only_when_there_are_some(tmp_path):
    settings = {"SOLVER.STEPS": (1, 2), "pictures of toy": "0a1b"}
    results = write_results(tmp_path, datasets={}, settings=settings, **RUN)
    assert results["settings"] == {"SOLVER.STEPS": [1, 2], "pictures of toy": "0a1b"}
    assert "settings" not in write_results(tmp_path, datasets={}, **RUN)
