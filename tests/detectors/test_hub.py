import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances, pairwise_iou
from PIL import Image

from oshot_sga import AdaptivePredictor, Trainer, UserError, load_detector
from oshot_sga.data import load_dataset
from oshot_sga.data.scenes import write_scenes
from tests.tiny import assert_same_instances, picture, tiny_config
from tests.trees import random_scenes, write_folder, write_text

RGB = picture(size=(70, 90))["image"].permute(1, 2, 0).numpy()
NAMES = ["person", "traffic_light", "car"]
PLAIN = ["TEST.ADAPT.METHOD", "none", "MODEL.DEVICE", "cpu", "TEST.ADAPT.PRECISION", "fp32"]


@torch.no_grad()
def by_transformers(weights, pixels, threshold, prompts=None):
    """The documented use of each kind of model."""
    import transformers as hf

    image, sizes = Image.fromarray(pixels), [pixels.shape[:2]]
    processor = hf.AutoProcessor.from_pretrained(weights)
    if prompts:
        model = hf.AutoModelForZeroShotObjectDetection.from_pretrained(weights)
        outputs = model(**processor(text=[prompts], images=image, return_tensors="pt"))
        finish = processor.post_process_grounded_object_detection
    else:
        model = hf.AutoModelForObjectDetection.from_pretrained(weights)
        outputs = model(**processor(images=image, return_tensors="pt"))
        finish = processor.post_process_object_detection
    return finish(outputs, threshold=threshold, target_sizes=sizes)[0], outputs


def as_instances(found):
    whole = Instances(
        (1, 1),
        pred_boxes=Boxes(found["boxes"]),
        scores=found["scores"],
        pred_classes=found["labels"],
    )
    return whole[whole.scores.argsort(descending=True, stable=True)]


def unadapted(weights, pixels, classes=()):
    predictor = AdaptivePredictor(load_detector(weights, classes=classes, opts=PLAIN))
    return predictor.detect_rgb(pixels)["instances"]


@pytest.mark.parametrize("family", ["detr", "rt_detr"])
def test_a_closed_set_model_gives_the_detections_of_transformers(family, hub_model):
    expected, _ = by_transformers(hub_model(family), RGB, 0.05)
    assert_same_instances(unadapted(hub_model(family), RGB), as_instances(expected), atol=1e-5)


@pytest.mark.parametrize("family", ["owlvit", "owlv2"])
def test_owl_gives_the_detections_of_transformers(family, hub_model):
    prompts = ["a photo of a person", "a photo of a traffic light", "a photo of a car"]
    expected, _ = by_transformers(hub_model(family), RGB, 0.01, prompts)
    found = unadapted(hub_model(family), RGB, NAMES)
    assert_same_instances(found, as_instances(expected), atol=1e-5)


def test_grounding_dino_gives_each_box_the_class_of_its_best_token(hub_model):
    weights = hub_model("grounding_dino")
    expected, outputs = by_transformers(weights, RGB, 0, ["person", "traffic light", "car"])
    class_of_token = {1: 0, 3: 1, 4: 1, 6: 2}  # [CLS] person . traffic light . car . [SEP]
    scores, best = outputs.logits[0][:, list(class_of_token)].sigmoid().max(1)
    labels = torch.tensor(list(class_of_token.values()))[best]
    expected = as_instances({"boxes": expected["boxes"], "scores": scores, "labels": labels})
    assert_same_instances(unadapted(weights, RGB, NAMES), expected[expected.scores > 0.025], 1e-5)
    with pytest.raises(UserError, match="Name fewer classes"):
        load_detector(weights, classes=["traffic light"] * 6)


@pytest.mark.parametrize("family", ["detr", "rt_detr", "owlvit", "owlv2", "grounding_dino"])
def test_each_family_adapts_draws_and_labels(family, hub_model, cli, tmp_path):
    folder = write_folder(tmp_path / "in", random_scenes(2))
    names = ["--classes", write_text(tmp_path / "names.txt", "person\ncar")]
    for method in ("auto", "views"):
        words = "--weights", hub_model(family), "--output", tmp_path / method, "--draw", "--labels"
        status, _, err = cli("predict", *words, *names, folder, {"TEST.ADAPT.METHOD": method})
        assert status == 0, err
        entries = json.loads((tmp_path / method / "predictions.json").read_text())
        threshold = {"o": 0.1, "g": 0.25}.get(family[0], 0.5)
        labelled = json.loads((tmp_path / method / "labels.json").read_text())
        assert f"{threshold}" in labelled["info"]["description"]
        sure = [entry for entry in entries if entry["score"] >= threshold]
        assert entries and len(labelled["annotations"]) <= len(sure)
        assert bool(sure) == bool(labelled["annotations"]) == ("No box was" not in err)


def test_auto_keeps_the_best_of_an_open_vocabulary_models_repeats(hub_model):
    detector = load_detector(hub_model("owlvit"), classes=NAMES)
    kept = AdaptivePredictor(detector).detect_rgb(RGB)["instances"]
    same_class = kept.pred_classes[:, None] == kept.pred_classes
    assert (pairwise_iou(kept.pred_boxes, kept.pred_boxes) * same_class).triu(1).max() <= 0.3
    assert kept.scores[0] == detector.detect_rgb(RGB).scores[0]


