"""Two gloo workers, as real processes."""

import json
import socket
from functools import partial

import pytest
import torch
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from oshot_sga import Trainer
from oshot_sga.engine.launch import launch
from oshot_sga.utils.seeding import derive_seed, seeded
from tests.processes import finish, start_training
from tests.tiny import assert_same_weights, read_checkpoint, snapshot, tiny_config

slow = pytest.mark.slow
TWO = {
    "DATASETS.TEST": (),
    "META.INNER_STEPS": 0,
    "SELF_TRAINING.THRESHOLD": 0.1,
    "SGA.FOCAL": "fixed",
    "SGA.STAGES": ("res4",),
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 3,
}
META = {"META.INNER_STEPS": 2, "META.START": 0.0}
GATE = {"SGA.HARDNESS": "joint", "SGA.THRESHOLD": 0.05, "SGA.EPOCH": 9.0, "SGA.MAX_DRAWS": 3}


def train_and_record(cfg, folder):
    """One worker. The second is given trouble: no pseudo-box, and only hard pairs."""
    rank, trainer = comm.get_rank(), Trainer(cfg)
    trainer.resume_or_load(resume=False)
    model, record = trainer.detector, {"start": snapshot(trainer.detector)}
    model.roi_heads.box_predictor.test_score_thresh = rank

    def make_easy(_, args):
        for pair in args[0]:
            if "encoded" not in pair and "target" in pair and cfg.SGA.SAMPLING and rank == 0:
                pair["target"]["image"] = pair["image"]

    def keep_batch(module, args):
        if module.training:  # the teacher is a copy, with this hook too
            batch = [{k: v for k, v in x.items() if k != "encoded"} for x in args[0]]
            record.setdefault("batch", batch)

    def keep_gradients(*_):
        named = {n: p.grad.clone() for n, p in model.named_parameters() if p.grad is not None}
        record.setdefault("gradients", named)

    before_train = trainer.before_train

    def with_probes():
        before_train()
        trainer.model.register_forward_pre_hook(make_easy, prepend=True)

    trainer.before_train = with_probes
    model.register_forward_pre_hook(keep_batch)
    trainer.optimizer.register_step_pre_hook(keep_gradients)
    trainer.train()
    torch.save(record | {"end": snapshot(model)}, folder / f"rank{rank}.pt")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        pytest.param("oshot", {}, marks=slow),
        pytest.param("full_oshot", META),
        pytest.param("full_oshot", META | {"META.SECOND_ORDER": False}, marks=slow),
        pytest.param("sga", GATE),
        pytest.param("self_training", {}, marks=slow),
        pytest.param("self_training", {"DATASETS.TRAIN": ()}, marks=slow),
    ],
)
def test_workers_step_along_the_mean_of_their_gradients(
    name, settings, data, save_detector, tmp_path
):
    own = {"MODEL.WEIGHTS": save_detector(), "OUTPUT_DIR": tmp_path / "run"}
    cfg = tiny_config(name, data, TWO, own, settings)
    assert launch(partial(train_and_record, cfg, tmp_path), on_gpu=False, workers=2) == 0
    ranks = [torch.load(tmp_path / f"rank{rank}.pt", weights_only=False) for rank in (0, 1)]
    assert_same_weights(ranks[0]["end"], ranks[1]["end"])

    model = Trainer(cfg).detector
    model.load_state_dict(ranks[0]["start"])
    for rank, record in enumerate(ranks):
        model.roi_heads.box_predictor.test_score_thresh = rank
        with EventStorage(), seeded(derive_seed(cfg.SEED, "step", 0, rank)):
            (sum(model(record["batch"]).values()) / 2).backward()
    expected = {n: p.grad for n, p in model.named_parameters() if p.grad is not None}
    torch.testing.assert_close(ranks[0]["gradients"], expected, atol=1e-5, rtol=1e-3)
    if name == "sga":
        hooks = read_checkpoint(tmp_path / "run/model_final.pth")["trainer"]["hooks"]
        easy, hard = hooks["ProgressiveSamplingHook"]["spares_used"]
        assert easy == 0 < hard


def without_times(folder):
    results = json.loads((folder / "results.json").read_text())["datasets"]
    for scores in (s for dataset in results.values() for s in dataset["steps"].values()):
        del scores["seconds_per_picture"]
    return results


TORCHRUN = ["-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch_two(how, *args, flags=()):
    if how == "torchrun":
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        return [start_training(*args, flags=flags, launcher=[*TORCHRUN, *meeting])]
    if how == "num-gpus":
        return [start_training(*args, flags=[*flags, "--num-gpus", "2"])]
    flags = [*flags, "--num-machines", "2", "--dist-url", f"tcp://127.0.0.1:{free_port()}"]
    return [start_training(*args, flags=[*flags, "--machine-rank", rank]) for rank in "01"]


@pytest.mark.parametrize(
    "how", ["torchrun", pytest.param("num-gpus", marks=slow), pytest.param("machines", marks=slow)]
)
def test_two_workers_train_and_score_as_one_would_score(how, data, save_detector, cli, tmp_path):
    own = {
        "MODEL.WEIGHTS": save_detector(),
        "OUTPUT_DIR": tmp_path / "two",
        "SOLVER.IMS_PER_BATCH": 2,
    }
    outputs = [finish(job) for job in launch_two(how, "full_oshot", data, own)]
    assert "".join(out for out, _ in outputs).count("AP50 (all-point)") == 1
    assert not any("Gloo" in out for out, _ in outputs)
    alone = {"MODEL.WEIGHTS": tmp_path / "two/model_final.pth", "OUTPUT_DIR": tmp_path / "one"}
    finish(start_training("full_oshot", data, alone, flags=["--eval-only"]))
    assert without_times(tmp_path / "two") == without_times(tmp_path / "one")


@slow
def test_two_jobs_on_one_machine_do_not_collide(data, tmp_path):
    outputs = [{"OUTPUT_DIR": tmp_path / name} for name in "ab"]
    for job in [launch_two("num-gpus", "baseline", data, TWO, own)[0] for own in outputs]:
        finish(job)
    weights = [read_checkpoint(tmp_path / name / "model_final.pth")["model"] for name in "ab"]
    assert_same_weights(*weights)


@slow
def test_a_mistake_is_one_message_with_several_workers(data, tmp_path):
    wrong = {"DATASETS.TRAIN": ("no/such@folder",), "OUTPUT_DIR": tmp_path}
    _, err = finish(launch_two("num-gpus", "baseline", data, TWO, wrong)[0], status=2)
    assert err.count("oshot-sga:") == 1
    assert "Traceback" not in err


def diverge_on_one_worker(cfg):
    trainer = Trainer(cfg)
    if comm.get_rank() == 1:
        trainer.detector.register_forward_hook(lambda *call: {"loss_cls": torch.tensor(torch.nan)})
    trainer.train()


@slow
def test_divergence_on_one_worker_ends_the_job(data, tmp_path, capfd):
    cfg = tiny_config("baseline", data, TWO, {"OUTPUT_DIR": tmp_path})
    assert launch(partial(diverge_on_one_worker, cfg), on_gpu=False, workers=2) == 1
    assert "iteration 0: loss_cls is not finite" in capfd.readouterr().err
    assert not list(tmp_path.glob("*.pth"))
