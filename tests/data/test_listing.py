import json
import logging

import pytest
from PIL import Image, ImageFile

from oshot_sga.data import list_dataset, load_dataset, read_picture
from oshot_sga.data.drawing import is_drawing, save_drawing
from oshot_sga.utils.errors import UserError
from tests.trees import coco_content, write_folder, write_picture, write_text, write_voc, write_yolo

RED, BLUE = (Image.new("RGB", (16, 8), colour) for colour in ("red", "blue"))


def ids(dataset):
    return [record["image_id"] for record in dataset.records]


def coco_file(root, categories, **changes):
    write_folder(root)
    content = coco_content() | {"annotations": []} | changes
    content["categories"] = [{"id": id_, "name": name} for id_, name in categories]
    return str(write_text(root / "labels.json", json.dumps(content)))


@pytest.mark.parametrize("read", [load_dataset, list_dataset])
@pytest.mark.parametrize("subset", ["", "#1"])
def test_category_ids_are_the_files_own(tmp_path, read, subset):
    coco = coco_file(tmp_path / "coco", [(18, " hot  dog"), ("3", "car"), (40.0, "Car")])
    dataset = read(coco + subset)
    assert dataset.classes == ["car", "hot dog"]
    assert dataset.category_ids == {"car": 3, "hot dog": 18}
    assert read(write_yolo(tmp_path / "yolo") + subset).category_ids == {"car": 0, "dog": 1}
    assert read(write_voc(tmp_path / "voc") + subset).category_ids == {}
    assert read(coco_file(tmp_path / "coco", [("n01", "car")]) + subset).category_ids == {}


@pytest.mark.parametrize("annotations", [None, 5, [None, {"bbox": "?"}]])
def test_listing_needs_no_sound_labels(tmp_path, annotations):
    dataset = list_dataset(coco_file(tmp_path, [(7, "car")], annotations=annotations))
    assert (ids(dataset), dataset.category_ids) == ([1, 2], {"car": 7})
    assert ids(list_dataset(coco_file(tmp_path, [(7, None)]))) == [1, 2]


@pytest.mark.parametrize(
    ("name", "form"), [("a.mpo", "MPO"), ("a.jpe", "JPEG"), ("a.pnm", "PPM"), ("a.JP2", "JPEG2000")]
)
def test_rarer_endings_are_read(tmp_path, name, form):
    more = {"save_all": True, "append_images": [BLUE]} if form == "MPO" else {}
    RED.copy().save(tmp_path / name, form, **more)
    dataset = list_dataset(str(tmp_path))
    assert (ids(dataset), dataset.problems) == ([name], [])
    assert read_picture(tmp_path / name)[0, 0] == pytest.approx([255, 0, 0], abs=2)


def test_what_is_passed_over_is_counted_and_nothing_is_decoded(tmp_path, monkeypatch):
    unread, paged = ["a.MP4", "b.heif", "c.dng"], ["d.tif", "e.gif", "f.png", "g.webp"]
    for name in [*unread, "notes.txt"]:
        write_text(tmp_path / name, "")
    for name in paged:
        RED.copy().save(tmp_path / name, save_all=True, append_images=[BLUE.copy()])
    RED.copy().save(tmp_path / "single.tif")
    RED.copy().save(
        tmp_path / "with_preview.tif", save_all=True, append_images=[RED.copy()], tiffinfo={254: 1}
    )
    decoded = []
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda image: decoded.append(image))
    dataset = list_dataset(str(tmp_path))
    assert ids(dataset) == [*paged, "single.tif", "with_preview.tif"]
    expected = [(str(tmp_path / name), False) for name in unread + paged]
    assert [(problem.picture, problem.fatal) for problem in dataset.problems] == expected
    assert len(list_dataset(str(tmp_path / "d.tif")).problems) == 1
    assert decoded == []


def test_a_folder_with_nothing_to_read_says_why(tmp_path):
    write_text(tmp_path / "a/b.heic", "")
    with pytest.raises(UserError, match=r"b\.heic: .*save it as JPEG"):
        list_dataset(str(tmp_path / "a"))
    save_drawing(RED, tmp_path / "c/d.png")
    with pytest.raises(UserError, match="only pictures are drawings"):
        list_dataset(str(tmp_path / "c"))


def test_a_sheet_saved_among_labelled_pictures_is_not_one_of_them(tmp_path):
    write_voc(tmp_path / "voc")
    save_drawing(RED, tmp_path / "voc/JPEGImages/sheet.jpg")
    save_drawing(RED, tmp_path / "yolo/images/val/sheet.jpg")
    for spec in (f"{tmp_path}/voc@all", write_yolo(tmp_path / "yolo")):
        assert ids(load_dataset(spec)) == ["000001", "000002"]


def test_drawings_are_left_out_by_their_mark_and_not_by_their_place(tmp_path, caplog, monkeypatch):
    logger = logging.getLogger("oshot_sga")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, "oshot_sga")
    mine = write_picture(tmp_path / "drawn/mine.jpg")
    for name in ("a.JPG", "drawn/b.png", "other/c.webp"):
        save_drawing(RED, tmp_path / name)
        assert is_drawing(tmp_path / name)
    assert not any(map(is_drawing, [mine, tmp_path, tmp_path / "gone.jpg"]))
    dataset = list_dataset(str(tmp_path))
    assert (ids(dataset), dataset.problems) == (["drawn/mine.jpg"], [])
    assert caplog.text.count("left out 3 drawings") == 1
