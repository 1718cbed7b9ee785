import re
import shutil

import pytest

from oshot_sga.data import list_pictures, load_dataset
from oshot_sga.utils.errors import UserError
from tests.trees import SCENES, boxes_of, voc_xml, write_folder, write_text, write_voc

CLEAN = list(SCENES.values())
FIRST = voc_xml(SCENES["000001"])


def test_corners_are_one_based_and_inclusive(tmp_path):
    spec = write_voc(tmp_path, {"a": []})
    write_text(
        tmp_path / "Annotations/a.xml",
        "<annotation><object><name>cat</name><difficult>1</difficult>"
        "<part><name>head</name><bndbox><xmin>3</xmin></bndbox></part>"
        "<bndbox><ymax>96</ymax><xmin>1</xmin><ymin>2.5</ymin><xmax>128</xmax></bndbox>"
        "</object></annotation>",
    )
    (record,) = load_dataset(spec).records
    assert record == {
        "file_name": str(tmp_path / "JPEGImages/a.jpg"),
        "image_id": "a",
        "height": 96,
        "width": 128,
        "annotations": [
            {
                "bbox": [0, 1.5, 128, 96],
                "bbox_mode": 0,
                "category_id": 0,
                "iscrowd": 1,
                "difficult": 1,
            }
        ],
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (voc_xml(SCENES["000001"], size=None), "utf-8"),
        (voc_xml(SCENES["000001"], size=(0, 0)), "utf-8"),
        (voc_xml(SCENES["000001"], size=(96, 128)), "utf-8"),
        (voc_xml(SCENES["000001"], size=(-1, -1)), "utf-8"),
        (FIRST.replace(">dog<", ">\r\n  DOG <").replace(">11<", "> 11.0 <"), "utf-8-sig"),
        (FIRST.replace(">0<", ">false<"), "utf-8"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?><!-- é -->' + FIRST, "latin-1"),
        ('<?xml version="1.0" encoding="UTF-16"?>' + FIRST, "utf-16"),
    ],
)
def test_annotations_as_tools_save_them(tmp_path, text, encoding):
    spec = write_voc(tmp_path)
    write_text(tmp_path / "Annotations/000001.xml", text, encoding)
    dataset = load_dataset(spec)
    assert (dataset.classes, boxes_of(dataset)) == (["car", "dog"], CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff000001\r\n\r\n  000002  ",
        "000001  1\n000002 -1\n",
        "000001,train\n000002,train\n,\n",
        '"000001"\t1\n"000002"\t1\n',
        "000001\n000002\n000001\n000001.jpg\n",
    ],
)
def test_split_files_as_people_save_them(tmp_path, text):
    spec = write_voc(tmp_path)
    write_text(tmp_path / "ImageSets/Main/test.txt", text)
    dataset = load_dataset(spec)
    assert [record["image_id"] for record in dataset.records] == ["000001", "000002"]
    assert boxes_of(dataset) == CLEAN


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".webp"])
def test_ids_may_hold_spaces_dots_and_folders(tmp_path, suffix):
    scenes = {"shot": CLEAN[0], "shot 1": CLEAN[1], "day.2/é v1.5": []}
    dataset = load_dataset(write_voc(tmp_path, scenes, suffix=suffix))
    assert [record["image_id"] for record in dataset.records] == list(scenes)
    assert boxes_of(dataset) == list(scenes.values())


@pytest.mark.parametrize(
    ("pictures", "labels", "split"),
    [
        ("", "", "all"),
        ("valid", "valid", "valid"),
        ("images", "Annotations", "all"),
        ("images", "xmls", "all"),
        ("photos", "boxes", "all"),
        ("", "boxes", "all"),
        ("photos", "Annotations", "all"),
        ("valid/photos", "valid/boxes", "valid"),
    ],
)
def test_exports_without_split_files(tmp_path, pictures, labels, split):
    write_folder(tmp_path / pictures, SCENES | {"nothing": []})
    write_text(tmp_path / pictures / "._000001.jpg", "macOS")
    for image_id, scene in SCENES.items():
        write_text(tmp_path / labels / f"{image_id}.xml", voc_xml(scene))
    dataset = load_dataset(f"{tmp_path}@{split}")
    assert boxes_of(dataset) == [*CLEAN, []]
    assert ["nothing.xml" in str(problem) for problem in dataset.problems] == [True]


