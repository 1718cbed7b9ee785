"""A command replaces only what it made itself, and only with a finished result."""

import json
import os
import shutil
import signal

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oshot_sga import AdaptivePredictor, Trainer, UserError
from oshot_sga.config.stock import stock_config
from oshot_sga.data import load_dataset
from oshot_sga.utils.files import locked
from tests.tiny import CLASSES, TINY, read_checkpoint, tiny_config
from tests.trees import random_scenes, write_folder, write_picture, write_text, write_voc


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def predict(cli, save_detector, tmp_path):
    weights = save_detector()
    return lambda *words, output="out": cli(
        "predict", "--weights", weights, "--output", tmp_path / output, *words
    )


@pytest.fixture
def train(cli, data, tmp_path):
    own = {"OUTPUT_DIR": tmp_path / "run", "SOLVER.MAX_ITER": 2}
    return lambda name, *more: cli("train", "--config-file", name, TINY, data, own, *more)


@pytest.fixture
def interrupted(predict, monkeypatch):
    """Runs `predict` until two pictures are done. Gives the list of all that it ever detects in."""

    def run(*words):
        seen, detect = [], AdaptivePredictor.detect_prepared

        def stop_at_the_second(*args):
            seen.append(args[2].rpartition("/")[2])
            if len(seen) == 2:
                os.kill(os.getpid(), signal.SIGINT)
            return detect(*args)

        monkeypatch.setattr(AdaptivePredictor, "detect_prepared", stop_at_the_second)
        assert predict(*words)[0] == 130
        return seen

    return run


def test_the_users_pictures_in_drawn_are_inputs_and_are_never_replaced(predict, tmp_path):
    photos = write_folder(tmp_path / "art/photos", random_scenes(2))
    write_folder(tmp_path / "art/drawn", random_scenes(2, seed=1))
    before = contents(tmp_path / "art")
    status, _, err = predict(photos, "--draw", output="art")
    assert (status, "drawn/000001.jpg" in err, contents(tmp_path / "art")) == (2, True, before)
    for words in ([], ["--draw"], ["--draw"]):
        assert "4 pictures" in predict(tmp_path / "art", *words, output="art")[1]
    assert "4 pictures" in predict(tmp_path / "art", output="elsewhere")[1]
    assert before.items() < contents(tmp_path / "art").items()


def test_somebody_elses_predictions_stay(predict, tmp_path):
    theirs = write_text(tmp_path / "out/predictions.json", '[{"image_id": 1, "score": 0.5}]')
    before = contents(tmp_path / "out")
    status, _, err = predict(write_picture(tmp_path / "a.png"))
    assert (status, str(theirs) in err, contents(tmp_path / "out")) == (2, True, before)


def test_finished_predictions_outlast_an_interruption_and_unreadable_input(
    predict, interrupted, tmp_path
):
    folder = write_folder(tmp_path / "in", random_scenes(4))
    predict(folder)
    finished = contents(tmp_path / "out")
    status, _, err = predict(write_text(tmp_path / "bad/a.jpg", "text").parent)
    assert (status, "No picture could be read" in err) == (1, True)
    assert contents(tmp_path / "out") == finished
    interrupted(folder, {"TEST.ADAPT.METHOD": "none"})
    assert finished.items() < contents(tmp_path / "out").items()


def test_going_on_redoes_what_was_replaced_deleted_or_damaged(predict, interrupted, tmp_path):
    folder = write_folder(tmp_path / "in", random_scenes(4))
    seen = interrupted(folder, "--draw")
    assert "other weights or settings" in predict(folder, "--draw", "--draw-from", 0.2)[2]
    first = tmp_path / "in/000001.jpg"
    times = first.stat()
    shutil.copy(tmp_path / "in/000004.jpg", first)
    os.utime(first, ns=(times.st_atime_ns, times.st_mtime_ns))
    journal = tmp_path / "out/predictions.unfinished.jsonl"
    header, one, two = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(header + one + b"\xff{\n[]\n" + two.replace(b'"score": 0.', b'"score": 1.'))
    assert predict(folder, "--draw")[0] == 0
    assert seen[2:] == ["000001.jpg", "000002.jpg", "000003.jpg", "000004.jpg"]
    predict(folder, "--draw", output="whole")
    whole, resumed = (
        list(dict(sorted(contents(tmp_path / x).items())).values()) for x in ("whole", "out")
    )
    assert resumed == whole
    write_text(journal, "not a journal\n")
    assert "is damaged" in predict(folder)[2]


