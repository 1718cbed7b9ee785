import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from pycocotools import mask

from oshot_sga import ADAPTATION_REGISTRY, AdaptivePredictor
from oshot_sga.config.stock import stock_config
from oshot_sga.data import read_picture
from tests.oracles import stock_twin
from tests.tiny import CLASSES, FPN, MASKS, assert_same_instances, tiny_config, tiny_model
from tests.trees import random_scenes, voc_xml, write_folder, write_picture, write_text, write_voc


@pytest.fixture
def predict(cli, save_detector, tmp_path):
    ours = save_detector()

    def run(*words, weights=ours, output="out"):
        result = cli("predict", "--weights", weights, "--output", tmp_path / output, *words)
        file = tmp_path / output / "predictions.json"
        return *result, json.loads(file.read_text()) if file.exists() else None

    return run


def test_predictions_for_a_data_set_score_as_the_evaluator_does(predict, cli, tmp_path):
    dataset = write_voc(tmp_path / "voc", random_scenes(5))
    status, _, err, entries = predict(dataset)
    assert (status, "Test-time method: views" in err) == (0, True)
    assert {entry["image_id"] for entry in entries} == set(random_scenes(5))
    assert min(entry["score"] for entry in entries) > 0.05
    for entry in entries[::3]:  # labels that an untrained detector sometimes hits
        x, y, width, height = entry["bbox"]
        scene = [(entry["category_name"], (x, y, x + width, y + height))]
        write_text(tmp_path / f"voc/Annotations/{entry['image_id']}.xml", voc_xml(scene))
    scored = json.loads(cli("score", dataset, tmp_path / "out/predictions.json", "--json")[1])
    settings = {"MODEL.WEIGHTS": tmp_path / "start/model.pth", "DATASETS.TEST": dataset}
    cli("train", "--eval-only", settings, {"OUTPUT_DIR": tmp_path / "eval"})
    results = json.loads((tmp_path / "eval/results.json").read_text())
    assert scored["AP50"] == results["datasets"][dataset]["steps"]["5"]["AP50"] > 0


def test_pictures_of_the_same_name_stay_apart_and_drawings_are_not_inputs(predict, tmp_path):
    folders = [
        write_folder(tmp_path / name, random_scenes(2, seed)) for seed, name in enumerate("ab")
    ]
    *_, entries = predict(*folders, f"{folders[0]}/000001.jpg", "--draw")
    assert len({entry["image_id"] for entry in entries}) == 4
    drawn = sorted(
        str(p.relative_to(tmp_path / "out/drawn")) for p in tmp_path.glob("out/drawn/*/*")
    )
    assert drawn == ["a/000001.jpg", "a/000002.jpg", "b/000001.jpg", "b/000002.jpg"]
    assert len({entry["file_name"] for entry in predict(tmp_path)[3]}) == 4
    assert "No box was drawn" in predict(*folders, "--draw", "--draw-from", 1)[2]
    assert "No box was drawn" not in predict(*folders, "--draw", "--draw-from", 0)[2]


def test_a_broken_picture_is_reported_and_skipped(predict, tmp_path):
    folder = write_folder(tmp_path / "in", random_scenes(2))
    write_text(tmp_path / "in/000001a.jpg", "not a picture")
    status, out, err, entries = predict(folder)
    assert (status, "000001a.jpg" in err, "1 skipped" in out) == (1, True, True)
    assert len({entry["file_name"] for entry in entries}) == 2


def test_an_interrupted_run_keeps_its_work_and_goes_on(predict, tmp_path, monkeypatch):
    folder, seen = write_folder(tmp_path / "in", random_scenes(4)), []
    expected, detect = predict(folder, output="whole")[3], AdaptivePredictor.detect_prepared

    def stop_at_the_second(*args):
        seen.append(args[2])
        if len(seen) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return detect(*args)

    monkeypatch.setattr(AdaptivePredictor, "detect_prepared", stop_at_the_second)
    status, _, _, entries = predict(folder)
    assert (status, entries) == (143, None)
    with (tmp_path / "out/predictions.unfinished.jsonl").open("a") as journal:
        journal.write('{"file_name": "cut off by a ki')
    assert predict(folder, {"TEST.ADAPT.METHOD": "none"})[0] == 2
    assert predict(folder)[3] == expected
    assert len(seen) == 4
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["predictions.json"]


