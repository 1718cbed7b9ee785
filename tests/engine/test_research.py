"""What a researcher adds or watches: accumulation, curves, and a method of their own."""

import re
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from oshot_sga import Trainer, UserError, load_detector
from oshot_sga.utils.errors import Interrupted
from tests.tiny import assert_same_weights, picture, read_checkpoint, snapshot, tiny_config

UNTESTED = {"DATASETS.TEST": ()}
#: Every anchor and proposal is used, so nothing is left to chance.
UNSAMPLED = {
    f"MODEL.{head}.{key}": value
    for head in ("RPN", "ROI_HEADS")
    for key, value in (("BATCH_SIZE_PER_IMAGE", 1000), ("POSITIVE_FRACTION", 1.0))
}


@pytest.mark.parametrize("per_pass", [1, 3])
def test_accumulation_gives_the_gradient_of_the_whole_batch(
    per_pass, data, save_detector, tmp_path
):
    class OneBatch(Trainer):
        @staticmethod
        def build_train_loader(cfg):
            yield [picture(seed, labelled=True) for seed in range(4)]

    settings = {"MODEL.WEIGHTS": save_detector("baseline"), "MODEL.RPN.POST_NMS_TOPK_TRAIN": 8}
    settings |= {"SOLVER.MAX_ITER": 1, "SOLVER.IMS_PER_BATCH": 4}

    def gradients(size):
        own = {"SOLVER.IMS_PER_PASS": size, "OUTPUT_DIR": tmp_path / str(size)}
        trainer = OneBatch(tiny_config("baseline", data, UNTESTED, UNSAMPLED, settings, own))
        trainer.train()
        return {k: x.grad for k, x in trainer.detector.named_parameters() if x.requires_grad}

    whole = gradients(0)
    assert sum(bool(x.any()) for x in whole.values()) > len(whole) / 2
    torch.testing.assert_close(gradients(per_pass), whole, atol=1e-6, rtol=1e-3)


def test_an_accumulating_run_resumes_exactly_with_its_gate(data, tmp_path):
    settings = {"SOLVER.IMS_PER_BATCH": 3, "SOLVER.IMS_PER_PASS": 2, "SOLVER.MAX_ITER": 3}
    settings |= {"SGA.STAGES": ("res4",), "SGA.MAX_DRAWS": 3, "SGA.EPOCH": 0.4}

    def trainer(name):
        return Trainer(
            tiny_config("sga", data, UNTESTED, settings, {"OUTPUT_DIR": tmp_path / name})
        )

    whole, broken = trainer("whole"), trainer("broken")
    whole.train()
    broken.optimizer.register_step_post_hook(
        lambda *_: setattr(broken, "_stop_signal", 15 * (broken.iter == 1))
    )
    with pytest.raises(Interrupted):
        broken.train()
    resumed = trainer("broken")
    resumed.resume_or_load()
    resumed.train()
    assert resumed.start_iter == 2
    assert_same_weights(snapshot(resumed.detector), snapshot(whole.detector))


def test_tensorboard_gets_curves_and_pictures_that_change_nothing(data, tmp_path):
    for period in (0, 2):
        settings = {"VIS_PERIOD": period, "OUTPUT_DIR": tmp_path / str(period)}
        Trainer(tiny_config("baseline", data, UNTESTED, settings)).train()
        tags = EventAccumulator(str(tmp_path / str(period))).Reload().Tags()
        assert "total_loss" in tags["scalars"] and bool(tags["images"]) == bool(period)
    assert_same_weights(*(read_checkpoint(tmp_path / x / "model_final.pth")["model"] for x in "02"))


def test_the_documented_training_method_gets_its_pictures_and_keys(data, save_detector, tmp_path):
    page = Path(__file__).parents[2] / "docs/adding-a-training-method.md"
    exec(re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1], {})
    settings = {"MODEL.META_ARCHITECTURE": "MeanMatchingRCNN", "MODEL.OPTIONS.WEIGHT": 0.25}
    settings |= {"MODEL.WEIGHTS": save_detector("baseline"), "OUTPUT_DIR": tmp_path / "run"}
    trainer = Trainer(tiny_config("baseline", data, settings))
    assert trainer.train()["settings"]["MODEL.OPTIONS.WEIGHT"] == 0.25
    assert trainer.storage.history("loss_means").global_avg() > 0
    assert load_detector(tmp_path / "run/model_final.pth").loss_weight == 0.25
    with pytest.raises(UserError, match=r"Set DATASETS\.TARGET"):
        Trainer(tiny_config("baseline", data, settings, {"DATASETS.TARGET": ()}))