def test_labels_are_a_data_set_and_corrections_to_them_stay(predict, tmp_path):
    folder = write_folder(tmp_path / "in", random_scenes(3))
    for _ in range(2):
        assert predict(folder, "--labels", "--threshold", 0.3)[0] == 0
    entries = json.loads((tmp_path / "out/predictions.json").read_text())
    sure = [(x["file_name"], x["category_name"]) for x in entries if x["score"] >= 0.3]
    dataset = load_dataset(f"{tmp_path / 'out/labels.json'}@{folder}")
    boxes = [(x, box) for x in dataset.records for box in x["annotations"]]
    assert [(x["file_name"], dataset.classes[box["category_id"]]) for x, box in boxes] == sure
    assert 0 < len(sure) < len(entries)
    labels = json.loads((tmp_path / "out/labels.json").read_text())
    assert labels["info"]["description"].startswith("Model-labelled by model.pth")
    labels["annotations"].pop()
    write_text(tmp_path / "out/labels.json", json.dumps(labels))
    assert predict(folder, "--labels")[0] == 2
    assert json.loads((tmp_path / "out/labels.json").read_text()) == labels


def test_pycocotools_scores_the_predictions_as_they_are(predict, tmp_path):
    write_picture(tmp_path / "a.jpg", random_scenes(1)["000001"])
    categories = [{"id": 90 - n, "name": name} for n, name in enumerate(CLASSES)]
    truth = {"info": {}, "images": [{"id": 7, "file_name": "a.jpg"}], "categories": categories}
    predict(write_text(tmp_path / "gt.json", json.dumps(truth)))
    best = json.loads((tmp_path / "out/predictions.json").read_text())[0]
    box = {"id": 1, "image_id": 7, "bbox": best["bbox"], "area": 9, "iscrowd": 0}
    truth["annotations"] = [box | {"category_id": 90 - CLASSES.index(best["category_name"])}]
    coco = COCO(write_text(tmp_path / "gt.json", json.dumps(truth)))
    run = COCOeval(coco, coco.loadRes(str(tmp_path / "out/predictions.json")), "bbox")
    run.evaluate(), run.accumulate(), run.summarize()
    assert run.stats[1] == pytest.approx(1)


def test_a_second_command_in_a_folder_is_refused(
    predict, train, cli, data, save_detector, tmp_path
):
    evaluation = "--eval-only", {"MODEL.WEIGHTS": save_detector()}
    with locked(tmp_path / "run"):
        for status, _, err in (
            predict(*data["DATASETS.TARGET"], output="run"),
            train("oshot"),
            train("oshot", *evaluation),
            cli("report", tmp_path, "--output", tmp_path / "run"),
        ):
            assert (status, "Another oshot-sga command" in err) == (2, True)
    trainer = Trainer(tiny_config("oshot", data, {"OUTPUT_DIR": tmp_path / "run"}))
    statuses = []
    trainer.optimizer.register_step_post_hook(
        lambda *_: statuses.append(train("oshot", "--resume")[0])
    )
    trainer.train()
    assert statuses == [2] * 4
    assert train("oshot", *evaluation)[0] == 0


