import logging

import numpy as np
import pytest
from PIL import Image

from oshot_sga.data import load_dataset, read_record
from oshot_sga.utils.errors import UserError
from tests.trees import (
    boxes_of,
    voc_xml,
    write_coco,
    write_picture,
    write_text,
    write_voc,
    write_yolo,
)

NEAR, FAR = [("car", (4, 6, 30, 40))], [("car", (70, 40, 120, 90))]


def test_odd_boxes_are_put_right_and_counted(tmp_path, caplog, monkeypatch):
    logger = logging.getLogger("oshot_sga")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    corners = [(60, 50, 10, 10), (5, 5, 5, 9), (7, 7, 9, 7), (130, 0, 140, 9), (-9, 80, 20, 200)]
    dataset = load_dataset(write_coco(tmp_path, {"a": [("car", box) for box in corners]}))
    assert boxes_of(dataset) == [[("car", (10, 10, 60, 50)), ("car", (0, 80, 20, 96))]]
    for count in ("1 x an inverted", "2 x an empty", "1 x a box outside", "1 x a box that reached"):
        assert count in caplog.text


def test_voc_corners_count_from_one_even_if_inverted_and_a_point_is_empty(tmp_path):
    # In the file: (60, 50, 11, 11), (1, 1, 1, 1) and, from a 0-based tool, (0, 0, 9, 9).
    scene = [("car", (59, 49, 11, 11)), ("car", (0, 0, 1, 1)), ("car", (-1, -1, 9, 9))]
    dataset = load_dataset(write_voc(tmp_path, {"a": scene}))
    assert boxes_of(dataset) == [[("car", (10, 10, 60, 50)), ("car", (0, 0, 9, 9))]]
    assert len(dataset.problems) == 2


@pytest.mark.parametrize("write", [write_voc, write_coco, write_yolo])
def test_the_very_same_box_counts_once(tmp_path, write):
    distinct = [*NEAR, ("dog", NEAR[0][1]), ("car", (4, 6, 30, 41))]
    dataset = load_dataset(write(tmp_path, {"a": distinct + NEAR}))
    assert boxes_of(dataset) == [distinct]
    assert ["repeat" in problem.what for problem in dataset.problems] == [True]


def resize_pictures(root, size):
    for path in root.rglob("*.jpg"):
        Image.open(path).resize(size).save(path)


@pytest.mark.parametrize("write", [write_voc, write_coco, write_yolo])
@pytest.mark.parametrize("size", [(64, 48), (85, 64)])
def test_boxes_shrink_with_their_pictures_in_any_subset(tmp_path, write, size):
    spec = write(tmp_path, {"near": NEAR, "far": FAR})
    resize_pictures(tmp_path, size)
    for half in ("#tune", "#report"):
        (record,) = load_dataset(spec + half).records
        seen = bright_box(read_record(record))
        assert record["annotations"][0]["bbox"] == pytest.approx(seen, abs=1)


def test_boxes_that_cannot_be_on_the_stated_size_stay(tmp_path):
    spec = write_voc(tmp_path, {"near": NEAR, "far": FAR})
    for name, scene in [("near", NEAR), ("far", FAR)]:
        write_text(tmp_path / f"Annotations/{name}.xml", voc_xml(scene, (64, 48)))
    assert boxes_of(load_dataset(spec)) == [NEAR, FAR]


@pytest.mark.parametrize(
    ("scene", "size", "doubt"),
    [(NEAR, (64, 48), "boxes"), (FAR, (256, 192), "boxes"), (FAR, (64, 64), "cropped")],
)
def test_another_size_that_can_be_read_in_two_ways_stops(tmp_path, scene, size, doubt):
    spec = write_voc(tmp_path, {"a": scene})
    resize_pictures(tmp_path, size)
    with pytest.raises(
        UserError, match=rf"a\.xml: it states 128x96 .* {size[0]}x.*whether.*{doubt}"
    ):
        load_dataset(spec)


def bright_box(picture):
    ys, xs = np.nonzero(picture[..., 0] > 100)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def turned_voc(root, orientation, box, suffix=".png"):
    spec = write_voc(root, {"a": [("car", box)]}, suffix=suffix)
    exif = Image.Exif()
    exif[274] = orientation
    write_picture(root / f"JPEGImages/a{suffix}", [("car", box)], exif=exif)
    return spec


def assert_box_is_on_its_object(spec):
    (record,) = load_dataset(spec).records
    assert record["annotations"][0]["bbox"] == bright_box(read_record(record))


@pytest.mark.parametrize("orientation", range(5, 9))
@pytest.mark.parametrize(("box", "size"), [((9, 5, 60, 40), (128, 96)), ((70, 5, 120, 40), None)])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_boxes_drawn_on_the_stored_picture_turn_with_it(tmp_path, orientation, box, size, suffix):
    spec = turned_voc(tmp_path, orientation, box, suffix)
    write_text(tmp_path / "Annotations/a.xml", voc_xml([("car", box)], size))
    assert_box_is_on_its_object(spec)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("states_size", [True, False])
def test_boxes_drawn_on_the_upright_picture_stay(tmp_path, orientation, states_size):
    spec = turned_voc(tmp_path, orientation, (40, 5, 70, 40))
    upright = read_record({"file_name": tmp_path / "JPEGImages/a.png"})
    size = upright.shape[1::-1] if states_size else None
    write_text(tmp_path / "Annotations/a.xml", voc_xml([("car", bright_box(upright))], size))
    assert_box_is_on_its_object(spec)


def test_boxes_that_fit_only_upright_outweigh_the_stated_size(tmp_path):
    spec = turned_voc(tmp_path, 6, (70, 5, 120, 40))
    write_text(tmp_path / "Annotations/a.xml", voc_xml([("car", (56, 70, 91, 120))], (128, 96)))
    assert_box_is_on_its_object(spec)
