import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model
from safetensors.torch import save_file

from oshot_sga import AdaptivePredictor, Trainer, UserError, load_config
from oshot_sga.checkpoint import Checkpoint, loading
from tests.tiny import (
    CLASSES,
    assert_same_weights,
    enliven,
    picture,
    read_checkpoint,
    tiny_config,
    tiny_model,
)
from tests.trees import random_scenes, write_text, write_voc

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1.pth"


def load_weights(model, path, **options):
    loading.load_weights(model, Checkpoint.read(path), **options)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_format_1_checkpoint_opens_whole():
    checkpoint = torch.load(FORMAT_1, weights_only=True)
    assert (checkpoint["format_version"], checkpoint["class_names"]) == (1, list(CLASSES))
    assert checkpoint["optimizer"]["state"]
    predictor = AdaptivePredictor.from_checkpoint(
        FORMAT_1, ["TEST.ADAPT.METHOD", "rotation", "MODEL.DEVICE", "cpu"]
    )
    assert_same_weights(predictor.model.model.state_dict(), checkpoint["model"])
    assert len(predictor(picture()["image"].permute(1, 2, 0).numpy())["instances"]) > 0


@pytest.mark.parametrize("name", ["model.pth", "model.pkl"])
def test_weights_from_a_stranger_run_no_code(name, tmp_path):
    with (tmp_path / name).open("wb") as file:
        save = torch.save if name.endswith("pth") else pickle.dump
        save({"model": {"x": Trap(tmp_path / "ran")}}, file)
    with pytest.raises(UserError, match="could run code"):
        Checkpoint.read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_cut_off_checkpoint_is_named(keep, tmp_path):
    content = FORMAT_1.read_bytes()
    (tmp_path / "cut.pth").write_bytes(content[: int(keep * len(content))])
    with pytest.raises(UserError, match=r"cut\.pth is damaged"):
        Checkpoint.read(tmp_path / "cut.pth")


def test_a_newer_format_is_refused(tmp_path):
    torch.save({"model": {}, "format_version": 2}, tmp_path / "new.pth")
    with pytest.raises(UserError, match="newer"):
        Checkpoint.read(tmp_path / "new.pth")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_model_zoo_pickle_loads(protocol, tmp_path):
    cfg = tiny_config("baseline")
    state, model = tiny_model(cfg).state_dict(), build_model(cfg)
    arrays = {name: np.ascontiguousarray(tensor.numpy()) for name, tensor in state.items()}
    (tmp_path / "zoo.pkl").write_bytes(
        pickle.dumps({"model": arrays, "__author__": "zoo"}, protocol)
    )
    load_weights(model, str(tmp_path / "zoo.pkl"))
    assert_same_weights(model.state_dict(), state)


def test_caffe2_backbone_weights_fill_both_copies_of_res5_under_any_checkpointer(tmp_path):
    cfg, blobs = tiny_config("oshot"), {"fc1000_w": np.zeros((9, 9), "float32")}
    source = tiny_model(cfg)
    branches = {
        "conv1": "branch2a",
        "conv2": "branch2b",
        "conv3": "branch2c",
        "shortcut": "branch1",
    }
    endings = {"weight": "w", "norm.weight": "bn_s", "norm.bias": "bn_b"}
    for name, tensor in source.state_dict().items():
        _, stage, rest = name.split(".", 2) if "running" not in name else ("", "", "")
        if stage == "stem":
            prefix, ending = "conv1" if rest == "conv1.weight" else "res_conv1", rest[6:]
        elif stage.startswith("res"):
            block, layer, ending = rest.split(".", 2)
            prefix = f"{stage}_{block}_{branches[layer]}"
        else:
            continue
        blobs[f"{prefix}_{endings[ending]}"] = tensor.contiguous().numpy()
    (tmp_path / "R-50.pkl").write_bytes(pickle.dumps({"blobs": blobs}, 2))

    ours, theirs = build_model(cfg), build_model(cfg)
    load_weights(ours, str(tmp_path / "R-50.pkl"), training=True)
    DetectionCheckpointer(theirs).load(str(tmp_path / "R-50.pkl"))
    for model in (ours, theirs):
        assert_same_weights(model.backbone.named_parameters(), source.backbone.named_parameters())
        for copy in (model.roi_heads.res5, model.rotation_head.stage):
            assert_same_weights(copy.named_parameters(), source.roi_heads.res5.named_parameters())


