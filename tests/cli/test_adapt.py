import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import oshot_sga
from oshot_sga.data import load_dataset
from oshot_sga.engine.student_trainer import StudentTrainer, student_config
from oshot_sga.teaching import verdict
from tests.processes import ROOT
from tests.tiny import as_words, assert_same_weights, read_checkpoint
from tests.trees import random_scenes, write_voc
from tests.videos import moving_square, write_video

SHORT = {"SOLVER.MAX_ITER": 4, "TEST.ADAPT.PRECISION": "fp32", "SOLVER.AMP.ENABLED": False}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return write_voc(tmp_path_factory.mktemp("new"), random_scenes(12))


@pytest.fixture
def start(save_detector):
    return save_detector("baseline")


@pytest.fixture
def adapt(cli, start, labelled, tmp_path):
    def run(*words, output="out", weights=start, pictures=labelled):
        folder = tmp_path / output
        words = "--weights", weights, "--output", folder, "--json", pictures, SHORT, *words
        status, out, err = cli("adapt", *words)
        return json.loads(out) if status == 0 else err

    return run


def keeping(monkeypatch, kept):
    ruling = {"verdict": "helped" if kept else "harmed", "kept": kept, "summary": "", "advice": ""}
    monkeypatch.setattr(verdict, "decide", lambda *_: ruling)


def model_in(path):
    return read_checkpoint(path)["model"]


def test_kept_weights_replace_the_old_and_rejected_ones_lie_beside_them(
    adapt, start, labelled, tmp_path, monkeypatch
):
    out, old = tmp_path / "out", model_in(start)
    keeping(monkeypatch, False)
    results = adapt("--teacher", labelled)
    assert results == json.loads((out / "results.json").read_text())
    assert_same_weights(model_in(out / "model_final.pth"), old)
    new = model_in(out / "model_rejected.pth")
    assert {k: x.shape for k, x in new.items()} == {k: x.shape for k, x in old.items()}
    assert any(not torch.equal(new[name], old[name]) for name in old)

    keeping(monkeypatch, True)
    monkeypatch.setattr(StudentTrainer, "run_step", None)  # the same command trains nothing again
    assert adapt("--teacher", labelled)["kept"]
    assert_same_weights(model_in(out / "model_final.pth"), new)
    assert not (out / "model_rejected.pth").exists()
    assert oshot_sga.load_detector(out / "model_final.pth").class_names == ["car", "dog", "person"]


def test_the_labels_are_the_teachers_and_can_come_back_corrected(adapt, labelled, tmp_path):
    def boxes(spec):
        dataset = load_dataset(spec)
        return {
            record["file_name"].rpartition("/")[2]: [
                (x["bbox"], dataset.classes[x["category_id"]]) for x in record["annotations"]
            ]
            for record in dataset.records
        }

    results, file = adapt("--teacher", labelled), tmp_path / "out/labels.json"
    learnt = boxes(results["labels"])
    assert learnt.items() < boxes(labelled).items()
    assert len(learnt) == results["pictures"]["trained"] == 12 - results["pictures"]["held_out"]
    content = json.loads(file.read_text())
    assert content["info"]["description"].startswith("Model-labelled by")

    for annotation in content["annotations"]:
        annotation["bbox"] = [1, 2, 30, 20]
    file.write_text(json.dumps(content))
    assert "will not be replaced" in adapt("--teacher", file)
    again = boxes(adapt("--teacher", file, output="again")["labels"])
    assert {tuple(box) for own in again.values() for box, _ in own} == {(1, 2, 31, 22)}