@pytest.mark.parametrize("variant", [{}, FPN, MASKS, FPN | MASKS])
def test_a_stock_checkpoint_needs_no_retraining(variant, predict, tmp_path):
    ours = tiny_config("baseline", variant, {"INPUT.FORMAT": "BGR"})
    cfg, weights = stock_config(ours), tmp_path / "stock.pth"
    torch.save({"model": stock_twin(ours, tiny_model(ours)).state_dict()}, weights)
    cfg.MODEL.WEIGHTS = str(weights)
    file = write_picture(tmp_path / "a.png", random_scenes(1)["000001"])
    flags = ["--config-file", write_text(tmp_path / "its.yaml", cfg.dump())]
    assert "--classes" in predict(file, *flags, weights=weights)[2]
    flags += ["--classes", write_text(tmp_path / "names.txt", "\r\n".join(CLASSES))]

    bgr = read_picture(file)[:, :, ::-1]
    expected = DefaultPredictor(cfg)(bgr)["instances"]
    plain = {"TEST.ADAPT.METHOD": "none", "TEST.ADAPT.PRECISION": "fp32", "MODEL.DEVICE": "cpu"}
    entries = predict(file, *flags, plain, weights=weights)[3]
    assert [entry["score"] for entry in entries] == pytest.approx(
        expected.scores.tolist(), abs=1e-5
    )
    assert [entry["category_name"] for entry in entries] == [
        CLASSES[i] for i in expected.pred_classes
    ]
    if cfg.MODEL.MASK_ON:
        assert np.array_equal(mask.decode(entries[0]["segmentation"]), expected.pred_masks[0])

    status, _, _, adapted = predict(file, *flags, weights=weights)
    assert (status, "segmentation" in adapted[0]) == (0, cfg.MODEL.MASK_ON)
    status, _, err, _ = predict(file, *flags, {"TEST.ADAPT.METHOD": "rotation"}, weights=weights)
    assert (status, "What works" in err) == (2, True)
    assert "config file" in predict(file, weights=weights)[2]
    predictor = AdaptivePredictor(cfg)
    assert_same_instances(predictor(bgr)["instances"], predictor(file)["instances"])


@pytest.mark.parametrize(
    "words", [["TEST.ADAPT.METHOD"], ["TEST.ADAPT.MTHD", "none"], ["missing.jpg"]]
)
def test_a_mistake_writes_nothing(words, predict, tmp_path):
    assert predict(write_picture(tmp_path / "a.png"), *words)[0] == 2
    assert not (tmp_path / "out").exists()


def test_the_documented_method_runs_with_import(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(ADAPTATION_REGISTRY, "_obj_map", dict(ADAPTATION_REGISTRY))
    page = (Path(__file__).parents[2] / "docs/adding-a-method.md").read_text()
    module = write_text(tmp_path / "my_method.py", re.search(r"```python\n(.*?)```", page, re.S)[1])
    file = write_picture(tmp_path / "a.png", random_scenes(1)["000001"])
    status, _, err, entries = predict(
        file, "--import", module, {"TEST.ADAPT.METHOD": "flip_consistency"}
    )
    assert (status, "method: flip_consistency" in err) == (0, True)
    assert entries != predict(file, {"TEST.ADAPT.METHOD": "none"})[3]


@pytest.mark.parametrize("size", [(3000, 1), (1, 3000), (1, 1)])
def test_a_picture_of_any_shape_is_predicted(size, predict, tmp_path):
    every_method = {"TEST.ADAPT.METHOD": "+".join(dict(ADAPTATION_REGISTRY))}
    assert predict(write_picture(tmp_path / "a.png", size=size), "--draw", every_method)[0] == 0


def test_score_says_when_a_file_covers_few_of_the_pictures(predict, cli, tmp_path):
    dataset = write_voc(tmp_path / "voc", random_scenes(5))
    predict(tmp_path / "voc/JPEGImages/000001.jpg")
    assert "on 4 of the 5 pictures" in cli("score", dataset, tmp_path / "out/predictions.json")[2]
