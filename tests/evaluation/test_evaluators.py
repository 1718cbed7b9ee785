import dataclasses
import json
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
import torch
from detectron2.evaluation import DatasetEvaluators
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from PIL import Image
from pycocotools import mask

from oshot_sga.evaluation import (
    CrossDomainEvaluator,
    RunEvaluator,
    TIDEEvaluator,
    category_ids_for,
    to_entries,
)
from oshot_sga.utils.errors import UserError
from tests.evaluation.cases import (
    CLASSES,
    SIDE,
    A,
    B,
    dataset_of,
    evaluate_run,
    found,
    instances_of,
    outputs_of,
    perfect,
    pycocotools_ap,
    random_case,
    thing,
    write_coco,
)

TRUTH = [[thing("cat", A)], [thing("dog", A), thing("bus", B)], []]


def test_public_evaluators_give_floats_that_detectron2_can_log(tmp_path):
    spec = write_coco(tmp_path, TRUTH)
    evaluator = DatasetEvaluators([CrossDomainEvaluator(spec), TIDEEvaluator(spec)])
    evaluator.reset()
    for i, entries in enumerate(perfect(TRUTH)):
        evaluator.process([{"image_id": i}], [{"instances": instances_of(entries)}])
    results = flatten_results_dict(evaluator.evaluate())
    assert all(type(value) is float for value in results.values())
    assert (results["bbox/AP50"], results["bbox/AP50-dog"], results["TIDE/Miss"]) == (100, 100, 0)


def test_classes_are_matched_by_name_and_the_rest_are_listed():
    names = ["horse", "Hound", " CAT"]
    entries = [[found(" CAT", A)], [found("Hound", A), found("horse", B)], []]
    dataset = dataset_of(TRUTH)
    evaluator = RunEvaluator(dataset, names, synonyms=[("dog", "hound")])
    evaluator.process(dataset.records, outputs_of({0: entries}, names))
    scores = evaluator.evaluate()["steps"]["0"]
    assert scores["per_class"] == {"cat": 100, "dog": 100} and scores["AP50"] == 100
    assert scores["unmatched_classes"] == {"model": ["horse"], "dataset": ["bus"]}


def test_mistakes_are_refused():
    dataset = dataset_of(TRUTH)
    with pytest.raises(UserError, match=r"horse.*cat, dog, bus.*no class in common"):
        CrossDomainEvaluator(dataset, ["horse"])
    with pytest.raises(UserError, match="toy has no labels"):
        CrossDomainEvaluator(dataclasses.replace(dataset, labelled=False))
    with pytest.raises(UserError, match="no picture with the id 7"):
        CrossDomainEvaluator(dataset).process([{"image_id": 7}], [{}])


def test_a_run_scores_each_step_count():
    dataset = dataset_of(TRUTH)
    before = [[found("cat", A)], [found("dog", [10, 10, 40, 29])], []]
    outputs = outputs_of({0: before, 5: perfect(TRUTH)})
    outputs[1]["fell_back"] = True
    evaluator = RunEvaluator(dataset)
    evaluator.process(dataset.records, outputs)
    results = evaluator.evaluate()
    assert (results["pictures"], results["fallbacks"]) == (3, 1)
    steps = {n: (s["AP50"], s["seconds_per_picture"]) for n, s in results["steps"].items()}
    assert steps == {"0": (pytest.approx(200 / 3), 0.25), "5": (100, 1.5)}
    assert results["steps"]["5"]["gain"]["difference"] == pytest.approx(100 / 3)
    recall = results["proposal_recall"]
    assert (recall["0.70"], recall["0.75"]) == pytest.approx((200 / 3, 100 / 3))


def test_proposals_are_optional():
    dataset, outputs = dataset_of(TRUTH), outputs_of({0: perfect(TRUTH)})
    for output in outputs:
        del output["proposals"]
    evaluator = RunEvaluator(dataset)
    evaluator.process(dataset.records, outputs)
    assert evaluator.evaluate()["proposal_recall"] == {}


