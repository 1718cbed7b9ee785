import json
import shutil

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from oshot_sga import AdaptivePredictor, CrossDomainRCNN
from oshot_sga.checkpoint import last_checkpoint
from tests.processes import finish, start_training
from tests.tiny import TINY, VIT, assert_same_instances, picture, read_checkpoint
from tests.trees import random_scenes, write_text, write_voc

ERRORS = {"Cls", "Loc", "Both", "Dupe", "Bkg", "Miss", "FalsePos", "FalseNeg"}
TINY_VIT = "vit_tiny_patch16_224.augreg_in21k"


@pytest.fixture
def train(cli, data, tmp_path):
    def run(name, *more):
        return cli(
            "train", "--config-file", name, TINY, data, {"OUTPUT_DIR": tmp_path / "run"}, *more
        )

    return run


def results_in(folder):
    results = json.loads((folder / "results.json").read_text())
    return results, next(iter(results["datasets"].values()))["steps"]


def test_the_bare_command_runs_on_the_official_layouts(tmp_path, monkeypatch):
    for year in (2007, 2012):
        write_voc(tmp_path / f"VOC{year}", random_scenes(2, year), "trainval")
    write_voc(tmp_path / "clipart", random_scenes(2), "test")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    settings = {"SOLVER.MAX_ITER": 2, "OUTPUT_DIR": tmp_path / "run"}
    out, err = finish(start_training("configs/full_oshot.yaml", settings))
    assert "0 steps" in out and "5 steps" in out and "iter:" not in out
    assert "Traceback" not in err and "cpu" in err
    results, steps = results_in(tmp_path / "run")
    assert (results["method"], list(steps), set(steps["5"]["TIDE"])) == (
        "rotation",
        ["0", "5"],
        ERRORS,
    )
    assert len(read_checkpoint(last_checkpoint(tmp_path / "run"))["class_names"]) == 20


@pytest.mark.parametrize(
    ("name", "settings"),
    [("oshot", {}), ("ablations/baseline_a", {}), ("robust", VIT)],
)
def test_evaluation_needs_only_the_checkpoint_and_repeats_the_run(
    name, settings, train, cli, data, tmp_path
):
    source = write_voc(tmp_path / "source", random_scenes(4))
    assert train(name, settings, {"DATASETS.TRAIN": source, "TEST.ADAPT.STEPS": [0, 1, 2]})[0] == 0
    shutil.rmtree(tmp_path / "source")
    test = {key: TINY[key] for key in TINY if key.startswith(("TEST.", "MODEL.DEVICE"))}
    test |= {"MODEL.WEIGHTS": tmp_path / "run/model_final.pth", "TEST.ADAPT.STEPS": [0, 1, 2]}
    test |= {"DATASETS.TEST": data["DATASETS.TEST"], "OUTPUT_DIR": tmp_path / "again"}
    assert cli("train", "--config-file", name, "--eval-only", test)[0] == 0
    first, again = (
        max((tmp_path / run).glob("*/predictions_*_steps.json")) for run in ("run", "again")
    )
    assert json.loads(first.read_text()) == json.loads(again.read_text()) != []
    assert (again.parent / "tide.png").exists()


def test_evaluating_into_a_finished_run_keeps_its_results(train, tmp_path):
    train("oshot")
    before = (tmp_path / "run/results.json").read_text()
    assert train("oshot", "--eval-only", "--resume", {"TEST.ADAPT.STEPS": 1})[0] == 0
    assert (tmp_path / "run/results.json").read_text() == before
    assert list(results_in(tmp_path / "run/eval_1")[1]) == ["1"]


def test_periodic_evaluation_reports_the_window_and_sga_logs_its_curves(train, tmp_path):
    settings = {"TEST.EVAL_PERIOD": 2, "SOLVER.MAX_ITER": 6, "TEST.WINDOW_START": 0.6}
    status, out, _ = train("sga", settings, {"SGA.STAGES": ("res4",)})
    results, _ = results_in(tmp_path / "run")
    assert (status, results["window_start"]) == (0, 4)
    assert [each["iteration"] for each in results["history"]] == [2, 4, 6]
    assert "chosen on the test set" in out
    logged = json.loads((tmp_path / "run/metrics.json").read_text().splitlines()[-1])
    assert {
        "sga/hardness",
        "sga/threshold",
        "sga/acceptance_rate",
        "sga/domain_confusion",
    } < logged.keys()


def test_a_run_says_when_it_trains_on_its_test_pictures(train, data, tmp_path):
    _, _, err = train("ablations/baseline_a", {"DATASETS.TARGET": data["DATASETS.TEST"]})
    assert "5 of the 5 test pictures" in err
    assert (tmp_path / "run/log.txt").read_text().count("5 of the 5 test pictures") == 1


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("no_such_method", {}, "full_oshot"),
        ("oshot", {"DATASETS.TEST": "missing@test"}, "missing"),
        ("oshot", {"SOLVER.MAX_ITERS": 3}, "SOLVER.MAX_ITER?"),
        ("oshot", {"MODEL.CLASS_NAMES": ("kite",)}, "no box of kite"),
        ("oshot", {"DATASETS.TRAIN": ()}, "DATASETS.TRAIN"),
        ("oshot", {"MODEL.META_ARCHITECTURE": "RetinaNet"}, "RotationRCNN"),
        ("baseline", {"TEST.ADAPT.METHOD": "rotation"}, "no trained rotation head"),
        ("baseline", {"META.INNER_STEPS": 1}, "RotationRCNN"),
        ("baseline", {"SOLVER.LR_SCHEDULER_NAME": "cosine"}, "cosine"),
        ("baseline", {"MODEL.RESNETS.NORM": "bn"}, "bn"),
        ("sga", {"MODEL.RESNETS.NORM": "SyncBN"}, "FrozenBN"),
        ("sga", {"DATASETS.TARGET": ()}, "DATASETS.TARGET"),
        ("sga", {"SGA.STAGES": ("res7",)}, "res2, res3, res4"),
        ("baseline", {"SELF_TRAINING.TEACHER": "some.pth"}, "SELF_TRAINING.ENABLED"),
        ("robust", VIT | {"MODEL.VIT.NAME": "vit_tiny_patch16_224.typo"}, "MODEL.VIT.NAME"),
        ("robust", VIT | {"MODEL.VIT.NAME": "vit_relpos_small_patch16_224"}, "MODEL.VIT.NAME"),
        ("robust", VIT | {"MODEL.WEIGHTS": "hf://timm/resnet18.tv_in1k"}, "Set both"),
        ("robust", VIT | {"MODEL.WEIGHTS": f"hf://timm/{TINY_VIT}"}, "PIXEL_STD '[127.5, 127.5"),
    ],
)
def test_a_mistake_is_one_message_before_any_training(name, settings, message, train, tmp_path):
    status, out, err = train(name, settings)
    assert (status, out, err.count("oshot-sga: ")) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "run").exists()


