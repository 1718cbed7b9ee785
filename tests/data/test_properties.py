import random

import pytest

from oshot_sga.data import load_dataset, parsing
from oshot_sga.utils.errors import UserError
from tests.trees import boxes_of, random_scenes, write_coco, write_voc, write_yolo


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("write", [write_voc, write_coco, write_yolo])
def test_boxes_read_back_as_they_were_written(tmp_path, write, seed):
    size = tuple(random.Random(seed).sample(range(17, 200), 2))
    scenes = random_scenes(6, seed, ("traffic light", "R&D", "猫"), size) | {"void": []}
    dataset = load_dataset(write(tmp_path, scenes, size=size))
    assert boxes_of(dataset) == list(scenes.values())
    assert {(record["width"], record["height"]) for record in dataset.records} == {size}
    assert dataset.problems == []


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_voc, "Annotations/000001.xml"),
        (write_voc, "ImageSets/Main/test.txt"),
        (write_voc, "JPEGImages/000001.jpg"),
        (write_coco, "annotations/instances_val2017.json"),
        (write_yolo, "labels/val/000001.txt"),
        (write_yolo, "data.yaml"),
    ],
)
def test_random_damage_gives_valid_boxes_or_a_message_with_a_path(tmp_path, write, name):
    spec, file, rng = write(tmp_path), tmp_path / name, random.Random(0)
    clean = file.read_bytes()
    for _ in range(150):
        start = rng.randrange(len(clean))
        patch = rng.choice([b"", b"\0", b"\xff", b"-", b"9e999", b"null", b"[]", b"\n", b" ", b"~"])
        file.write_bytes(clean[:start] + patch + clean[start + rng.choice([0, 1, 4, 10**6]) :])
        try:
            dataset = load_dataset(spec)
        except UserError as error:
            assert str(tmp_path) in str(error)
            continue
        for record in dataset.records:
            for x0, y0, x1, y1 in (a["bbox"] for a in record.get("annotations", [])):
                assert 0 <= x0 < x1 <= record["width"] and 0 <= y0 < y1 <= record["height"]


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    spec = write_voc(tmp_path)
    with (tmp_path / "Annotations/000001.xml").open("ab") as file:
        file.truncate(parsing.MAX_TEXT_MEGABYTES * 2**20 + 1)
    with pytest.raises(UserError, match=r"000001\.xml: larger than the limit"):
        load_dataset(spec)
