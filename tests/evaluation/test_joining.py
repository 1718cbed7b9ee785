import pytest

from oshot_sga.evaluation.joining import join
from oshot_sga.utils.errors import UserError

RECORDS = [(1, "/data/a/x.jpg"), (2, "/data/b/x.jpg"), (3, "/data/b/y.jpg")]
CASES = {
    "ids alone": ([(2, None), (3, None)], [1, 2]),
    "ids as strings": ([("2", None)], [1]),
    "a moved data set": ([(1, "/old/a/x.jpg"), (3, "/old/b/y.jpg")], [0, 2]),
    "renamed copies": ([(1, "fog/a/x_fog.png"), (3, "fog/b/y_fog.png")], [0, 2]),
    "copies of another type": ([("p", "fog/b/x.png"), ("q", "fog/a/x.PNG")], [1, 0]),
    "names without folders": ([(2, "x.jpg"), ("y", "y.jpg")], [1, 2]),
    "a split that overlaps": ([(1, "b/x.jpg"), (2, "b/y.jpg"), (3, "b/z.jpg")], [1, 2, None]),
    "a clash amid agreement": ([(1, "a/x.jpg"), (2, "b/x.jpg"), (3, "b/z.jpg")], [0, 1, None]),
    "a picture and its copy": (
        [(3, "b/y.jpg"), (3, "b/y_fog.jpg"), (4, "b/y.png")],
        [2, None, None],
    ),
    "loose pictures": ([("p", "b/x.jpg"), ("q", "a/x.jpg")], [1, 0]),
    "loose ids that collide": ([(1, "b/y.jpg"), (2, "a/x.jpg"), (3, "b/z.jpg")], [2, 0, None]),
    "Windows paths": ([("p", "C:\\data\\b\\x.jpg")], [1]),
    "a namesake outside the subset": ([(3, "b/y.jpg"), (9, "c/y.jpg")], [2, None]),
    "a name that could be either": ([("x", "elsewhere/x.jpg")], [None]),
}


def places_of(pictures, records):
    entries, records = (
        [{"image_id": image_id, "file_name": name} for image_id, name in side]
        for side in (pictures, records)
    )
    joined = join(entries, records)
    return [next((i for i, own in enumerate(joined) if each in own), None) for each in entries]


@pytest.mark.parametrize("case", CASES)
def test_entries_reach_their_pictures(case):
    pictures, expected = CASES[case]
    assert places_of(pictures, RECORDS) == expected


@pytest.mark.parametrize(
    ("picture", "record"),
    [
        (("ulm_1", "fog/ulm_1_left_beta_0.01.png"), ("ulm_1", "fog/ulm_1_left_beta_0.02.png")),
        ((1, "/old/validation/1.jpg"), (1, "/new/val/1.jpg")),
        ((1, "/train/data/val/1.jpg"), (1, "/test/data/val/1.jpg")),
        ((1, "cafe\u0301.jpg"), (2, "/data/caf\u00e9.jpg")),
        ((7, None), ("0007", "images/0007.jpg")),
        (("0007.jpg", None), ("day/0007", "images/day/0007.jpg")),
    ],
)
def test_one_picture_under_two_names(picture, record):
    assert places_of([picture], [record]) == [0]


@pytest.mark.parametrize(
    ("pictures", "records"),
    [
        ([(1, "a/p.jpg"), (2, "b/q.jpg")], RECORDS),
        ([(1, "c/x.jpg"), (2, "d/x.jpg")], RECORDS),
        ([(1, "a/x.jpg"), (2, "b/p.jpg"), (3, "b/q.jpg")], RECORDS),
        ([(1, "frame10.jpg")], [(1, "frame1.jpg")]),
        ([("1", "1_a.jpg")], [("1", "1_b.jpg")]),
        ([("1", "/d/images/train/1.jpg")], [("1", "/d/images/val/1.jpg")]),
        ([(1, "test2017/images/1.jpg")], [(1, "/d/valid/images/1.jpg")]),
    ],
)
def test_another_splits_pictures_are_refused_whatever_their_ids(pictures, records):
    with pytest.raises(UserError, match="made on other pictures"):
        places_of(pictures, records)


@pytest.mark.parametrize(
    ("ids", "expected"), [([1, 2], [1, 2]), ([1, 2, 3], [0, 1, 2]), ([1, 3, 9], [1, None, None])]
)
def test_numbers_in_names_stand_in_for_a_data_sets_own_ids_only_if_they_explain_all(ids, expected):
    records = [(i, f"{i + 1:04}.jpg") for i in range(3)]
    assert places_of([(i, None) for i in ids], records) == expected


@pytest.mark.parametrize(
    ("picture", "records"),
    [
        ((7, None), [("7", "7.jpg"), ("007", "007.jpg")]),
        ((7, None), [("a/07", "a/07.jpg"), ("b/07", "b/07.jpg")]),
        (("x", "x.jpg"), RECORDS),
    ],
)
def test_an_entry_that_fits_two_pictures_is_refused(picture, records):
    with pytest.raises(UserError, match=f"could be {records[0][1]} or {records[1][1]}"):
        places_of([picture], records)