def test_a_bad_test_set_or_picture_is_found_before_training(train, tmp_path):
    birds = write_voc(tmp_path / "birds", {"a": [("bird", (1, 1, 30, 30))]})
    assert "no class in common" in train("oshot", {"DATASETS.TEST": birds})[2]
    source = write_voc(tmp_path / "source", random_scenes(9))
    broken = tmp_path / "source/JPEGImages/000007.jpg"
    broken.write_bytes(broken.read_bytes()[:-200])
    status, _, err = train("oshot", {"DATASETS.TRAIN": source})
    assert (status, "000007.jpg" in err, (tmp_path / "run").exists()) == (2, True, False)


def test_a_non_finite_loss_is_named_and_never_saved(train, tmp_path, monkeypatch):
    losses, calls = CrossDomainRCNN.rotation_losses, iter([1, 1, torch.nan])
    monkeypatch.setattr(
        CrossDomainRCNN, "rotation_losses", lambda *args: losses(*args) * next(calls)
    )
    status, _, err = train("oshot", {"SOLVER.CHECKPOINT_PERIOD": 1})
    assert status == 1
    assert "iteration 2: loss_rotation is not finite" in err and "JPEGImages/00000" in err
    assert read_checkpoint(last_checkpoint(tmp_path / "run"))["iteration"] == 1


def test_a_wild_learning_rate_leaves_only_finite_checkpoints(train, tmp_path):
    status, _, err = train("oshot", {"SOLVER.BASE_LR": 1e30, "SOLVER.CHECKPOINT_PERIOD": 1})
    assert (status, "diverged" in err) == (1, True)
    for file in (tmp_path / "run").glob("*.pth"):
        assert all(x.isfinite().all() for x in read_checkpoint(file)["model"].values())


def test_a_checkpoint_loads_into_stock_detectron2(train, tmp_path):
    train("oshot", {"DATASETS.TEST": ()})
    cfg, weights = get_cfg(), str(tmp_path / "run/model_final.pth")
    cfg.merge_from_file(str(tmp_path / "run/stock_config.yaml"))
    stock = build_model(cfg).eval()
    DetectionCheckpointer(stock).load(cfg.MODEL.WEIGHTS)
    ours = AdaptivePredictor.from_checkpoint(weights, ["MODEL.DEVICE", "cpu"]).model.model
    assert type(stock).__name__ == "GeneralizedRCNN"
    assert_same_instances(
        ours([picture()])[0]["instances"], stock([picture()])[0]["instances"], 1e-5
    )


def test_a_missing_import_is_named(train, tmp_path):
    assert train("oshot", "--import", "no_such_module")[0] == 2
    assert "Rename" in train("oshot", "--import", write_text(tmp_path / "json.py", ""))[2]


@pytest.mark.slow
def test_the_demo_adapts_and_real_labels_say_that_it_helped(cli, tmp_path):
    status, out, err = cli("demo", "--output", tmp_path)
    assert status == 0 and "Helped." in out and "synthetic" in out and "total_loss" not in err
    (results,) = (json.loads(x.read_text()) for x in tmp_path.glob("*/adapted/results.json"))
    assert results["basis"] == "labels" and results["comparison"]["gain"]["difference"] > 10
    assert (tmp_path / "before_after.png").stat().st_size > 10_000


def test_model_zoo_weights_do_not_train_on_torchvisions_input(train, save_detector, tmp_path):
    state = read_checkpoint(save_detector("baseline"))["model"]
    torch.save(
        {"model": {k: v for k, v in state.items() if "running" not in k}}, tmp_path / "zoo.pth"
    )
    weights = {"MODEL.WEIGHTS": tmp_path / "zoo.pth"}
    status, _, err = train("baseline", weights)
    assert (status, "sizes/caffe_weights" in err) == (2, True)
    assert train("baseline", "--overlay", "sizes/caffe_weights", weights)[0] == 0


def test_a_method_without_steps_is_not_said_to_take_any(train, cli, tmp_path):
    status, out, _ = train("baseline", {"TEST.ADAPT.METHOD": "views"})
    assert status == 0 and "adapted against unadapted" in out and "steps" not in out
    _, table, _ = cli("report", tmp_path / "run", "--output", tmp_path / "report")
    assert "| adapted" in table and "| unadapted" in table and "steps" not in table


def test_a_papers_config_names_what_a_plain_checkpoint_lacks(train, save_detector):
    plain = {"MODEL.WEIGHTS": save_detector("baseline")}
    status, _, err = train("full_oshot", "--eval-only", plain)
    assert status == 2 and "no trained rotation head. What works" in err