def test_folders_that_could_pair_in_two_ways_are_refused(tmp_path):
    write_folder(tmp_path / "photos")
    for folder in ("first", "second"):
        write_text(tmp_path / folder / "000001.xml", FIRST)
    with pytest.raises(UserError, match=r"first with .*photos, or as .*second with"):
        load_dataset(f"{tmp_path}@all")


@pytest.mark.parametrize(
    ("tags", "corners", "expected"),
    [
        ("<occluded>0</occluded>", "40.0 30.0 80.0 50.5", (40, 30, 80, 50.5)),
        ("<occluded>0</occluded>", "41 31 80 50", (40, 30, 80, 50)),
        ("<occluded>0</occluded>", "41 31.7 80 50", (40, 30.7, 80, 50)),
        ("", "41.0 31.0 80.0 50.0", (40, 30, 80, 50)),
        (
            "<occluded>0</occluded><attributes><attribute><name>rotation</name>"
            "<value>90.0</value></attribute></attributes>",
            "40.0 30.0 80.0 50.0",
            (50, 20, 70, 60),
        ),
    ],
    ids=["CVAT", "VOC 2012", "VOC 2012 with a decimal", "a converter", "CVAT, rotated"],
)
def test_only_cvat_counts_from_zero(tmp_path, tags, corners, expected):
    spec = write_voc(tmp_path, {"a": []})
    sides = zip(("xmin", "ymin", "xmax", "ymax"), corners.split(), strict=True)
    box = "".join(f"<{side}>{value}</{side}>" for side, value in sides)
    text = f"<annotation><object><name>car</name>{tags}<bndbox>{box}</bndbox></object></annotation>"
    write_text(tmp_path / "Annotations/a.xml", text)
    assert boxes_of(load_dataset(spec)) == [[("car", expected)]]


def test_another_kind_of_xml_is_not_taken_for_empty_pictures(tmp_path):
    write_folder(tmp_path / "images")
    write_text(tmp_path / "annotations.xml", "<annotations/>")
    with pytest.raises(UserError, match=r"000001\.xml: no such file"):
        load_dataset(f"{tmp_path}@all")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid XML"),
        (FIRST.replace("bndbox", "polygon"), "object 1 has no <bndbox>"),
        (FIRST.replace(">dog<", "> <"), "object 2 has no <name>"),
        (FIRST.replace(">120<", "><"), "object 2 has no <xmax>"),
        (FIRST.replace(">120<", ">12,5<"), "'12,5'"),
        (FIRST.replace(">120<", ">nan<"), "'nan'"),
        (FIRST.replace(">0<", ">maybe<"), "<difficult> is 'maybe'"),
        (voc_xml([("car", (-0.9, -0.8, 0.5, 0.6))]), "fractions"),
        ('<!DOCTYPE a [<!ENTITY x "car">]>' + FIRST.replace("car", "&x;"), "EntitiesForbidden"),
        ('<?xml version="1.0" encoding="klingon"?>' + FIRST, "encoding"),
        ("<annotations/>", "not Pascal VOC"),
    ],
)
def test_damage_is_named_but_only_if_labels_are_wanted(tmp_path, text, cause):
    spec = write_voc(tmp_path)
    file = write_text(tmp_path / "Annotations/000001.xml", text)
    with pytest.raises(UserError, match=f"^{re.escape(str(file))}: .*{cause}"):
        load_dataset(spec)
    unlabelled = load_dataset(spec, labels=False)
    assert not unlabelled.labelled
    assert ["annotations" in record for record in unlabelled.records] == [False, False]


@pytest.mark.parametrize("name", ["JPEGImages/000002.jpg", "Annotations/000002.xml"])
def test_a_missing_file_is_named(tmp_path, name):
    spec = write_voc(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(UserError, match=name):
        load_dataset(spec)
    assert len(list_pictures(spec)) == 2


def test_two_pictures_for_one_id_are_refused(tmp_path):
    write_voc(tmp_path, suffix=".png")
    with pytest.raises(UserError, match=r"000001\.jpg or 000001\.png"):
        load_dataset(write_voc(tmp_path))


@pytest.mark.parametrize("ending", ["", "@", "@tset"])
def test_a_wrong_split_lists_the_right_ones(tmp_path, ending):
    for split in ("train", "test"):
        write_voc(tmp_path, split=split)
    with pytest.raises(UserError, match="splits are: test, train"):
        load_dataset(f"{tmp_path}{ending}")


def test_a_tree_without_annotations_is_unlabelled(tmp_path):
    spec = write_voc(tmp_path)
    shutil.rmtree(tmp_path / "Annotations")
    assert not load_dataset(spec).labelled
