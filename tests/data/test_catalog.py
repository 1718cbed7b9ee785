from pathlib import Path

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog, get_detection_dataset_dicts
from detectron2.data.datasets import register_coco_instances, register_pascal_voc

from oshot_sga.data import list_pictures, load_dataset, register_dataset
from oshot_sga.utils.errors import UserError
from tests.trees import (
    SCENES,
    boxes_of,
    random_scenes,
    write_coco,
    write_folder,
    write_picture,
    write_text,
    write_voc,
)


@pytest.fixture(autouse=True)
def tidy_catalogs():
    before = [(catalog, set(catalog)) for catalog in (DatasetCatalog, MetadataCatalog)]
    yield
    for catalog, names in before:
        for name in set(catalog) - names:
            catalog.remove(name)


def ids(spec):
    return [record["image_id"] for record in load_dataset(spec).records]


def test_a_folder_is_searched_recursively_but_not_its_litter(tmp_path):
    root = tmp_path / "me@work#2"
    for name in ("b.JPG", "a/b.JPG", "a/c.png", ".thumbs/x.jpg", "__MACOSX/x.jpg", "._b.jpg"):
        write_picture(root / name)
    write_text(root / "Thumbs.db", "")
    (root / "a/up").symlink_to(root)
    assert ids(str(root)) == ["a/b.JPG", "a/c.png", "b.JPG"]
    assert not load_dataset(str(root)).labelled


def test_listing_opens_no_picture_and_keeps_the_path_as_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "~in/broken.jpg", "not a picture")
    assert list_pictures("~in") == [{"file_name": "~in/broken.jpg", "image_id": "broken.jpg"}]
    given = "./~in/broken.jpg"
    assert list_pictures(given) == [{"file_name": given, "image_id": given}]


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("clipart_tset", "Did you mean clipart_test"),
        ("no/such@train", "VOC_DIR@SPLIT"),
        ("", "Give"),
    ],
)
def test_an_unknown_data_set(spec, advice):
    with pytest.raises(UserError, match=advice):
        load_dataset(spec)


def test_an_empty_folder(tmp_path):
    with pytest.raises(UserError, match="no pictures"):
        load_dataset(str(tmp_path))


def test_halves_are_disjoint_and_depend_on_ids_alone(tmp_path):
    scenes = random_scenes(11)
    spec = write_voc(tmp_path / "a", scenes)
    copy = write_voc(tmp_path / "b", dict(reversed(scenes.items())))
    tune, report = ids(f"{spec}#tune"), ids(f"{spec}#report")
    assert (len(tune), sorted(tune + report)) == (5, list(scenes))
    assert sorted(ids(f"{copy}#tune")) == tune != list(scenes)[:5]
    assert set(ids(f"{spec}#report#2")) < set(report)


def test_samples_are_seeded_and_keep_the_classes_of_the_whole(tmp_path):
    spec = write_voc(tmp_path, {name: [(name, (1, 1, 9, 9))] for name in "abcdefghij"})
    assert ids(f"{spec}#4") == ids(f"{spec}#4:0") != ids(f"{spec}#4:3")
    sample = load_dataset(f"{spec}#4:3")
    assert sample.classes == list("abcdefghij")
    assert [scene[0][0] for scene in boxes_of(sample)] == ids(f"{spec}#4:3")
    assert len(sample.records) == 4


@pytest.mark.parametrize(("suffix", "advice"), [("3", "1 to 2"), ("0", "1 to 2"), ("val", "#tune")])
def test_a_subset_that_cannot_be(tmp_path, suffix, advice):
    with pytest.raises(UserError, match=advice):
        load_dataset(f"{write_voc(tmp_path)}#{suffix}")


def test_registering_twice_serves_detectron2_the_files_as_they_are_now(tmp_path):
    spec = write_voc(tmp_path)
    assert register_dataset(spec) == spec
    assert MetadataCatalog.get(spec).thing_classes == ["car", "dog"]
    write_voc(tmp_path, {"new": [("owl", (1, 1, 9, 9))]})
    register_dataset(spec)
    assert MetadataCatalog.get(spec).thing_classes == ["owl"]
    assert [record["image_id"] for record in get_detection_dataset_dicts([spec])] == ["new"]


def test_what_detectron2s_own_functions_register(tmp_path):
    register_coco_instances("mine/coco", {}, write_coco(tmp_path), tmp_path / "val2017")
    write_voc(tmp_path, difficult=["car"])
    register_pascal_voc("mine/voc", str(tmp_path), "test", 2007, class_names=["dog", "car"])
    for name in ("mine/coco", "mine/voc"):
        assert boxes_of(load_dataset(register_dataset(name))) == list(SCENES.values())
    voc = load_dataset("mine/voc")
    assert voc.classes == ["dog", "car"]
    assert [a["difficult"] for a in voc.records[0]["annotations"]] == [1, 0]


def test_a_registered_class_id_out_of_range(tmp_path):
    annotation = {"bbox": [1, 1, 9, 9], "bbox_mode": 0, "category_id": 1}
    record = {"file_name": write_picture(tmp_path / "a.jpg"), "annotations": [annotation]}
    DatasetCatalog.register("mine", lambda: [record])
    MetadataCatalog.get("mine").thing_classes = ["car"]
    with pytest.raises(UserError, match="category_id 1"):
        load_dataset("mine")


def test_a_name_comes_before_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(Path("mine"))
    DatasetCatalog.register("mine", lambda: [{"file_name": "mine/000002.jpg", "image_id": 7}])
    assert ids("mine") == [7]