@pytest.mark.parametrize("depth", [18, 50])
@torch.no_grad()
def test_imagenet_weights_compute_what_torchvision_does(depth, tmp_path):
    reference = getattr(torchvision.models, f"resnet{depth}")()
    x = torch.randn(2, 3, 64, 64)
    reference(x)  # moves the statistics off their defaults
    save_file(reference.eval().state_dict(), tmp_path / "model.safetensors")
    model = build_model(
        load_config("oshot", ["sizes/cpu"] * (depth == 18), ["MODEL.DEVICE", "cpu"])
    )
    load_weights(model, str(tmp_path / "model.safetensors"), training=True)
    expected = torch.nn.Sequential(*list(reference.children())[:8])(x)
    for res5 in (model.roi_heads.res5, model.rotation_head.stage):
        found = res5(model.backbone(x)["res4"])
        assert (found - expected).norm() < 1e-4 * expected.norm()
    with pytest.raises(UserError, match="no trained detector"):
        load_weights(model, str(tmp_path / "model.safetensors"))


@pytest.mark.parametrize(
    ("saved", "built", "message"),
    [
        ({}, {"MODEL.ROI_HEADS.NUM_CLASSES": 7}, "another number of classes"),
        ({}, {"MODEL.RESNETS.WIDTH_PER_GROUP": 3}, "another shape"),
        ({}, {"MODEL.RESNETS.DEPTH": 101}, "are missing"),
        ({"MODEL.RESNETS.DEPTH": 101}, {}, "are left over"),
    ],
)
@pytest.mark.parametrize("training", [False, True])
def test_weights_that_do_not_fit_are_an_error(saved, built, message, training, save_detector):
    with pytest.raises(UserError, match=message):
        load_weights(
            build_model(tiny_config("oshot", built)),
            save_detector("oshot", saved),
            training=training,
        )


def test_unrelated_weights_and_an_untrained_rotation_head_are_errors(save_detector, tmp_path):
    model = build_model(tiny_config("oshot"))
    torch.save({"layer.weight": torch.zeros(3)}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="are missing"):
        load_weights(model, str(tmp_path / "other.pth"), training=True)
    with pytest.raises(UserError, match=r"no trained rotation head.*auto"):
        load_weights(model, save_detector("baseline"))


def test_new_classes_keep_all_but_the_last_layers(save_detector):
    weights = save_detector("baseline")
    model = enliven(build_model(tiny_config("baseline", {"MODEL.ROI_HEADS.NUM_CLASSES": 7})))
    load_weights(model, weights, training=True, new_classes=True)
    kept = {k: v for k, v in read_checkpoint(weights)["model"].items() if "box_predictor" not in k}
    assert_same_weights({name: model.state_dict()[name] for name in kept}, kept)


def test_an_sga_run_from_before_the_choice_of_discriminator_opens_and_resumes(tmp_path):
    first = {"SGA.DISCRIMINATOR": "deep", "SGA.DISCRIMINATOR_RATE": 1.0, "SGA.HARDNESS": "joint"}
    first |= {"SGA.OVERSHOOT": True}
    scenes = write_voc(tmp_path / "scenes", random_scenes(3))
    run = {"DATASETS.TRAIN": scenes, "DATASETS.TARGET": scenes, "DATASETS.TEST": ()}
    run |= {"SGA.STAGES": ("res4",), "SOLVER.MAX_ITER": 1, "OUTPUT_DIR": tmp_path / "run"}
    Trainer(tiny_config("ablations/sga_l", run | first)).train()
    saved = torch.load(path := tmp_path / "run/model_final.pth", weights_only=True)
    saved["config"] = {k: v for k, v in saved["config"].items() if k not in first}
    torch.save(saved, path)

    assert_same_weights(
        AdaptivePredictor.from_checkpoint(path).model.model.state_dict(), saved["model"]
    )
    torch.save({"model": saved["model"]}, bare := tmp_path / "bare.pth")
    classes = {"MODEL.ROI_HEADS.NUM_CLASSES": len(saved["class_names"])}
    load_weights(model := tiny_model(tiny_config("ablations/sga_l", run | classes)), bare)
    kernel = "backbone.res4.0.conv1.weight"
    assert torch.equal(model.state_dict()[kernel], saved["model"][kernel])
    with pytest.raises(UserError, match=r"SGA\.DISCRIMINATOR was 'deep' and is 'shallow'"):
        Trainer(tiny_config("ablations/sga_l", run)).resume_or_load()
    trainer = Trainer(tiny_config("ablations/sga_l", run | first))
    trainer.resume_or_load()
    assert_same_weights(trainer.detector.state_dict(), saved["model"])


def test_a_format_1_run_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write_voc(Path("scenes"), random_scenes(7))
    shutil.copy(FORMAT_1, write_text(Path("run/last_checkpoint"), FORMAT_1.name).parent)
    settings = {"DATASETS.TRAIN": source, "DATASETS.TEST": (), "OUTPUT_DIR": "run"}
    trainer = Trainer(tiny_config("full_oshot", settings))
    trainer.resume_or_load()
    assert trainer.start_iter == 4
    momentum = torch.load(FORMAT_1, weights_only=True)["optimizer"]["state"]
    torch.testing.assert_close(trainer.optimizer.state_dict()["state"], momentum, atol=0, rtol=0)
