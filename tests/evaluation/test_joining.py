import pytest

from oshot_sga.evaluation.joining import join

RECORDS = [(1, "/data/a/x.jpg"), (2, "/data/b/x.jpg"), (3, "/data/b/y.jpg")]
CASES = {
    "ids alone": ([(2, None), (3, None)], [1, 2]),
    "ids as strings": ([("2", None)], [1]),
    "a moved data set": ([(1, "/old/a/x.jpg"), (3, "/old/b/y.jpg")], [0, 2]),
    "renamed copies": ([(1, "fog/x_fog.png"), (2, "fog/y_fog.png")], [0, 1]),
    "loose pictures": ([("p", "b/x.jpg"), ("q", "a/x.jpg")], [1, 0]),
    "loose ids that collide": ([(1, "b/y.jpg"), (2, "a/x.jpg"), (3, "b/z.jpg")], [2, 0, None]),
    "Windows paths": ([("p", "C:\\data\\b\\x.jpg")], [1]),
    "a namesake outside the subset": ([(3, "b/y.jpg"), (9, "c/y.jpg")], [2, None]),
    "a name that could be either": ([("x", "elsewhere/x.jpg")], [None]),
}


@pytest.mark.parametrize("case", CASES)
def test_entries_reach_their_pictures(case):
    pictures, expected = CASES[case]
    entries, records = (
        [{"image_id": image_id, "file_name": name} for image_id, name in side]
        for side in (pictures, RECORDS)
    )
    joined = join(entries, records)
    places = [next((i for i, own in enumerate(joined) if each in own), None) for each in entries]
    assert places == expected
