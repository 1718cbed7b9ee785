import numpy as np

from oshot_sga.data.drawing import draw_boxes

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


def test_no_boxes_and_odd_ones():
    assert np.array_equal(draw_boxes(BLACK, [], [], []), BLACK)
    boxes = [(5, 5, 5, 5), (90, 90, 10, 10), (-50, -50, 500, 500)]
    assert draw_boxes(BLACK, boxes, ["", "猫", "a\nb"]).size == (120, 100)
