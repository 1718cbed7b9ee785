import pytest
import torch
from detectron2.structures import Boxes, Instances

from oshot_sga import AdaptivePredictor, Trainer, UserError
from oshot_sga.data import load_dataset
from oshot_sga.data.mapper import Mapper
from oshot_sga.teaching.teachers import FrozenTeacher
from tests.tiny import (
    CLASSES,
    FPN,
    assert_same_weights,
    picture,
    read_checkpoint,
    snapshot,
    tiny_config,
)
from tests.trees import write_voc


@pytest.fixture
def config(data, save_detector, tmp_path):
    own = {
        "DATASETS.TEST": (),
        "MODEL.WEIGHTS": save_detector("baseline"),
        "OUTPUT_DIR": tmp_path / "run",
        "SELF_TRAINING.THRESHOLD": 0.1,
    }
    return lambda *settings: tiny_config("self_training", data, own, *settings)


def test_the_teacher_is_the_moving_average_and_becomes_the_final_model(config, tmp_path):
    trainer = Trainer(config({"SOLVER.AVERAGE_SPAN": 1.0, "SOLVER.BASE_LR": 0.05}))
    trainer.resume_or_load(resume=False)
    expected, students = snapshot(trainer.detector), []
    trainer.optimizer.register_step_post_hook(
        lambda *_: students.append(snapshot(trainer.detector))
    )
    trainer.train()
    for student in students:
        expected = {name: 0.75 * mean + 0.25 * student[name] for name, mean in expected.items()}
    final = read_checkpoint(tmp_path / "run/model_final.pth")["model"]
    torch.testing.assert_close(final, expected)
    assert not torch.allclose(
        final["roi_heads.res5.0.conv1.weight"], students[-1]["roi_heads.res5.0.conv1.weight"]
    )
    assert trainer.storage.history("loss_cls_target").global_avg() > 0
    assert trainer.storage.history("teacher/labels_per_picture").global_avg() > 0


def test_without_source_data_a_frozen_teacher_labels_each_picture_once(config, monkeypatch):
    labelled, detect = [], AdaptivePredictor.detect_rgb

    def counting(self, picture, name):
        labelled.append((name, snapshot(self.model)))
        return detect(self, picture, name)

    monkeypatch.setattr(AdaptivePredictor, "detect_rgb", counting)
    trainer = Trainer(
        config({"DATASETS.TRAIN": (), "MODEL.CLASS_NAMES": (), "SOLVER.MAX_ITER": 12})
    )
    trainer.train()
    assert len(labelled) == len({name for name, _ in labelled}) == 5
    assert_same_weights(labelled[-1][1], labelled[0][1])
    assert "loss_cls" not in trainer.storage.histories()


def test_another_architecture_teaches_by_class_name_and_its_boxes_follow_the_view(
    config, save_detector, tmp_path
):
    classes = {"MODEL.CLASS_NAMES": ("bird", "Person", "auto"), "INPUT.MIN_SIZE_TEST": 96}
    settings = {
        "SELF_TRAINING.TEACHER": save_detector("baseline", FPN, classes, file="teacher/model.pth"),
        "DATASETS.SYNONYMS": (("auto", "car"),),
    }
    cfg = config(settings)
    teacher = FrozenTeacher(cfg, CLASSES)
    assert teacher.predictor.cfg.INPUT.MIN_SIZE_TEST == 96
    found = Instances(
        (96, 128),
        pred_boxes=Boxes(torch.tensor([[10.0, 10, 60, 50]]).repeat(4, 1)),
        pred_classes=torch.tensor([0, 1, 2, 1]),
        scores=torch.tensor([0.9, 0.9, 0.9, 0.05]),
    )
    teacher.predictor.detect_rgb = lambda *_: {"instances": found}
    record = load_dataset(write_voc(tmp_path / "voc", {"a": [("car", (10, 10, 60, 50))]})).records[
        0
    ]
    places = set()
    for _ in range(20):
        view = Mapper(cfg)(record)
        labels = teacher(view)
        assert labels.gt_classes.tolist() == [2, 0]
        torch.testing.assert_close(labels.gt_boxes.tensor[:1], view["instances"].gt_boxes.tensor)
        places.add(labels.gt_boxes.tensor[0, 0].item())
    assert len(places) == 2  # mirrored and not


