from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oshot_sga.data import frames, read_picture
from oshot_sga.data.frames import pictures_of
from oshot_sga.data.holding_out import hold_out
from tests.trees import write_picture, write_text
from tests.videos import cut_short, moving_square, write_video


def test_pictures_and_frames_come_in_order_and_again_the_same(tmp_path):
    given = list(moving_square(4))
    first, last = write_picture(tmp_path / "a.jpg"), write_picture(tmp_path / "z.jpg")
    clips = [write_video(tmp_path / "b/v.mp4", given), write_video(tmp_path / "c/v.mp4", given[1:])]
    write_text(tmp_path / "d.mp4", "")
    cut_short(Path(write_picture(tmp_path / "e.jpg")), 0.9)
    records, messages = pictures_of([str(tmp_path), str(first), clips[0]], tmp_path / "frames")
    assert [(x.get("video", x["file_name"]), x.get("frame")) for x in records] == [
        (str(first), None),
        *((clips[0], number) for number in range(4)),
        *((clips[1], number) for number in range(3)),
        (str(last), None),
    ]
    assert len({x["image_id"] for x in records}) == 9
    assert [Path(x.partition(": ")[0]).name for x in messages] == ["d.mp4", "e.jpg"]
    assert (records[3]["width"], records[3]["height"]) == (96, 64)
    assert np.abs(read_picture(records[3]["file_name"]).astype(int) - given[2]).mean() < 4
    again = pictures_of([str(tmp_path), str(first), clips[0]], tmp_path / "frames")
    assert again == (records, messages)

    write_text(Path(records[3]["file_name"]), "mine")
    with pytest.raises(FileExistsError, match="will not be replaced"):
        pictures_of(clips, tmp_path / "frames")
    assert Path(records[3]["file_name"]).read_text() == "mine"


@pytest.mark.parametrize(
    ("enough", "most", "stride"), [(200, 300, 1), (20, 30, 3), (2, 30, 5), (2, 4, 15)]
)
def test_a_longer_video_is_sampled_more_thinly(enough, most, stride, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_ENOUGH", enough)
    monkeypatch.setattr(frames, "_MOST", most)
    clip = write_video(tmp_path / "a.mp4", moving_square(60), rate=10)
    records, _ = pictures_of([clip], tmp_path / "frames")
    assert [record["frame"] for record in records] == list(range(0, 60, stride))


def test_noise_makes_no_new_frame_but_a_small_moving_object_does(tmp_path):
    scenes = np.repeat(list(moving_square(3, (1280, 720), side=8, step=20)), 2, axis=0)
    noisy = (scenes + np.random.default_rng(0).integers(-4, 5, scenes.shape, np.int16)).clip(0, 255)
    clip = write_video(tmp_path / "a.mkv", noisy.astype(np.uint8), codec="ffv1")
    assert [x["frame"] for x in pictures_of([clip], tmp_path / "frames")[0]] == [0, 2, 4]


def saved(folder, pictures):
    records = [{"file_name": str(folder / f"{n}.jpg"), "n": n} for n in range(len(pictures))]
    for record, picture in zip(records, pictures, strict=True):
        picture.save(record["file_name"], quality=60 + record["n"] % 30)
    return records


def unrelated(count):
    cells = np.random.default_rng(0).integers(0, 255, (count, 9, 12), np.uint8)
    return [Image.fromarray(x).resize((96, 72)) for x in cells]


def numbers(records):
    return np.array([record["n"] for record in records])


def test_unrelated_pictures_are_all_used(tmp_path):
    records = saved(tmp_path, unrelated(100))
    training, held = hold_out(records, 0.2, 1000)
    assert sorted([*numbers(training), *numbers(held)]) == list(range(100))
    assert numbers(held).tolist() == [start + n for start in (10, 35, 60, 85) for n in range(5)]
    assert len(hold_out(records, 0.2, 7)[1]) == 7
    assert [tuple(map(len, hold_out(records[:n], 0.2, 9))) for n in range(3)] == [
        (0, 0),
        (1, 0),
        (1, 1),
    ]


def test_no_copy_of_a_held_out_picture_is_trained_on(tmp_path):
    originals = unrelated(61)
    copies = [x.transpose(n % 7).resize((150, 60)) for n, x in enumerate(originals[:42])]
    training, held = hold_out(saved(tmp_path, originals + copies), 0.2, 1000)
    assert len(held) == 21
    assert numbers(training).tolist() == [n for n in range(103) if n % 61 not in numbers(held) % 61]


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_fixed_camera_leaves_most_frames_for_training(shuffled, tmp_path):
    pictures = [Image.fromarray(x) for x in moving_square(150, (640, 120), side=10, step=4)]
    if shuffled:
        pictures = [pictures[n] for n in np.random.default_rng(0).permutation(150)]
    training, held = hold_out(saved(tmp_path, pictures), 0.15, 1000)
    assert len(training) > 75 and len(held) >= (5 if shuffled else 22)
    assert np.abs(numbers(training)[:, None] - numbers(held)).min() > 3


def test_copies_of_one_picture_are_not_held_out(tmp_path):
    records = saved(tmp_path, unrelated(1)) * 10
    assert hold_out(records, 0.2, 5) == (records, [])


def test_a_dated_folder_beside_a_video_is_not_taken_for_its_frames(tmp_path):
    write_video(tmp_path / "in/gate.mp4", moving_square(2))
    own = write_picture(tmp_path / "in/gate-20240115/000000.jpg")
    records, _ = pictures_of([str(tmp_path / "in")], tmp_path / "frames")
    assert [x["file_name"] for x in records if "video" not in x] == [str(own)]