@pytest.mark.parametrize("entries", [perfect(TRUTH), [[], [], []]])
def test_files_stay_in_the_output_folder_and_matplotlib_stays_as_it_was(entries, tmp_path):
    settings = matplotlib.rcParams.copy()
    results = evaluate_run(dataset_of(TRUTH, name="../a@b"), {0: entries}, output_dir=tmp_path)
    json.dumps(results, allow_nan=False)
    (folder,) = tmp_path.iterdir()
    saved = json.loads((folder / "predictions_0_steps.json").read_text())
    assert len(saved) == sum(map(len, entries))
    Image.open(folder / "tide.png").verify()
    assert dict.items(matplotlib.rcParams) == dict.items(settings)


def test_shards_give_the_result_of_one_worker_even_with_tied_scores(monkeypatch):
    truth, entries = random_case(0)
    tied = [[{**entry, "score": round(entry["score"], 1)} for entry in each] for each in entries]
    dataset, outputs = dataset_of(truth), outputs_of({0: tied})
    alone = evaluate_run(dataset, {0: tied})

    sent = []
    monkeypatch.setattr(comm, "gather", lambda shard: sent.append(shard) or sent)
    for main, part in ((False, slice(None, 9, -1)), (True, slice(12))):  # they overlap
        monkeypatch.setattr(comm, "is_main_process", lambda main=main: main)
        worker = RunEvaluator(dataset)
        worker.process(dataset.records[part], outputs[part])
        assert worker.evaluate() == (alone if main else {})


def test_entries_carry_names_and_masks():
    instances = instances_of([found("dog", A, 0.5)])
    instances.pred_masks = torch.zeros(1, SIDE, SIDE, dtype=torch.bool)
    instances.pred_masks[0, 10:20, 30:35] = True
    entries = to_entries(instances, {"image_id": "a", "file_name": "x/a.jpg"}, CLASSES)
    (entry,) = json.loads(json.dumps(entries))
    assert np.array_equal(mask.decode(entry.pop("segmentation")), instances.pred_masks[0])
    expected = {"image_id": "a", "file_name": "x/a.jpg", "category_id": 1}
    assert entry == expected | found("dog", A, 0.5)


@pytest.mark.parametrize("count", [0, 2])
def test_keypoints_are_written_as_detectron2_writes_them(count):
    instances = instances_of([found("dog", A), found("cat", B)])
    instances.pred_keypoints = torch.arange(2 * 17 * 3.0).view(2, 17, 3)
    instances = instances[:count]
    entries = to_entries(instances, {"image_id": 1, "file_name": "a.jpg"}, CLASSES)
    expected = instances_to_coco_json(instances, 1)  # second, so a change to them would show
    assert [each["keypoints"] for each in entries] == [each["keypoints"] for each in expected]


def test_pycocotools_scores_the_written_file_as_we_do(tmp_path):
    truth, entries = random_case(0, pictures=12)
    spec = write_coco(tmp_path, truth, ids=(3, 1, 7))
    names = ["N/A", "bus", "N/A", "horse", "hound", "Cat"]
    renamed = {"cat": "Cat", "dog": "hound", "bus": "bus"}
    evaluator = CrossDomainEvaluator(spec, names, synonyms=[("dog", "hound")], output_dir=tmp_path)
    for i, own in enumerate(entries):
        own = [each | {"category_name": renamed[each["category_name"]]} for each in own]
        own += [found("horse", A, 1), found("N/A", B, 1)]
        evaluator.process([{"image_id": i}], [{"instances": instances_of(own, names)}])
    scores = evaluator.evaluate()["bbox"]
    expected = pycocotools_ap(tmp_path / "labels.json", *tmp_path.glob("*/predictions.json"))
    assert [scores["AP"], scores["AP50_101point"]] == pytest.approx(expected) and expected[0] > 5
    assert evaluator.scorer.unmatched["model"] == ["N/A", "horse"]


def test_without_category_ids_the_models_indices_are_written():
    assert category_ids_for(["N/A", "bus", "N/A", "cat"], dataset_of(TRUTH)) == [0, 1, 2, 3]


def test_importing_loads_no_heavy_library():
    script = "import sys, oshot_sga.evaluation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"tidecv", "matplotlib.pyplot", "pandas", "jinja2"} & set(loaded)
