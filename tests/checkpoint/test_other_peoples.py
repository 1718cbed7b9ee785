"""Checkpoints and configs as other trainers, and people's own projects, save them."""

import json
import logging
import zipfile

import numpy as np
import pytest
import torch
import yaml
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultPredictor
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from detectron2.structures import Boxes, Instances
from torch import nn

from oshot_sga import AdaptivePredictor, Trainer, UserError, load_config, load_detector
from oshot_sga.checkpoint import Checkpoint
from oshot_sga.config.stock import stock_config
from tests.oracles import stock_twin
from tests.tiny import (
    CLASSES,
    FPN,
    MASKS,
    assert_same_instances,
    assert_same_weights,
    picture,
    read_checkpoint,
    tiny_config,
    tiny_model,
)
from tests.trees import write_picture, write_text

BGR = picture()["image"].permute(1, 2, 0).numpy()
FP32 = ["TEST.ADAPT.PRECISION", "fp32"]


@pytest.fixture
def log(caplog):
    """What the package logs, also after a command has taken over its logger."""
    logger = logging.getLogger("oshot_sga")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, "oshot_sga"):
        yield caplog
    logger.removeHandler(caplog.handler)


def stock_run(folder, *settings, seed=0):
    """The config and the weights of a plain Detectron2 run, saved into `folder`."""
    ours = tiny_config("baseline", *settings)
    cfg, state = stock_config(ours), stock_twin(ours, tiny_model(ours, seed)).state_dict()
    cfg.MODEL.WEIGHTS = str(folder / "model_final.pth")
    write_text(folder / "config.yaml", cfg.dump())
    torch.save({"model": state}, cfg.MODEL.WEIGHTS)
    return cfg, state


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


TEACHER_STUDENT = {
    "MODEL": {
        "META_ARCHITECTURE": "DAobjTwoStagePseudoLabGeneralizedRCNN",
        "PROPOSAL_GENERATOR": {"NAME": "PseudoLabRPN"},
        "ROI_HEADS": {"NAME": "StandardROIHeadsPseudoLab", "LOSS": "FocalLoss"},
    },
    "SEMISUPNET": {"Trainer": "ateacher", "BURN_UP_STEP": 2000},
    "SOLVER": {"LR_SCHEDULER_NAME": "WarmupTwoStageMultiStepLR", "FACTOR_LIST": "(1, 1)"},
}
ALDI = {
    "EMA": {"ENABLED": True},
    "DOMAIN_ADAPT": {"ALIGN": {"IMG_DA_ENABLED": True}},
    "SOLVER": {"OPTIMIZER": "SGD", "IMS_PER_GPU": 2},
}


@pytest.mark.parametrize("trainer", ["teacher", "teacher under DDP", "burn-in", "aldi"])
def test_another_trainers_run_detects_with_the_weights_that_it_evaluates(trainer, tmp_path, log):
    cfg, wanted = stock_run(tmp_path / "wanted", FPN)
    _, other = stock_run(tmp_path / "other", FPN, seed=1)
    wanted["roi_heads.box_predictor.cls_score.bias"] += 0.1  # as training leaves it
    torch.save({"model": wanted}, cfg.MODEL.WEIGHTS)
    discriminator = {
        "img_align.0.weight" if trainer == "aldi" else "D_img.conv1.weight": torch.ones(1)
    }
    wanted = wanted | discriminator
    contents, said = {
        "teacher": (
            {"model": under("modelTeacher.", wanted) | under("modelStudent.", other)},
            "teacher's",
        ),
        "teacher under DDP": ({"model": under("modelTeacher.module.", wanted)}, "teacher's"),
        "burn-in": (
            {"model": under("modelTeacher.", other) | under("modelStudent.", wanted)},
            "student's",
        ),
        "aldi": ({"model": other, "ema": under("model.", wanted)}, "averaged"),
    }[trainer]
    best = {"hooks": {"BestCheckpointer": {"best_metric": np.float64(41.5), "all": np.ones(2)}}}
    torch.save(contents | {"trainer": best}, tmp_path / "theirs.pth")
    extra = {"_BASE_": "wanted/config.yaml"} | (ALDI if trainer == "aldi" else TEACHER_STUDENT)
    config = write_text(tmp_path / "theirs.yaml", yaml.dump(extra))
    detector = load_detector(tmp_path / "theirs.pth", config, classes=CLASSES, opts=FP32)
    assert_same_instances(detector(BGR), DefaultPredictor(cfg)(BGR)["instances"], atol=1e-5)
    assert f"taking the {said}" in log.text
    assert not any("numpy" in str(each) for each in torch.serialization.get_safe_globals())


