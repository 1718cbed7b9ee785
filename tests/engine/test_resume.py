"""A run that is stopped and resumed ends with the weights of one that never was."""

import resource
import signal

import pytest

from oshot_sga import Trainer, UserError
from oshot_sga.checkpoint import last_checkpoint
from oshot_sga.utils.errors import ReportedError
from tests.processes import finish, start_training
from tests.tiny import assert_same_weights, read_checkpoint, tiny_config
from tests.trees import random_scenes, write_voc

slow = pytest.mark.slow
RUN = {
    "DATASETS.TEST": (),
    "DATALOADER.NUM_WORKERS": 2,
    "META.START": 0.5,
    "SGA.EPOCH": 0.3,
    "SGA.STAGES": ("res4",),
    "SELF_TRAINING.THRESHOLD": 0.1,
    "SOLVER.CHECKPOINT_PERIOD": 2,
    "SOLVER.MAX_ITER": 10,
}
SOURCE_FREE = {"DATASETS.TRAIN": ()}
EVERYTHING = {"MODEL.META_ARCHITECTURE": "RotationSGARCNN", "SGA.SAMPLING": True}


def final_weights(folder):
    return read_checkpoint(folder / "model_final.pth")["model"]


@pytest.mark.parametrize(
    ("name", "settings", "stop", "workers"),
    [
        pytest.param("full_oshot", {}, "SIGKILL,4", 1, id="pretraining", marks=slow),
        pytest.param("full_oshot", {}, "SIGKILL,8", 1, id="meta", marks=slow),
        pytest.param("full_oshot", {}, "SIGINT,7", 1, id="meta-ctrl-c", marks=slow),
        pytest.param("sga", {}, "SIGKILL,3", 1, id="pre-epoch", marks=slow),
        pytest.param("sga", {}, "SIGTERM,3", 1, id="end-of-pre-epoch", marks=slow),
        pytest.param("sga", {}, "SIGKILL,9", 1, id="gated"),
        pytest.param("self_training", {}, "SIGTERM,5", 1, id="self-training"),
        pytest.param("self_training", SOURCE_FREE, "SIGKILL,6", 1, id="source-free", marks=slow),
        pytest.param("self_training", EVERYTHING, "SIGTERM,8", 2, id="two-workers", marks=slow),
    ],
)
def test_stop_and_resume(name, settings, stop, workers, data, save_detector, tmp_path):
    start = {"MODEL.WEIGHTS": save_detector(), "SOLVER.IMS_PER_BATCH": workers}

    def run(folder, flags=(), stop=""):
        output = {"OUTPUT_DIR": tmp_path / folder}
        flags = ["--num-gpus", str(workers), *flags]
        return start_training(name, data, RUN, start, settings, output, flags=flags, stop=stop)

    number = signal.Signals[stop.split(",")[0]]
    _, err = finish(run("broken", stop=stop), -number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in err
    saved = read_checkpoint(last_checkpoint(tmp_path / "broken"))["steps_taken"]
    if number != signal.SIGKILL:
        assert saved == int(stop.split(",")[1])
    assert 0 < saved < 10
    (leftover := tmp_path / "broken/.model_0000001.pth.123.partial").touch()
    finish(run("broken", ["--resume"]))
    assert not leftover.exists()
    finish(run("whole"))
    assert_same_weights(final_weights(tmp_path / "broken"), final_weights(tmp_path / "whole"))


@pytest.fixture
def train(data, tmp_path):
    def run(name, *settings, folder="run", resume=False):
        own = {"DATALOADER.NUM_WORKERS": 0, "OUTPUT_DIR": tmp_path / folder}
        trainer = Trainer(tiny_config(name, data, RUN, own, *settings))
        trainer.resume_or_load(resume)
        trainer.train()
        return final_weights(tmp_path / folder)

    return run


def test_a_variant_branched_from_the_shared_checkpoint_equals_its_own_whole_run(train, tmp_path):
    short = {"SOLVER.MAX_ITER": 4, "META.INNER_STEPS": 2}
    train("oshot", {"SOLVER.MAX_ITER": 4}, folder="oshot")
    shared = {"SOLVER.BRANCH_FROM": tmp_path / "oshot/model_pretrained.pth"}
    assert_same_weights(train("full_oshot", short, shared), train("full_oshot", short, folder="b"))
    with pytest.raises(UserError, match=r"MODEL\.META_ARCHITECTURE was 'RotationRCNN'"):
        train("baseline", {"SOLVER.MAX_ITER": 4}, shared, folder="c")
    with pytest.raises(UserError, match="from the last phase"):
        train(
            "full_oshot", short, {"SOLVER.BRANCH_FROM": tmp_path / "b/model_final.pth"}, folder="d"
        )


def test_another_run_or_a_changed_one_is_refused_by_key(train, tmp_path):
    own = {"DATASETS.TRAIN": (write_voc(tmp_path / "voc", random_scenes(4)),), "SOLVER.MAX_ITER": 2}
    weights = train("oshot", own, {"SEED": -1})
    with pytest.raises(UserError, match="another run's checkpoints"):
        train("oshot", own)
    with pytest.raises(UserError, match=r"META\.VIEWS was .* META\.INNER_STEPS was 0 and is 5"):
        train("full_oshot", own, {"SEED": -1}, resume=True)
    assert_same_weights(
        train("oshot", own, {"SEED": -1, "TEST.ADAPT.LR": 1, "SGA.BANDWIDTH": 1}, resume=True),
        weights,
    )
    write_voc(tmp_path / "voc", random_scenes(4, seed=1))
    with pytest.raises(UserError, match=r"boxes of DATASETS\.TRAIN have changed"):
        train("oshot", own, {"SEED": -1}, resume=True)


def test_a_longer_schedule_goes_on_at_its_own_rate(train, tmp_path):
    flat = {"META.START": 1.0, "SOLVER.WARMUP_ITERS": 0}
    train("baseline", flat, {"SOLVER.MAX_ITER": 2, "SOLVER.STEPS": ()})
    longer = {"SOLVER.MAX_ITER": 4, "SOLVER.STEPS": (2,)}
    expected = train("baseline", flat, longer, folder="whole")
    assert_same_weights(train("baseline", flat, longer, resume=True), expected)


def test_a_full_disk_leaves_the_last_good_checkpoint(train, tmp_path):
    weights = train("baseline", {"SOLVER.MAX_ITER": 2})
    files = {x.name for x in (tmp_path / "run").iterdir() if "tfevents" not in x.name}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (tmp_path / "run/model_final.pth").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))
    try:
        with pytest.raises(ReportedError, match="could not be written"):
            train("baseline", {"SOLVER.MAX_ITER": 3, "META.START": 0.5}, resume=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {x.name for x in (tmp_path / "run").iterdir() if "tfevents" not in x.name} == files
    assert_same_weights(read_checkpoint(last_checkpoint(tmp_path / "run"))["model"], weights)


def test_a_new_length_may_not_undo_a_phase_or_end_in_the_past(train):
    train("full_oshot", {"SOLVER.MAX_ITER": 4, "META.INNER_STEPS": 1})
    for length in (12, 3):
        with pytest.raises(UserError, match=r"SOLVER\.MAX_ITER was 4"):
            train("full_oshot", {"SOLVER.MAX_ITER": length, "META.INNER_STEPS": 1}, resume=True)


def test_resuming_needs_no_starting_weights_and_overwrites_no_unmarked_folder(
    train, save_detector, tmp_path
):
    own = {"MODEL.WEIGHTS": save_detector("baseline"), "SOLVER.MAX_ITER": 2}
    weights = train("baseline", own)
    (tmp_path / "start/model.pth").unlink()
    assert_same_weights(train("baseline", own, resume=True), weights)
    (tmp_path / "run/last_checkpoint").unlink()
    with pytest.raises(UserError, match="another run's checkpoints"):
        train("baseline", resume=True)


def test_a_resume_keeps_its_teacher_and_the_student_its_rotation_head(
    train, save_detector, tmp_path
):
    own = SOURCE_FREE | {"MODEL.WEIGHTS": save_detector("oshot"), "SOLVER.MAX_ITER": 2}
    assert "rotation_head.classifier.weight" in train("self_training", own)
    with pytest.raises(UserError, match=r"MODEL\.WEIGHTS was"):
        train(
            "self_training", own, {"MODEL.WEIGHTS": tmp_path / "run/model_final.pth"}, resume=True
        )
