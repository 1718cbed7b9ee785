from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from oshot_sga.data import list_dataset, load_dataset, video
from oshot_sga.data.drawn_video import is_drawn_video, save_drawn_video
from oshot_sga.data.video import Video
from oshot_sga.utils.errors import UserError
from tests.trees import write_picture, write_text
from tests.videos import cut_short, moving_square, write_video


def differs(a, b):
    return np.abs(a.astype(int) - b).mean()


def noise(count):
    return np.random.default_rng(0).integers(0, 255, (count, 48, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "size"),
    [
        ("a.mp4", "libx264", "yuv420p", (96, 64)),
        ("a.MOV", "libx264", "yuv420p10le", (96, 64)),
        ("a.mkv", "libx264", "yuv444p", (97, 63)),
        ("a.webm", "libvpx-vp9", "yuv420p", (97, 63)),
        ("a.ts", "libx264", "yuv420p", (96, 64)),
        ("a.m2ts", "libx264", "yuv420p", (96, 64)),
        ("a.h264", "libx264", "yuv420p", (96, 64)),
        ("a.flv", "libx264", "yuv420p", (96, 64)),
        ("a.avi", "libx264", "yuv420p", (96, 64)),
        ("a.mpg", "mpeg2video", "yuv420p", (96, 64)),
        ("a.wmv", "wmv2", "yuv420p", (96, 64)),
        ("a.mjpeg", "mjpeg", "yuvj420p", (96, 64)),
    ],
)
def test_a_whole_video_gives_every_frame_and_no_complaint(name, codec, pixels, size, tmp_path):
    given = list(moving_square(12, size, step=7))
    clip = Video(write_video(tmp_path / name, given, codec=codec, pixels=pixels))
    frames = list(clip)
    assert ([frame.number for frame in frames], clip.damage) == (list(range(12)), None)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25, abs=1e-3)
    assert max(differs(frame.pixels(), x) for frame, x in zip(frames, given, strict=True)) < 5
    assert clip.measure()[0] == 12


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_rotation_flag_is_honoured(turns, mirrored, tmp_path):
    def flag(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)  # anticlockwise, then mirrored

    given = list(moving_square(2))
    frames = list(Video(write_video(tmp_path / "a.mp4", given, edit=flag)))
    expected = np.rot90(given[1], turns)[:, :: -1 if mirrored else 1]
    assert differs(frames[1].pixels(), expected) < 5


def test_pixels_become_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    (frame,) = Video(write_video(tmp_path / "a.mp4", moving_square(1), edit=widen))
    assert differs(frame.pixels(), next(moving_square(1)).repeat(2, 1)) < 6


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", {}),
        ("a.ts", {}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.mp4", {"movflags": "faststart"}),
        ("b.mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_a_truncated_video_gives_what_it_has_and_says_so(name, options, tmp_path):
    clip = Video(write_video(tmp_path / name, noise(40), **options))
    whole = [frame.pixels() for frame in clip]
    assert clip.damage is None
    cut_short(tmp_path / name, 0.66)
    frames = [frame.pixels() for frame in clip]
    assert 20 < len(frames) < 30 and np.array_equal(frames[:20], whole[:20])
    assert f"{len(frames)} frames" in clip.damage


def test_frames_after_damage_are_read(tmp_path):
    clip = Video(write_video(tmp_path / "a.mp4", noise(40)))
    last, data = list(clip)[-1].pixels(), bytearray((tmp_path / "a.mp4").read_bytes())
    data[len(data) // 3 : len(data) // 3 + 5000] = bytes(5000)
    (tmp_path / "a.mp4").write_bytes(data)
    assert np.array_equal(list(clip)[-1].pixels(), last) and "damaged" in clip.damage


def test_what_is_no_video_is_refused_with_its_reason(tmp_path, monkeypatch):
    write_video(tmp_path / "no_index.mp4", noise(10))
    cut_short(tmp_path / "no_index.mp4")
    write_text(tmp_path / "empty.mp4", "")
    write_text(tmp_path / "code.ts", "export const a = 1;\n")
    with av.open(str(tmp_path / "sound.mkv"), "w") as container:
        stream = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        silence.sample_rate = 8000
        container.mux(stream.encode(silence))
    write_video(tmp_path / "large.mp4", noise(1))
    monkeypatch.setattr(video, "MAX_MEGAPIXELS", 0.001)
    reasons = {"no_index.mp4": "index", "empty.mp4": "is empty", "code.ts": "not a readable"}
    reasons |= {"sound.mkv": "no video in it", "large.mp4": "megapixels", "gone.mp4": "no such"}
    for name, reason in reasons.items():
        with pytest.raises(UserError, match=f"{name}: .*{reason}"):
            list(Video(tmp_path / name))


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", noise(3))
    concat = write_text(tmp_path / "a.mp4", "ffconcat version 1.0\nfile other.ts\n")
    with av.open(str(concat)) as unguarded:
        assert len(list(unguarded.decode(video=0))) == 3
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"
    for playlist in (concat, write_text(tmp_path / "b.mp4", hls)):
        with pytest.raises(UserError, match="not a readable"):
            list(Video(playlist))


def test_a_drawn_video_keeps_uneven_timing_and_is_no_input(tmp_path):
    times, given = [0, 40, 50, 400, 1000, 1033], list(moving_square(6, (97, 63)))
    mine = write_video(tmp_path / "a.mp4", given, pixels="yuv444p", times=times)
    drawn = tmp_path / "drawn/a.mp4"
    save_drawn_video(((x, Image.fromarray(x.pixels())) for x in Video(mine)), drawn)
    with av.open(str(drawn)) as container:
        frames = list(container.decode(video=0))
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 98, 64)
    assert [frame.time * 1000 for frame in frames] == pytest.approx(times)
    assert differs(frames[0].to_ndarray(format="rgb24")[8, 8], (220, 30, 30)) < 4
    assert (is_drawn_video(drawn), is_drawn_video(mine)) == (True, False)
    assert [x["file_name"] for x in list_dataset(str(tmp_path), videos=True).records] == [mine]


def test_commands_without_video_say_so(tmp_path):
    clip = write_video(tmp_path / "a.mp4", noise(1))
    for spec in (clip, str(tmp_path)):
        with pytest.raises(UserError, match=r"a\.mp4: only `predict`"):
            load_dataset(spec)
    write_picture(tmp_path / "b.jpg")
    assert [problem.picture for problem in load_dataset(str(tmp_path)).problems] == [clip]
