from types import SimpleNamespace

import pytest
import torch
from detectron2.engine import SimpleTrainer
from torch import nn

from oshot_sga import ProgressiveSamplingHook, Trainer
from tests.tiny import assert_same_weights, snapshot, tiny_config


class Probe(nn.Module):
    """A model whose pairs state their own hardness, and that notes which it trains on."""

    def __init__(self):
        super().__init__()
        self.weight, self.trained = nn.Parameter(torch.zeros(())), []

    def encode_pair(self, pair):
        return SimpleNamespace(stages=SimpleNamespace(hardness=torch.tensor([pair["hardness"]])))

    def forward(self, batch):
        self.trained += [pair["hardness"] for pair in batch]
        return {"loss": self.weight * batch[0]["hardness"]}


def train_probe(main, spare, **options):
    def batches(values, start=0):
        return ([{"hardness": float(value)}] for value in values[start:])

    model = Probe()
    trainer = SimpleTrainer(model, batches(main), torch.optim.SGD(model.parameters(), lr=1))
    hook = ProgressiveSamplingHook(spare_batches=lambda start: batches(spare, start), **options)
    trainer.register_hooks([hook])
    pre_epoch = 0 if "threshold" in options else options["pre_epoch_steps"]
    trainer.train(0, len(main) - pre_epoch)
    return model, trainer.storage


def test_the_threshold_follows_the_medians_of_all_pairs_drawn():
    model, storage = train_probe(
        main=[9, 1, 5, 4, 8, 7, 3], spare=[2, 6, 1], epoch_pairs=3, pre_epoch_steps=3
    )
    # The pre-epoch gives 5. Then 4, (8), 2 give 4; and (7), (6), 1 give 6.
    assert [value for value, _ in storage.history("sga/threshold").values()] == [5, 5, 4, 6]
    rates = [value for value, _ in storage.history("sga/acceptance_rate").values()]
    assert rates == pytest.approx([1, 1 / 2, 1 / 3, 1])
    assert model.trained == [9, 1, 5, 4, 2, 1, 3]
    assert model.weight.item() == -(4 + 2 + 1 + 3)  # the pre-epoch's steps were undone


def test_at_the_cap_the_easiest_pair_drawn_trains():
    options = {"epoch_pairs": 99, "pre_epoch_steps": 1, "threshold": 1, "max_draws": 3}
    assert train_probe(main=[9, 8], spare=[4, 7, 1], **options)[0].trained == [4, 1]


def test_a_rejected_pair_changes_no_weight_momentum_or_schedule(data, tmp_path):
    def run(folder, settings, batches=None):
        own = {"DATASETS.TEST": (), "SGA.STAGES": ("res4",), "OUTPUT_DIR": tmp_path / folder}
        trainer, trained, passes = Trainer(tiny_config("sga", data, own, settings)), [], []
        if batches:
            trainer.build_train_loader = lambda *_, **__: (batch for batch in batches)
        trainer.detector.register_forward_pre_hook(
            lambda _, args: trained.append([x | {"encoded": None} for x in args[0]])
        )
        trainer.detector.backbone.register_forward_hook(lambda *call: passes.append(1))
        trainer.train()
        return trainer, trained, len(passes)

    gate = {"SGA.THRESHOLD": 0.0, "SGA.MAX_DRAWS": 3, "SGA.EPOCH": 0.5}
    gated, accepted, gated_passes = run("gated", gate)
    plain, _, plain_passes = run("plain", {"SGA.SAMPLING": False}, accepted)
    assert gated_passes > plain_passes == 2 * 4
    assert_same_weights(snapshot(gated.detector), snapshot(plain.detector))
    torch.testing.assert_close(
        *(t.optimizer.state_dict()["state"] for t in (gated, plain)), atol=0, rtol=0
    )
    assert gated.scheduler.state_dict() == plain.scheduler.state_dict()

    _, _, passes = run("open", {"SGA.THRESHOLD": 2.0, "SGA.EPOCH": 9.0})
    assert passes == plain_passes  # an accepted pair's backbone pass is not repeated


def test_training_starts_again_from_the_initial_state_after_the_pre_epoch(data, tmp_path):
    own = {"DATASETS.TEST": (), "SGA.STAGES": ("res4",), "SGA.EPOCH": 0.5, "OUTPUT_DIR": tmp_path}
    trainer, seen = Trainer(tiny_config("sga", data, own, {"SOLVER.WARMUP_ITERS": 3})), []
    trainer.detector.register_forward_pre_hook(
        lambda model, _: seen.append(
            (snapshot(model), len(trainer.optimizer.state), trainer.optimizer.param_groups[0]["lr"])
        )
    )
    trainer.train()
    assert len(seen) == 2 + 4
    assert seen[1][1:] != seen[0][1:] == seen[2][1:]
    assert_same_weights(seen[2][0], seen[0][0])
