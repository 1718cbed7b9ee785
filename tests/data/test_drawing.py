from pathlib import Path

import numpy as np
import pytest
from matplotlib import get_data_path

from oshot_sga.data import fonts, load_dataset
from oshot_sga.data.drawing import draw_boxes
from oshot_sga.data.sheet import contact_sheet
from tests.trees import write_folder

BLACK = np.zeros((100, 120, 3), np.uint8)


def test_a_box_is_drawn_on_its_edge_pixels_of_a_copy():
    drawn = np.asarray(draw_boxes(BLACK, [(20, 40, 80, 90)], ["car"], [0.9]))
    assert np.flatnonzero(drawn[70].any(axis=1)).tolist() == [20, 79]
    assert np.flatnonzero(drawn[:, 75].any(axis=1)).tolist() == [40, 89]
    assert not BLACK.any()


def test_a_label_keeps_its_colour():
    boxes = [(20, 40, 50, 90), (60, 40, 90, 90)]
    one = draw_boxes(BLACK, boxes, ["car", "person"])
    other = draw_boxes(BLACK, boxes, ["Person", "car"])
    assert one.getpixel((20, 70)) == other.getpixel((60, 70)) != one.getpixel((60, 70))


@pytest.mark.parametrize("labels", ["éü", "жя", "αβ", "猫犬"])
def test_different_letters_look_different(tmp_path, labels):
    drawn = [np.asarray(draw_boxes(BLACK, [(5, 40, 80, 90)], [label])) for label in labels]
    ink = [picture.max(axis=2) < 100 for picture in drawn]
    assert not np.array_equal(*ink)
    folders = [write_folder(tmp_path / label, {label: []}) for label in labels]
    assert not np.array_equal(*(contact_sheet(load_dataset(folder)) for folder in folders))


def test_an_installed_font_gives_what_the_usual_one_lacks(monkeypatch):
    other = str(Path(get_data_path(), "fonts/ttf/STIXGeneral.ttf"))
    monkeypatch.setattr(fonts, "_installed_fonts", lambda: [__file__, other])
    monkeypatch.setattr(fonts, "_choose", fonts._choose.__wrapped__)
    text, font = fonts.legible("Ⓐ 0.9", 12)
    assert (text, font.path) == ("Ⓐ 0.9", other)
    assert fonts.legible("é猫", 12)[0] == "é[U+732B]"


def test_no_boxes_and_odd_ones():
    assert np.array_equal(draw_boxes(BLACK, [], [], []), BLACK)
    boxes = [(5, 5, 5, 5), (90, 90, 10, 10), (-50, -50, 500, 500)]
    assert draw_boxes(BLACK, boxes, ["", "猫", "a\nb"]).size == (120, 100)