def test_a_detectron2_users_folder_keeps_its_config_and_every_result(
    cli, data, save_detector, tmp_path
):
    run = tmp_path / "output"
    config = write_text(run / "config.yaml", f"# mine\n{stock_config(tiny_config()).dump()}")
    mine, settings = contents(run), {"OUTPUT_DIR": run, "DATALOADER.NUM_WORKERS": 0}
    for seed in (0, 1):
        state = read_checkpoint(save_detector("baseline"))["model"]
        state["roi_heads.box_predictor.cls_score.bias"][0] += seed
        torch.save(state, tmp_path / "stock.pth")
        words = "--eval-only", "--config-file", config, {"MODEL.WEIGHTS": tmp_path / "stock.pth"}
        assert cli("train", *words, data, settings)[0] == 0
        assert mine.items() < contents(run).items()
        mine = contents(run)
    table = cli("report", run, "--output", tmp_path / "report")[1]
    assert "stock.pth" in table and "±" not in table.partition("\n")[2]
    short = {"SOLVER.MAX_ITER": 1, "SOLVER.IMS_PER_BATCH": 1}
    assert "not this run's" in cli("train", "--config-file", config, data, settings, short)[2]
    (run / "results.json").unlink()
    assert cli("train", "--config-file", config, data, settings, short)[0] == 0
    assert config.read_text().startswith("# mine")


def test_evaluating_an_unfinished_run_leaves_room_for_its_results(train, tmp_path):
    train("oshot", {"SOLVER.CHECKPOINT_PERIOD": 1, "DATASETS.TEST": ()})
    write_text(tmp_path / "run/last_checkpoint", "model_0000000.pth")
    assert train("oshot", "--eval-only", "--resume")[0] == train("oshot", "--resume")[0] == 0
    assert len(list(tmp_path.glob("run/**/results.json"))) == 2


def test_only_seeds_share_a_row_even_in_a_second_stage(train, cli, tmp_path):
    def second_stage(seed, name, *more):
        own = {"MODEL.WEIGHTS": tmp_path / f"first-{seed}/model_final.pth", "SEED": seed}
        own["OUTPUT_DIR"] = tmp_path / f"second/{name}-{seed}"
        assert train("self_training", own, *more)[0] == 0
        return own

    for seed in (0, 1):
        train("baseline", {"SEED": seed, "OUTPUT_DIR": tmp_path / f"first-{seed}"})
        own = second_stage(seed, "with")
    second_stage(1, "without", {"DATASETS.TRAIN": ()})
    del own["MODEL.WEIGHTS"]
    assert train("self_training", "--eval-only", "--resume", own)[0] == 0
    assert cli("report", tmp_path / "second", "--output", tmp_path / "report")[0] == 0
    lines = (tmp_path / "report/tables.csv").read_text().splitlines()
    assert sorted(line[-1] for line in lines if "AP (COCO)" in line) == ["1", "2"]


def test_a_resume_notices_other_pictures_another_teacher_and_its_settings(
    train, save_detector, tmp_path
):
    source = {"DATASETS.TRAIN": write_voc(tmp_path / "source", random_scenes(3))}
    own = source | {"MODEL.WEIGHTS": save_detector("baseline"), "DATASETS.TEST": ()}
    longer = "--resume", {"SOLVER.MAX_ITER": 3}
    assert train("self_training", own)[0] == 0
    assert (
        "VIEW_SCALES" in train("self_training", own, *longer, {"TEST.ADAPT.VIEW_SCALES": (1.0,)})[2]
    )

    teacher = save_detector("baseline", file="teacher/model.pth")
    taught = own | {"SELF_TRAINING.TEACHER": teacher, "OUTPUT_DIR": tmp_path / "taught"}
    assert train("self_training", taught)[0] == 0
    save_detector("oshot", file="teacher/model.pth")
    assert "teacher's weights have changed" in train("self_training", taught, *longer)[2]

    write_picture(tmp_path / "source/JPEGImages/000002.jpg", random_scenes(1, seed=9)["000001"])
    assert "files of DATASETS.TRAIN have changed" in train("self_training", own, *longer)[2]


def test_the_demo_leaves_a_picture_of_the_same_name(cli, tmp_path):
    write_picture(tmp_path / "before_after.png")
    before = contents(tmp_path)
    assert (cli("demo", "--output", tmp_path)[0], contents(tmp_path)) == (2, before)


def test_a_folder_that_is_locked_in_vain_is_gone_again(tmp_path):
    with pytest.raises(UserError), locked(tmp_path / "a/b"):
        raise UserError
    assert not list(tmp_path.iterdir())
