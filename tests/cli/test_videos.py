import json
import os
import signal
import weakref

import av
import numpy as np
import pytest
from PIL import Image

from oshot_sga import AdaptivePredictor
from oshot_sga.data import load_dataset
from oshot_sga.data.video import Video
from tests.trees import write_picture, write_text
from tests.videos import cut_short, moving_square, write_video


@pytest.fixture
def predict(cli, save_detector, tmp_path):
    weights = save_detector()

    def run(*words, output="out"):
        plain = {"TEST.ADAPT.METHOD": "none"}
        result = cli("predict", "--weights", weights, "--output", tmp_path / output, *words, plain)
        file = tmp_path / output / "predictions.json"
        return *result, json.loads(file.read_text()) if file.exists() else None

    return run


def decoded(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_a_frame_gets_what_the_same_picture_gets(predict, tmp_path):
    clip = write_video(tmp_path / "in/clip.mkv", moving_square(3, step=20))
    Image.fromarray(decoded(clip)[2]).save(tmp_path / "in/still.png")
    status, out, _, entries = predict(tmp_path / "in", "--draw", "--threshold", 0)
    assert (status, "1 picture and 3 frames of 1 video," in out) == (0, True)
    assert {(x["image_id"], x.get("frame"), x.get("time")) for x in entries} == {
        *((f"clip.mkv#{n}", n, n / 25) for n in range(3)),
        ("still.png", None, None),
    }
    of_frame, of_still = (
        [(x["bbox"], x["score"]) for x in entries if x["image_id"] == name]
        for name in ("clip.mkv#2", "still.png")
    )
    assert of_frame == of_still
    drawn = decoded(tmp_path / "out/drawn/clip.mkv.mp4")
    still = np.asarray(Image.open(tmp_path / "out/drawn/still.png"), int)
    assert len(drawn) == 3
    assert np.abs(drawn[2] - still).mean() < np.abs(decoded(clip)[2] - still).mean() / 2


def test_an_interrupted_video_goes_on_at_its_frame(predict, tmp_path, monkeypatch):
    clips = [write_video(tmp_path / f"{n}.mp4", moving_square(n, step=9)) for n in (2, 8)]
    expected, detect = (
        predict(*clips, "--draw", output="whole")[3],
        AdaptivePredictor.detect_prepared,
    )
    seen = []

    def stop_at_the_fifth(*args):
        seen.append(weakref.ref(args[1]))
        assert sum(pixels() is not None for pixels in seen) <= 3  # frames are let go of
        if len(seen) == 5:
            os.kill(os.getpid(), signal.SIGTERM)
        return detect(*args)

    monkeypatch.setattr(AdaptivePredictor, "detect_prepared", stop_at_the_fifth)
    assert predict(*clips, "--draw")[0] == 143
    assert [path.name for path in (tmp_path / "out/drawn").iterdir()] == ["2.mp4"]
    assert (predict(*clips, "--draw")[3], len(seen)) == (expected, 10)
    assert np.array_equal(*(decoded(tmp_path / x / "drawn/8.mp4") for x in ("out", "whole")))


def test_what_predict_wrote_is_replaced_and_is_no_input_but_a_users_video_stays(predict, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", moving_square(2))
    for _ in range(2):
        assert "0 pictures and 2 frames of 1 video" in predict(tmp_path, "--draw", "--labels")[1]
    assert "Give the original" in predict(tmp_path / "out/drawn/clip.mp4")[2]
    mine = write_video(tmp_path / "out/drawn/clip.mp4", moving_square(5))
    assert (predict(clip, "--draw")[0], len(decoded(mine))) == (2, 5)


@pytest.mark.parametrize("mixed", [False, True])
def test_labels_of_a_video_are_a_data_set_of_its_frames(mixed, predict, tmp_path):
    write_video(tmp_path / "in/clip.mp4", moving_square(3, step=20))
    if mixed:
        write_picture(tmp_path / "in/z.jpg")
    *_, err, entries = predict(tmp_path / "in", "--labels", "--threshold", 0)
    spec = err.partition("The labels are the data set ")[2].splitlines()[0]
    records = load_dataset(spec if mixed else str(tmp_path / "out/labels.json")).records
    assert len(records) == 3 + mixed and records[2]["file_name"].endswith("000002.jpg")
    best = next(x for x in entries if x.get("frame") == 2)
    assert records[2]["annotations"][0]["bbox"][:2] == pytest.approx(best["bbox"][:2], abs=0.01)


@pytest.fixture
def odd_videos(tmp_path):
    """A folder with a video that is cut short and one that is none, and the first one's frames."""
    noise = np.random.default_rng(0).integers(0, 255, (12, 48, 64, 3), np.uint8)
    clip = write_video(tmp_path / "in/cut.mkv", noise, codec="ffv1")
    cut_short(tmp_path / "in/cut.mkv", 0.4)
    write_text(tmp_path / "in/text.mp4", "no video")
    return tmp_path / "in", len(decoded(clip))


def test_predict_says_what_it_could_not_read(predict, odd_videos, tmp_path):
    folder, count = odd_videos
    status, out, err, entries = predict(folder, "--draw")
    assert (status, "(1 damaged or cut short), 1 skipped" in out) == (1, True)
    assert "cut.mkv: it is cut short" in err and "text.mp4: not a readable" in err
    assert {x["frame"] for x in entries} == set(range(count)) != set()
    (drawing,) = (tmp_path / "out/drawn").iterdir()
    assert len(list(Video(drawing))) == count


def test_inspect_counts_frames_and_lists_problems(cli, odd_videos, tmp_path):
    folder, count = odd_videos
    clip = str(folder / "cut.mkv")
    write_picture(folder / "a.jpg")
    status, out, _ = cli("inspect", folder, "--json", "--sheet", tmp_path / "sheet.png")
    summary = json.loads(out)
    facts = {"file": clip, "frames": count, "width": 64, "height": 48, "seconds": count / 25}
    assert (status, summary["images"], summary["videos"]) == (2, 1, [facts])
    assert [problem["fatal"] for problem in summary["problems"]] == [False, True]
    assert Image.open(tmp_path / "sheet.png").width == (count + 1) * 328
    status, out, _ = cli("inspect", clip)
    assert (status, f"{count} frames of 64x48" in out, "note: " in out) == (0, True, True)