def test_an_interrupted_run_ends_where_an_unbroken_one_does(adapt, labelled, tmp_path, monkeypatch):
    keeping(monkeypatch, True)
    words = "--teacher", labelled, "--source", write_voc(tmp_path / "old", random_scenes(3, 5))
    adapt(*words, output="whole")
    step = StudentTrainer.run_step

    def stopping(trainer):
        trainer._stop_signal = 15 * (trainer.iter == 2)
        step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(StudentTrainer, "run_step", stopping)
        assert "The same command goes on" in adapt(*words)
    assert not (tmp_path / "out/model_final.pth").exists()
    assert "steps have changed" in adapt(*words, {"SOLVER.MAX_ITER": 5})
    assert "another --output" in adapt(*words[:2])
    adapt(*words)
    assert_same_weights(*(model_in(tmp_path / x / "model_final.pth") for x in ("out", "whole")))


def test_each_picture_is_labelled_once(adapt, hub_model, tmp_path):
    def files():
        return {x: x.stat().st_mtime_ns for x in (tmp_path / "out/progress").rglob("*.npy")}

    first, labelled_first = adapt("--teacher", hub_model("owlvit")), files()
    damaged = next(iter(labelled_first))
    damaged.write_bytes(b"")
    assert adapt("--teacher", hub_model("owlvit")) | {"seconds": 0} == first | {"seconds": 0}
    assert {x for x, _ in files().items() - labelled_first.items()} == {damaged}


def test_a_check_is_never_trained_on_even_as_a_copy(adapt, labelled, tmp_path):
    check = write_voc(tmp_path / "check", dict(list(random_scenes(12).items())[:4]), suffix=".png")
    results = adapt("--teacher", labelled, "--check", check, "--threshold", 0.3)
    trained = {Path(x["file_name"]).stem for x in load_dataset(results["labels"]).records}
    assert trained and not trained & {x["image_id"] for x in load_dataset(check).records}
    assert (results["basis"], results["comparison"]["pictures"]) == ("labels", 4)
    assert results["comparison"]["threshold"] == 0.3
    assert "in --check too" in adapt("--teacher", "self", "--check", labelled, output="other")


def test_a_source_picture_is_neither_held_out_nor_labelled_again(adapt, labelled):
    counts = adapt("--teacher", labelled, "--source", f"{labelled}#5")["pictures"]
    assert counts["source"] == 5 and counts["trained"] + counts["held_out"] <= 7


def test_adapt_and_predict_leave_each_others_labels(adapt, cli, start, labelled, tmp_path):
    def predict(output):
        return cli("predict", "--weights", start, "--labels", "--output", output, labelled)

    adapt("--teacher", labelled)
    assert (predict(tmp_path / "out")[0], predict(tmp_path / "p")[0]) == (2, 0)
    assert "will not be replaced" in adapt("--teacher", "self", output="p")


def test_a_stock_teacher_is_built_like_the_student(adapt, start, tmp_path):
    torch.save(model_in(start), tmp_path / "stock.pth")
    assert "stock.pth" in adapt("--teacher", tmp_path / "stock.pth")["classes"][0]["why"]
    assert "Leave MODEL.WEIGHTS out" in adapt({"MODEL.WEIGHTS": tmp_path / "stock.pth"})


def test_the_users_schedule_is_ignored(adapt, save_detector, labelled, tmp_path, monkeypatch):
    keeping(monkeypatch, True)
    theirs = {"SOLVER.BASE_LR": 5.0, "SOLVER.IMS_PER_BATCH": 16, "INPUT.MIN_SIZE_TRAIN": (9,)}
    adapt("--teacher", labelled, weights=save_detector("baseline", theirs, file="b/model.pth"))
    adapt("--teacher", labelled, output="usual")
    assert_same_weights(*(model_in(tmp_path / x / "model_final.pth") for x in ("out", "usual")))