def test_what_cannot_teach_is_refused(config, save_detector):
    birds = save_detector("baseline", {"MODEL.CLASS_NAMES": ("a", "b", "c")}, file="t/model.pth")
    with pytest.raises(UserError, match="no class in common"):
        Trainer(config({"SELF_TRAINING.TEACHER": birds}))
    with pytest.raises(UserError, match="starts from a trained detector"):
        Trainer(config({"MODEL.WEIGHTS": ""})).train()


def test_a_teacher_that_labels_nothing_teaches_nothing_and_says_so(config, monkeypatch, tmp_path):
    silent = {"DATASETS.TRAIN": (), "SELF_TRAINING.THRESHOLD": 1.0, "SOLVER.WEIGHT_DECAY": 0}
    trainer = Trainer(cfg := config(silent))
    trainer.train()
    torch.testing.assert_close(
        dict(snapshot(trainer.detector)), read_checkpoint(cfg.MODEL.WEIGHTS)["model"]
    )
    monkeypatch.setattr("oshot_sga.teaching.teachers._PATIENCE", 3)
    with pytest.raises(UserError, match=r"Lower SELF_TRAINING\.THRESHOLD"):
        Trainer(config(silent, {"OUTPUT_DIR": tmp_path / "longer"})).train()


def test_the_first_labels_are_those_of_the_adapted_starting_model(config):
    trainer, targets = Trainer(config({"SOLVER.MAX_ITER": 1})), []
    trainer.resume_or_load(resume=False)
    starting = AdaptivePredictor.from_checkpoint(
        trainer.cfg.MODEL.WEIGHTS, ["MODEL.DEVICE", "cpu", "TEST.ADAPT.PRECISION", "fp32"]
    )
    trainer.detector.register_forward_pre_hook(
        lambda _, x: targets.extend(pair["target"] for pair in x[0] if "target" in pair)
    )
    trainer.train()
    found = starting.model([{"image": targets[0]["image"]}])[0]["instances"]
    expected = found.pred_boxes.tensor[found.scores >= 0.1]
    assert len(expected) > 0
    assert torch.equal(targets[0]["instances"].gt_boxes.tensor, expected)


def test_a_stock_detector_teaches_itself_only_under_its_own_class_names(config, tmp_path):
    torch.save({"model": read_checkpoint(config().MODEL.WEIGHTS)["model"]}, tmp_path / "stock.pth")
    stock = {"MODEL.WEIGHTS": tmp_path / "stock.pth"}
    with pytest.raises(UserError, match="does not name its classes"):
        Trainer(config(stock, {"MODEL.CLASS_NAMES": ()}))
    assert Trainer(config(stock)).data.classes == list(CLASSES)


def test_the_starting_weights_teach_with_their_rotation_head(config, save_detector):
    own = {"MODEL.WEIGHTS": save_detector("oshot", file="oshot/model.pth"), "DATASETS.TRAIN": ()}
    teacher = FrozenTeacher(config(own, {"SELF_TRAINING.TEACHER_METHOD": "rotation"}), CLASSES)
    assert teacher.predictor.model.method == "rotation"


def test_a_named_teacher_adapts_with_the_runs_settings(config, save_detector):
    own = {"SELF_TRAINING.TEACHER": save_detector(file="teacher/model.pth")}
    own |= {"TEST.ADAPT.VIEW_SCALES": (1.0, 0.5, 2.0), "SELF_TRAINING.TEACHER_METHOD": "views"}
    predictor, widths = FrozenTeacher(config(own), CLASSES).predictor, []
    predictor.model.model.backbone.register_forward_pre_hook(
        lambda _, x: widths.append(x[0].shape[3])
    )
    predictor(picture()["image"].permute(1, 2, 0).numpy())
    assert set(widths) == {40, 80, 160}
