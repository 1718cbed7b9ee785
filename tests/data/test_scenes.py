import numpy as np

from oshot_sga.data import load_dataset, read_record
from oshot_sga.data.scenes import write_scenes
from tests.trees import boxes_of


def test_shifted_scenes_are_the_same_scenes_with_less_contrast(tmp_path):
    clean, again, shifted, other = (
        load_dataset(write_scenes(tmp_path / str(number), 12, seed, shift))
        for number, (seed, shift) in enumerate([(0, False), (0, False), (0, True), (1, False)])
    )
    assert (clean.classes, clean.problems) == (["boat", "house", "tree"], [])
    assert boxes_of(clean) == boxes_of(shifted) != boxes_of(other)
    for scene in boxes_of(clean):
        assert 1 <= len(scene) <= 3
        assert all(28 <= x1 - x0 <= 70 and 28 <= y1 - y0 <= 70 for _, (x0, y0, x1, y1) in scene)

    a, b, c = (read_record(dataset.records[0]) for dataset in (clean, again, shifted))
    assert np.array_equal(a, b)
    assert c[..., 1].std() < 0.75 * a[..., 1].std()
    assert np.corrcoef(a[..., 1].ravel(), c[..., 1].ravel())[0, 1] > 0.5