def test_views_leave_the_boxes_of_a_model_without_nms_where_they_are(hub_model):
    detector = load_detector(hub_model("detr"))
    plain, fused = (
        detector.detect_rgb(RGB),
        AdaptivePredictor(detector).detect_rgb(RGB)["instances"],
    )
    assert pairwise_iou(plain.pred_boxes, fused.pred_boxes).amax(1).min() > 0.999


def test_statistics_finds_the_norms_of_another_library(hub_model):
    detector = load_detector(hub_model("detr"), opts=["TEST.ADAPT.METHOD", "statistics"])
    with pytest.raises(UserError, match="hold no statistics"):
        AdaptivePredictor(detector)
    for name, buffer in detector.named_buffers():
        if name.endswith("running_mean"):
            buffer.fill_(0.1)
    plain, adapted = detector.detect_rgb(RGB), AdaptivePredictor(detector).detect_rgb(RGB)
    assert not torch.equal(adapted["instances"].scores, plain.scores)


def test_sizes_and_limits_can_be_set_where_they_apply(hub_model):
    opts = ["INPUT.MIN_SIZE_TEST", 35, "TEST.DETECTIONS_PER_IMAGE", 3]
    detector = load_detector(hub_model("detr"), opts=opts)
    assert (detector.prepare(RGB).shape, len(detector.detect_rgb(RGB))) == ((3, 35, 45), 3)
    with pytest.raises(UserError, match="one size"):
        load_detector(hub_model("rt_detr"), opts=opts)
    with pytest.raises(UserError, match="cannot take a picture of 3000x1"):
        detector.detect_rgb(np.zeros((1, 3000, 3), np.uint8))


def test_what_is_no_whole_detector_is_refused(hub_model, tmp_path):
    from safetensors.torch import load_file, save_file

    with pytest.raises(UserError, match="List that for --classes"):
        load_detector(hub_model("owlvit"))
    with pytest.raises(UserError, match="detects N/A, person, car, kite, not dog"):
        load_detector(hub_model("detr"), classes=["dog"])
    with pytest.raises(UserError, match=r"no config\.json"):
        load_detector(tmp_path)
    file = shutil.copytree(hub_model("detr"), tmp_path / "copy") / "model.safetensors"
    state = load_file(file)
    save_file({k: v for k, v in state.items() if "class_labels" not in k}, file)
    with pytest.raises(UserError, match="lacks weights such as class_labels"):
        load_detector(file.parent)
    file.unlink()
    torch.save(state, file.with_name("pytorch_model.bin"))
    with pytest.raises(UserError, match="needs safetensors"):
        load_detector(file.parent)


def test_a_folders_own_code_is_never_run(hub_model, tmp_path):
    folder = shutil.copytree(hub_model("detr"), tmp_path / "copy")
    write_text(folder / "own.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    write_text(folder / "config.json", json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(UserError, match="cannot be loaded"):
        load_detector(folder)
    assert not (tmp_path / "ran").exists()


def test_an_open_vocabulary_teacher_labels_the_students_classes_at_its_own_threshold(
    hub_model, data, save_detector, tmp_path
):
    own = {"MODEL.WEIGHTS": save_detector("baseline"), "OUTPUT_DIR": tmp_path / "run"}
    own |= {"SELF_TRAINING.TEACHER": hub_model("owlvit"), "DATASETS.TEST": ()}
    trainer = Trainer(tiny_config("self_training", data, own))
    trainer.train()
    assert trainer.cfg.SELF_TRAINING.THRESHOLD == 0.1
    assert trainer.storage.history("teacher/labels_per_picture").global_avg() > 0


def test_a_hub_model_is_evaluated_like_any_other(hub_model, data, cli, tmp_path):
    own = {"MODEL.WEIGHTS": hub_model("detr"), "DATASETS.TEST": data["DATASETS.TEST"]}
    status, out, err = cli("train", "--eval-only", own, {"OUTPUT_DIR": tmp_path})
    assert status == 0 and "AP50" in out, err
    assert cli("report", tmp_path, "--output", tmp_path / "report")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook/detr-resnet-50", "google/owlvit-base-patch32"])
def test_the_published_models_give_the_detections_of_transformers_offline_too(name, tmp_path):
    file = load_dataset(write_scenes(tmp_path, 1, seed=3, shifted=False)).records[0]["file_name"]
    pixels, classes = np.array(Image.open(file)), ["tree", "boat", "house"] * ("owl" in name)
    prompts = [f"a photo of a {each}" for each in classes]
    expected, _ = by_transformers(name, pixels, 0.01 if classes else 0.05, prompts)
    assert_same_instances(unadapted(f"hf://{name}", pixels, classes), as_instances(expected), 1e-5)
    code = f"import oshot_sga; oshot_sga.load_detector('hf://{name}', classes={classes})"
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
