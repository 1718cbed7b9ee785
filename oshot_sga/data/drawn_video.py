"""Writing drawings as an H.264 video, with a mark that tells it from a user's."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

from PIL import Image

from oshot_sga.data.video import VideoFrame, open_video
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write

_MARK = "oshot-sga drawing"
_TICK = Fraction(1, 90000)  # in seconds; it divides the frames of every usual rate


def save_drawn_video(drawings: Iterable[tuple[VideoFrame, Image.Image]], path: Path) -> None:
    """Write an MP4 file whole or not at all, with each drawing at the time of its frame."""
    import av

    with atomic_write(path) as file, av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = _MARK
        # Without B-frames, the last frame's duration ends the file at any spacing of the others.
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        stream = container.add_stream("libx264", options=options)
        codec, ticks, duration = stream.codec_context, -1, 0

        def write(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = duration
                container.mux(packet)

        for frame, drawing in drawings:
            if ticks < 0:
                # Players want 4:2:0, which needs even sides.
                codec.width, codec.height = (side + side % 2 for side in drawing.size)
                codec.pix_fmt, codec.time_base = "yuv420p", _TICK
                codec.colorspace = 6  # BT.601, which PyAV converts to and players would not guess
            ticks = max(ticks + 1, round(frame.time / _TICK))
            duration = max(1, round(frame.duration / _TICK))
            picture = av.VideoFrame.from_image(drawing)
            picture.pts, picture.time_base = ticks, _TICK
            write(picture)
        write(None)


def is_drawn_video(path: str | Path) -> bool:
    """Whether `save_drawn_video` wrote this file. False for what is no video."""
    with suppress(UserError), open_video(path) as stream:
        return stream.container.metadata.get("comment") == _MARK
    return False
