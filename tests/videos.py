"""Small videos for the tests."""

from fractions import Fraction

import av
import numpy as np


def moving_square(count, size=(96, 64), side=12, step=2):
    """A white square that crosses a fixed scene, whose top left corner is red."""
    width, height = size
    scene = np.random.default_rng(0).integers(0, 120, (height // 8 + 1, width // 8 + 1, 1))
    scene = scene.repeat(8, 0).repeat(8, 1).repeat(3, 2)[:height, :width].astype(np.uint8)
    scene[:16, :16] = (220, 30, 30)
    for number in range(count):
        frame, left = scene.copy(), number * step % (width - side)
        frame[height // 2 : height // 2 + side, left : left + side] = 255
        yield frame


def write_video(
    path, frames, *, codec="libx264", pixels="yuv420p", rate=25, times=None, edit=None, **muxing
):
    """`times` are in milliseconds, and `edit` gets the stream before it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, rate=rate)
        context = stream.codec_context
        context.pix_fmt, context.gop_size, context.thread_count = pixels, 10, 1
        if times:
            context.time_base, context.max_b_frames = Fraction(1, 1000), 0
        for number, array in enumerate(frames):
            if number == 0:
                context.height, context.width = array.shape[:2]
                if edit:
                    edit(stream)
            frame = av.VideoFrame.from_ndarray(array, "rgb24")
            frame.pts = times[number] if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def cut_short(path, share=0.7):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