def test_an_architecture_of_ones_own_gets_its_own_keys_and_adapts(tmp_path, monkeypatch):
    monkeypatch.setattr(META_ARCH_REGISTRY, "_obj_map", dict(META_ARCH_REGISTRY))

    @META_ARCH_REGISTRY.register()
    class BrightSpot(nn.Module):
        def __init__(self, cfg):
            super().__init__()
            self.look, self.level = nn.Conv2d(3, 1, 1), cfg.MODEL.SPOT.LEVEL

        def forward(self, inputs):
            (x,) = inputs
            rows, columns = (
                (self.look(x["image"]).view(x["image"].shape[1:]) > self.level).nonzero().T
            )
            box = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            boxes = Boxes(box[None])
            boxes.scale(x["width"] / x["image"].shape[2], x["height"] / x["image"].shape[1])
            fields = {"scores": torch.tensor([0.9]), "pred_classes": torch.tensor([1])}
            return [{"instances": Instances((x["height"], x["width"]), pred_boxes=boxes, **fields)}]

    torch.save(
        {"look.weight": torch.ones(1, 3, 1, 1), "look.bias": torch.zeros(1)}, tmp_path / "w.pth"
    )
    text = "MODEL:\n  META_ARCHITECTURE: BrightSpot\n  SPOT:\n    LEVEL: 380"
    text += "\nINPUT:\n  MIN_SIZE_TEST: 100"
    config, pixels = write_text(tmp_path / "its.yaml", text), np.zeros((50, 80, 3), np.uint8)
    pixels[10:30, 5:25] = 255
    for method in ("auto", "views"):
        opts = ["TEST.ADAPT.METHOD", method]
        detector = load_detector(tmp_path / "w.pth", config, classes=["a", "b"], opts=opts)
        found = AdaptivePredictor(detector)(pixels)["instances"]
        assert found.pred_boxes.tensor.tolist() == [pytest.approx([5, 10, 25, 30], abs=0.3)]
    with pytest.raises(UserError, match="more classes than the 1"):
        AdaptivePredictor(load_detector(tmp_path / "w.pth", config, classes=["a"]))(pixels)


def test_a_registered_data_set_names_the_classes(tmp_path, data):
    cfg, _ = stock_run(tmp_path)
    categories = [{"id": 10 - n, "name": name} for n, name in enumerate(CLASSES)]
    content = {"info": {}, "images": [], "annotations": [], "categories": categories}
    register_coco_instances(
        "shop", {}, str(write_text(tmp_path / "a.json", json.dumps(content))), ""
    )
    try:
        cfg.DATASETS.TRAIN = ("shop",)
        config = write_text(tmp_path / "config.yaml", cfg.dump())
        assert load_detector(cfg.MODEL.WEIGHTS, config).class_names == list(CLASSES[::-1])
        assert AdaptivePredictor(cfg).class_names == list(CLASSES[::-1])
        opts = ["MODEL.WEIGHTS", cfg.MODEL.WEIGHTS, "DATASETS.TRAIN", data["DATASETS.TRAIN"]]
        assert CLASSES[::-1] == load_config("self_training", [config], opts).MODEL.CLASS_NAMES
    finally:
        DatasetCatalog.remove("shop")
        MetadataCatalog.remove("shop")


def self_train(cli, data, folder, *more):
    own = {"MODEL.WEIGHTS": folder / "model_final.pth", "OUTPUT_DIR": folder / "run"}
    own |= {"SOLVER.MAX_ITER": 2, "SOLVER.IMS_PER_BATCH": 1, "DATALOADER.NUM_WORKERS": 0}
    own |= {"SELF_TRAINING.THRESHOLD": 0.1, "DATASETS.TEST": ()}
    words = "--config-file", "self_training", "--overlay", folder / "config.yaml"
    status, _, err = cli("train", *words, data, own, *more)
    assert status == 0, err
    return err


@pytest.mark.parametrize("norm", ["folded", "GN"])
def test_a_trained_detector_goes_on_under_its_own_config(norm, cli, data, tmp_path):
    widths = ("STEM_OUT_CHANNELS", "RES2_OUT_CHANNELS", "WIDTH_PER_GROUP")
    group_norm = {f"MODEL.RESNETS.{key}": 32 for key in widths} | {"MODEL.RESNETS.NORM": "GN"}
    cfg, state = stock_run(tmp_path, FPN, group_norm if norm == "GN" else {})
    state["backbone.bottom_up.stem.conv1.norm.weight"] *= 0.9
    torch.save({"model": {k: v for k, v in state.items() if "running" not in k}}, cfg.MODEL.WEIGHTS)
    assert (cfg.INPUT.FORMAT, cfg.MODEL.RESNETS.STRIDE_IN_1X1) == ("RGB", False)
    self_train(cli, data, tmp_path)


