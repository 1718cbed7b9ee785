import os
from ast import literal_eval
from pathlib import Path

import numpy as np
import pytest
import yaml
from detectron2.data import DatasetCatalog
from PIL import Image

from oshot_sga.data import load_dataset
from oshot_sga.data.benchmarks import BENCHMARKS
from oshot_sga.utils.errors import UserError
from tests import trees
from tests.trees import SCENES, boxes_of

OVERLAYS = sorted((Path(__file__).parents[2] / "configs/datasets").glob("*.yaml"))


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    return tmp_path


def crowds(record):
    return [(a["iscrowd"], a["difficult"]) for a in record["annotations"]]


@pytest.mark.parametrize(
    ("name", "folder", "split", "classes"),
    [
        ("voc2007_trainval", "VOC2007", "trainval", 20),
        ("voc2012_val", "VOCdevkit/VOC2012", "val", 20),
        ("clipart_test", "clipart", "test", 20),
        ("comic_train", "comic", "train", 6),
        ("watercolor_test", "watercolor", "test", 6),
    ],
)
def test_voc_layouts(root, name, folder, split, classes):
    trees.write_voc(root / folder, split=split)
    dataset = load_dataset(name)
    assert (len(dataset.classes), boxes_of(dataset)) == (classes, list(SCENES.values()))
    assert DatasetCatalog.get(name) == dataset.records


def test_clipart_as_a_whole_and_as_a_hundred(root):
    trees.write_voc(root / "clipart", {"train": []}, "train")
    trees.write_voc(root / "clipart", {str(n): [] for n in range(102)}, "test", size=(8, 8))
    assert len(load_dataset("clipart_all").records) == 103
    assert load_dataset("clipart100").records == load_dataset("clipart_test#100").records


def test_the_extra_split_is_unlabelled(root):
    trees.write_voc(root / "comic", {"a": [("person", (0, 0, 1, 1))]}, "extra")
    assert not load_dataset("comic_extra").labelled


def test_people_art(root):
    scenes = {"ArtNouveau(Modern)/a b": [("person", (3, 4, 50, 60))], "Cubism/none": []}
    trees.write_people_art(root / "PeopleArt", scenes)
    dataset = load_dataset("people_art_val")
    assert [record["image_id"] for record in dataset.records] == list(scenes)
    assert (boxes_of(dataset), dataset.problems) == (list(scenes.values()), [])


def test_photo_art(root):
    one, two = (0, 0, 20, 30), (40, 50, 128, 96)
    trees.write_photo_art(root / "PhotoArt50", "028.camel", {"028p_0001": [one]})
    boxes = {"064a_0001": [one, two], "064p_0001": [two]}
    trees.write_photo_art(root / "PhotoArt50", "064.elephant-101", boxes)
    assert boxes_of(load_dataset("photo_art_photos")) == [[("camel", one)], [("elephant", two)]]
    art = load_dataset("photo_art_art")
    assert art.classes == ["camel", "elephant"]
    assert boxes_of(art) == [[("elephant", one), ("elephant", two)]]


def test_cityscapes_boxes_what_is_visible_in_every_weather(root):
    instances = {
        26000: (10, 10, 60, 50),
        25001: (40, 0, 70, 96),  # a rider who hides the car's right end
        24: (100, 20, 128, 30),  # a group of people
        29000: (0, 60, 9, 70),  # a caravan, which is not scored
    }
    trees.write_cityscapes(root / "cityscapes", instances, fog=["0.01", "0.02"])
    expected = [
        ("person", (100, 20, 128, 30)),
        ("rider", (40, 0, 70, 96)),
        ("car", (10, 10, 40, 50)),
    ]
    clear, foggy = load_dataset("cityscapes_val"), load_dataset("foggy_cityscapes_0.02_val")
    assert boxes_of(clear) == boxes_of(foggy) == [expected]
    assert crowds(clear.records[0]) == [(1, 0), (0, 0), (0, 0)]
    assert foggy.records[0]["file_name"].endswith("beta_0.02.png")
    with pytest.raises(UserError, match="leftImg8bit_foggy"):
        load_dataset("foggy_cityscapes_0.005_val")


def test_cityscapes_ignores_each_group_and_not_the_street_between(root):
    trees.write_cityscapes(root / "cityscapes", {})
    (file,) = root.rglob("*instanceIds.png")
    ids = np.full((96, 128), 7, np.uint16)
    ids[30:60, :20] = ids[40:70, 100:] = 26
    ids[:, 110] = 17  # a pole
    Image.fromarray(ids).save(file)
    dataset = load_dataset("cityscapes_val")
    assert boxes_of(dataset) == [[("car", (0, 30, 20, 60)), ("car", (100, 40, 128, 70))]]
    assert crowds(dataset.records[0]) == [(1, 0), (1, 0)]


def test_kitti_keeps_cars_and_ignore_regions(root):
    scene = [("Car", (1.5, 2, 30, 40)), ("Van", (5, 5, 50, 50)), ("DontCare", (60, 10, 90, 20))]
    trees.write_kitti(root / "kitti", {"000000": scene})
    dataset = load_dataset("kitti_train")
    assert boxes_of(dataset) == [[("car", (1.5, 2, 30, 40)), ("car", (60, 10, 90, 20))]]
    assert crowds(dataset.records[0]) == [(0, 0), (1, 0)]


def test_detrac_keeps_the_night_and_its_ignored_regions(root):
    car, region = (10.5, 20, 40, 50), (0, 0, 128, 8)
    trees.write_detrac(root / "detrac", "MVI_1", {1: [car]}, weather="sunny")
    trees.write_detrac(root / "detrac", "MVI_2", {3: [car], 4: []}, ignored=[region])
    dataset = load_dataset("detrac_night_train")
    assert [r["image_id"] for r in dataset.records] == ["MVI_2/img00003", "MVI_2/img00004"]
    assert boxes_of(dataset) == [[("car", car), ("car", region)], [("car", region)]]
    assert crowds(dataset.records[0]) == [(0, 0), (1, 0)]


@pytest.mark.parametrize("nested", [False, True])
def test_detrac_with_one_folder_of_pictures(root, nested):
    trees.write_detrac(root / "old", "MVI_2", {3: [(10, 20, 40, 50)]})
    labels = "DETRAC-Train-Annotations-XML"
    for old, new in [("Insight-MVT_Annotation_Train", "DETRAC-Images"), (labels, labels)]:
        os.renames(root / "old" / old, root / "detrac" / new / (new if nested else ""))
    assert boxes_of(load_dataset("detrac_night_train")) == [[("car", (10, 20, 40, 50))]]


def test_a_missing_download_says_where_it_belongs_and_where_it_comes_from(root):
    for name in BENCHMARKS:
        with pytest.raises(UserError, match=f"should be in {root}/.* It comes from "):
            load_dataset(name)


@pytest.mark.parametrize("overlay", OVERLAYS, ids=lambda path: path.stem)
def test_overlays_name_known_data_sets(overlay):
    datasets = yaml.safe_load(overlay.read_text())["DATASETS"]
    for key in ("TRAIN", "TARGET", "TEST"):
        assert {name.partition("#")[0] for name in literal_eval(datasets[key])} <= set(BENCHMARKS)
