from collections import Counter
from itertools import islice

import pytest
import torch

from oshot_sga import UserError, build_train_loader
from oshot_sga.data.training_set import TrainingSet
from oshot_sga.data.views import make_view
from tests.tiny import picture, tiny_config
from tests.trees import SCENES, write_coco, write_text, write_voc


def first(count, cfg, **options):
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(TrainingSet.from_config(cfg).classes)
    return [batch[0] for batch in islice(build_train_loader(cfg, **options), count)]


def test_each_epoch_shows_every_picture_once_in_a_new_order(data):
    names = [pair["file_name"] for pair in first(14, tiny_config("sga", data))]
    assert len(set(names[:7])) == len(set(names[7:])) == 7
    assert names[:7] != names[7:]


def test_a_batch_depends_only_on_its_number(data):
    strong = {"INPUT.STRONG_VIEW": 0.5}
    expected = first(9, tiny_config("sga", data, strong))[4:]
    found = first(5, tiny_config("sga", data, strong, {"DATALOADER.NUM_WORKERS": 2}), start=4)
    for pair, other in zip(found, expected, strict=True):
        assert torch.equal(pair["image"], other["image"])
        assert torch.equal(pair["target"]["image"], other["target"]["image"])


@pytest.mark.parametrize("zoom", [0.0, 1.0])
def test_boxes_stay_on_their_objects(zoom, tmp_path):
    source = write_voc(
        tmp_path, {"a": [("car", (10, 20, 34, 50))], "b": [("dog", (90, 6, 128, 40))]}
    )
    sizes = {"INPUT.MIN_SIZE_TRAIN": (96, 120, 200), "INPUT.ZOOM_IN": zoom}
    pairs = first(20, tiny_config("baseline", sizes, {"DATASETS.TRAIN": source}))
    shares = [x["instances"].gt_boxes.area().item() / x["image"][0].numel() for x in pairs]
    assert (max(shares) > 0.5) == bool(zoom)
    for pair in pairs:
        covered = torch.zeros(pair["image"].shape[1:], dtype=torch.bool)
        for left, top, right, bottom in pair["instances"].gt_boxes.tensor.round().int().tolist():
            covered[top:bottom, left:right] = True
        assert (covered == (pair["image"].float().mean(0) > 110)).float().mean() > 0.95


def test_target_labels_are_never_read(data, tmp_path):
    target = write_voc(tmp_path)
    write_text(tmp_path / "Annotations/000001.xml", "<damaged")
    for pair in first(4, tiny_config("sga", data, {"DATASETS.TARGET": target})):
        assert not {"annotations", "instances"} & pair["target"].keys()


def test_sources_are_joined_by_class_name_and_other_objects_dropped(save_detector, tmp_path):
    other = {"a": [("Person", (1, 1, 30, 30)), ("DOG", (40, 40, 80, 80))]}
    sources = {
        "DATASETS.TRAIN": (
            write_voc(tmp_path / "a", difficult=["car"]),
            write_coco(tmp_path / "b", other),
        )
    }

    def names(*settings, known=()):
        start = (
            {"MODEL.WEIGHTS": save_detector("baseline", {"MODEL.CLASS_NAMES": known})}
            if known
            else {}
        )
        found = TrainingSet.from_config(tiny_config("baseline", sources, start, *settings))
        return found.classes, [
            [found.classes[x["category_id"]] for x in r["annotations"]] for r in found.source
        ]

    assert names() == (["car", "dog", "Person"], [["dog"], ["dog"], ["Person", "dog"]])
    assert names({"MODEL.CLASS_NAMES": ("person",)}) == (["person"], [["person"]])
    assert names(known=["person", "dog", "car"]) == (
        ["person", "dog", "car"],
        [["dog"], ["dog"], ["person", "dog"]],
    )
    with pytest.raises(UserError, match="NEW_CLASSES"):
        names(known=["cat", "dog", "car"])


def test_a_picture_that_breaks_during_training_is_one_message(tmp_path):
    cfg = tiny_config(
        "baseline", {"DATASETS.TRAIN": write_voc(tmp_path), "DATALOADER.NUM_WORKERS": 1}
    )
    with pytest.raises(UserError, match="NUM_CLASSES is 3, but the classes are car, dog"):
        build_train_loader(cfg)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = 2
    batches = build_train_loader(cfg)
    write_text(tmp_path / "JPEGImages/000001.jpg", "gone")
    with pytest.raises(UserError, match=r"000001\.jpg") as error:
        list(islice(batches, len(SCENES)))
    assert "Traceback" not in str(error.value)


def test_grey_is_luminance_in_either_channel_order():
    image = picture()["image"]
    expected = (image * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(0).expand(3, -1, -1)
    for view in (make_view(image, "grey"), make_view(image.flip(0), "grey", "BGR")):
        torch.testing.assert_close(view.float(), expected, atol=1.1, rtol=0)


def test_each_source_is_drawn_equally_often_whatever_its_size(data):
    cfg = tiny_config("baseline", data)
    whole = TrainingSet.from_config(cfg)
    parts = TrainingSet(whole.classes, whole.source, [], (len(whole.source) - 1, 1))
    drawn = Counter(x[0]["image_id"] for x in islice(build_train_loader(cfg, parts), 12))
    assert drawn.pop(whole.source[-1]["image_id"]) == 6 == drawn.total()
    assert len(drawn) == min(6, len(whole.source) - 1)