@pytest.mark.parametrize("settings", [{}, {"MODEL.MASK_ON": False}])
def test_self_training_keeps_a_mask_head_through_a_resume(settings, cli, data, tmp_path):
    cfg, state = stock_run(tmp_path, FPN, MASKS)
    assert "mask or keypoint head is kept" in self_train(cli, data, tmp_path, settings)
    self_train(cli, data, tmp_path, "--resume", settings, {"SOLVER.MAX_ITER": 3})
    final = read_checkpoint(tmp_path / "run/model_final.pth")
    assert final["iteration"] == 2 and final["model"].keys() == state.keys()
    model = build_model(cfg)
    DetectionCheckpointer(model).load(str(tmp_path / "run/model_final.pth"))
    head = {k: v for k, v in state.items() if "mask_head" in k}
    assert_same_weights({name: model.state_dict()[name] for name in head}, head)
    assert load_detector(tmp_path / "run/model_final.pth")(BGR).has("pred_masks") == (not settings)


def test_masks_cannot_be_trained_from_nothing(data, tmp_path):
    with pytest.raises(UserError, match=r"Turn MODEL\.MASK_ON off"):
        Trainer(tiny_config("baseline", data, MASKS, {"OUTPUT_DIR": tmp_path / "run"})).train()


@pytest.mark.parametrize(
    "odd",
    [
        {"MODEL.RPN.BBOX_REG_WEIGHTS": (2.0, 2.0, 1.0, 1.0)},
        {"MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool"},
        {"MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 1},
        {"MODEL.PROPOSAL_GENERATOR.MIN_SIZE": 30},
    ],
)
def test_no_key_of_a_checkpoints_model_is_lost(odd, save_detector):
    weights = save_detector("baseline", odd)
    ((key, value),) = odd.items()
    by_hand = tiny_config("baseline")
    by_hand.MODEL.WEIGHTS = weights
    for cfg in (
        tiny_config("self_training", {"MODEL.WEIGHTS": weights}),
        AdaptivePredictor(by_hand).cfg,
    ):
        assert cfg.MODEL[key.split(".")[1]][key.split(".")[2]] == value


def test_a_flipped_bit_is_noticed(save_detector, tmp_path):
    weights = save_detector()
    with zipfile.ZipFile(weights) as archive:
        largest = max(
            (x for x in archive.infolist() if "/data/" in x.filename), key=lambda x: x.file_size
        )
    content = bytearray((tmp_path / "start/model.pth").read_bytes())
    content[largest.header_offset + largest.file_size // 2] ^= 1
    (tmp_path / "flipped.pth").write_bytes(content)
    torch.load(tmp_path / "flipped.pth")  # torch itself does not mind
    with pytest.raises(UserError, match=r"flipped\.pth is damaged.*checksum"):
        Checkpoint.read(tmp_path / "flipped.pth")


@pytest.mark.parametrize(
    "odd",
    [
        {"format_version": "1"},
        {"format_version": None},
        {"config": None},
        {"config": {1: 2}},
        {"config": {"MODEL.CLASS_NAMES": [1, 2, 3]}},
        {"config": {"MODEL.CLASS_NAMES": ["a"], "MODEL.RESNETS.DEPTH": "deep"}},
        {"config": {"MODEL.CLASS_NAMES": ["a"], "MODEL.RESNETS": 3}},
        {"model": [1]},
        {"model": {"a": "text"}},
        {"model": {1: torch.ones(1)}},
        {"ema": {"decay": "slow"}},
    ],
)
def test_odd_metadata_is_one_message(odd, save_detector, cli, tmp_path):
    torch.save(read_checkpoint(save_detector()) | odd, tmp_path / "odd.pth")
    words = "--weights", tmp_path / "odd.pth", "--output", tmp_path / "out"
    status, _, err = cli("predict", *words, write_picture(tmp_path / "a.png"))
    assert (status, "odd.pth" in err) == (2, True)


def test_a_download_that_is_cut_off_is_one_message(monkeypatch):
    from http.client import IncompleteRead

    def cut_off(*_, **__):
        raise IncompleteRead(b"half")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", cut_off)
    monkeypatch.setattr("huggingface_hub.snapshot_download", cut_off)
    monkeypatch.setattr("iopath.common.file_io.download", cut_off)
    for address in (
        "hf://timm/never_cached",
        "hf://some/detector",
        "detectron2://never/cached.pkl",
    ):
        with pytest.raises(UserError, match="could not be downloaded"):
            load_detector(address, None if "some" in address else "baseline")


def test_each_file_is_read_once_in_a_run(cli, data, save_detector, tmp_path, monkeypatch):
    student, teacher, reads = save_detector(), save_detector(file="teacher/model.pth"), []
    load = torch.load
    monkeypatch.setattr(torch, "load", lambda path, **k: reads.append(str(path)) or load(path, **k))
    own = {
        "MODEL.WEIGHTS": student,
        "SELF_TRAINING.TEACHER": teacher,
        "OUTPUT_DIR": tmp_path / "run",
    }
    own |= {"SOLVER.MAX_ITER": 1, "DATALOADER.NUM_WORKERS": 0}
    assert cli("train", "--config-file", "self_training", data, own)[0] == 0
    assert (
        cli("predict", "--weights", student, "--output", tmp_path, *data["DATASETS.TARGET"])[0] == 0
    )
    assert reads == [student, teacher, student]