@pytest.mark.parametrize(
    "name", ["model_final.pth", "model_rejected.pth", "labels.json", "results.json", "index.html"]
)
def test_somebody_elses_file_is_not_replaced(name, adapt, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("[]")
    assert "will not be replaced" in adapt("--teacher", "self")
    assert [x.read_text() for x in (tmp_path / "out").iterdir()] == ["[]"]


def test_its_own_result_is_not_replaced_when_it_is_the_start(adapt, labelled, tmp_path):
    adapt("--teacher", labelled)
    assert "would be written to" in adapt(weights=tmp_path / "out/model_final.pth")


def test_with_nothing_to_learn_the_old_weights_come_out(adapt, start, tmp_path):
    blind = read_checkpoint(start)
    blind["model"]["roi_heads.box_predictor.cls_score.bias"][-1] = 50
    torch.save(blind, start)
    results = adapt("--teacher", "self")
    assert (results["verdict"], results["kept"], results["steps"]) == ("cannot tell", False, 0)
    assert_same_weights(model_in(tmp_path / "out/model_final.pth"), blind["model"])


def test_without_the_default_teacher_the_message_names_both_ways_out(adapt, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    monkeypatch.setattr("oshot_sga.teaching.staff.DEFAULT_TEACHER", "hf://nobody/nothing")
    message = adapt()
    assert "--teacher self" in message and "--teacher FOLDER" in message


@pytest.mark.parametrize(("family", "kept"), [("detr", False), ("detr", True), ("rt_detr", True)])
def test_a_hub_student_comes_out_as_a_folder(
    family, kept, adapt, hub_model, labelled, tmp_path, monkeypatch
):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    keeping(monkeypatch, kept)
    adapt("--teacher", labelled, weights=hub_model(family))
    folders = hub_model(family), tmp_path / "out/model_final"
    old, new = (AutoModelForObjectDetection.from_pretrained(x).state_dict() for x in folders)
    assert all(torch.equal(old[name], new[name]) for name in old) != kept
    assert AutoImageProcessor.from_pretrained(folders[1])
    assert (tmp_path / "out/model_rejected").exists() != kept


def test_an_open_vocabulary_model_is_no_student(hub_model, labelled, tmp_path):
    with pytest.raises(oshot_sga.UserError, match="not a student"):
        oshot_sga.adapt(hub_model("owlvit"), labelled, tmp_path / "out", classes=["car"])


def test_a_video_is_learnt_from_by_its_frames(adapt, save_detector, tmp_path):
    sure = read_checkpoint(weights := save_detector("baseline", file="b/model.pth"))
    sure["model"]["roi_heads.box_predictor.cls_score.bias"][0] = 5
    torch.save(sure, weights)
    video = write_video(tmp_path / "clip.mp4", moving_square(12, step=6))
    results = adapt("--teacher", "self", pictures=video, weights=weights)
    frames = [x["file_name"] for x in load_dataset(results["labels"]).records]
    assert frames and all(x.startswith(str(tmp_path / "out/frames")) for x in frames)
    assert results["steps"] == 4


@pytest.mark.slow
def test_two_workers_share_the_labelling_and_the_training(start, labelled, tmp_path):
    words = "--weights", start, "--teacher", labelled, "--output", tmp_path / "out", labelled
    command = [sys.executable, "-m", "oshot_sga_cli", "adapt", "--json", "--num-gpus", "2", *words]
    done = subprocess.run([*command, *as_words(SHORT)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"] == 4
    saved = read_checkpoint(tmp_path / "out/progress/model_final.pth")["config"]
    assert saved["SOLVER.IMS_PER_BATCH"] == 2


def test_a_deep_student_takes_smaller_steps_and_detr_keeps_its_first_stage(
    save_detector, hub_model
):
    def rate(**resnet):
        settings = {f"MODEL.RESNETS.{key}": value for key, value in resnet.items()}
        detector = oshot_sga.load_detector(save_detector("baseline", settings))
        return student_config(detector, 100, ()).SOLVER.BASE_LR

    assert rate(DEPTH=18, RES2_OUT_CHANNELS=64) == 0.002 > rate(DEPTH=50) > 2 * rate(DEPTH=101)
    backbone = oshot_sga.load_detector(hub_model("detr")).backbone
    first, *_, last = backbone.parameters()
    assert last.requires_grad and not first.requires_grad
