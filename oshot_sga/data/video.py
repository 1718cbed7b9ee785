"""Reading a video as a player shows it: upright, with square pixels, in 8-bit RGB.

PyAV is imported where it is used, so that a command without video does not wait for it.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oshot_sga.data.pictures import MAX_MEGAPIXELS, VIDEO_SUFFIXES
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted

# FFmpeg goes by a file's contents, and some of its other formats are lists of files or addresses.
_FORMATS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,h264,hevc,mjpeg,mpjpeg,jpeg_pipe"
_LIMITS = {"max_pixels": str(MAX_MEGAPIXELS * 10**6)}
_TS_PACKET_BYTES = (188, 192, 204)


class VideoFrame(NamedTuple):
    number: int  # from 0
    time: float  # in seconds from the first frame
    duration: float
    pixels: Callable[[], np.ndarray]  # (height, width, 3), converted only on request


def is_video(path: str | Path) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def open_video(path: str | Path) -> Iterator[Any]:
    """The file's main video stream. FFmpeg gets this one file, and can open nothing else."""
    import av

    av.logging.set_level(None)  # torchvision turns on FFmpeg's log: a line for each damaged block
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise UserError(f"{path}: there is no such video.")
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    with file:
        only_this_file = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        try:
            container = av.open(file, "r", options=_LIMITS, container_options=only_this_file)
        except (av.FFmpegError, OSError, ValueError):
            raise UserError(f"{path}: {_why_unreadable(path)}") from None
        with container:
            cover = av.stream.Disposition.attached_pic
            streams = [x for x in container.streams.video if not x.disposition & cover]
            if not streams:
                raise UserError(f"{path}: there is no video in it. Replace or remove it.")
            best = container.streams.best("video")
            yield next((x for x in streams if best and x.index == best.index), streams[0])


def _why_unreadable(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        start = file.read(8)
    if not start:
        return "the file is empty. Replace or remove it."
    if start[4:] == b"ftyp":
        return (
            "its index is missing or damaged, as when a recording or a copy is cut short, and no "
            "frame can be read without it. Copy it again, or repair it with a tool such as untrunc."
        )
    return "not a readable MP4, MOV, MKV, WebM, AVI or MPEG video. Convert, replace or remove it."


class Video:
    """A video file. Iterating decodes its frames in time order, and holds none of them.

    Attributes:
        damage: once the frames have run out, what was wrong with the file, if anything.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = path
        self.damage: str | None = None

    def measure(self) -> tuple[int, float]:
        """About how many frames there are, and how many a second. Decodes none."""
        import av

        count = 0
        with open_video(self.path) as stream:
            with suppress(av.FFmpegError, OSError, IndexError):
                for packet in stream.container.demux(stream):
                    count += packet.size > 0
            return count, _rate(stream)

    def __iter__(self) -> Iterator[VideoFrame]:
        faults: set[str] = set()
        number, time, duration, start = -1, 0.0, 0.0, None
        with open_video(self.path) as stream:
            if stream.codec_context is None:
                raise UserError(f"{self.path}: its codec cannot be read. Convert it to H.264.")
            self._check_size(stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.options = dict(_LIMITS)
            stretch = float(stream.sample_aspect_ratio or 1)
            for number, frame in enumerate(_decode(stream, faults)):
                width = max(1, round(frame.width * stretch))
                self._check_size(width, frame.height)
                # AVI stamps frames in the order in which they are stored, and not shown.
                ticks = frame.dts if stream.container.format.name == "avi" else frame.pts
                clock = _seconds(ticks, stream)
                if ticks is None:  # a bare stream has no clock
                    time += duration
                elif start is None or clock - start <= time:  # or the clock was set back
                    time += duration
                    start = clock - time
                else:
                    time = clock - start
                duration = _seconds(frame.duration, stream) or 1 / _rate(stream)
                yield VideoFrame(number, time, duration, partial(self._pixels, frame, width))
        if number < 0:
            raise UserError(
                f"{self.path}: none of its frames can be decoded. It is damaged, or larger than "
                f"the limit of {MAX_MEGAPIXELS} megapixels. Convert, replace or remove it."
            )
        if faults:
            self.damage = (
                f"it is {' and '.join(sorted(faults))}; "
                f"{counted(number + 1, 'frame')} ({time + duration:.1f} s) could be read"
            )

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_MEGAPIXELS * 10**6:
            raise UserError(
                f"{self.path}: larger than the limit of {MAX_MEGAPIXELS} megapixels. Shrink it."
            )

    def _pixels(self, frame: Any, width: int) -> np.ndarray:
        import av

        try:
            pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
        except av.FFmpegError:
            raise UserError(
                f"{self.path}: its colours cannot be turned into RGB. Convert it to H.264."
            ) from None
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            # A stored (x, y) is shown at (ax + cy, bx + dy).
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            if abs(b) > abs(a):
                pixels, a, d = pixels.swapaxes(0, 1), c, b
            pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return pixels.copy()


def _rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 25)


def _seconds(ticks: int | None, stream: Any) -> float:
    return (ticks or 0) * float(stream.time_base or 0)


def _decode(stream: Any, faults: set[str]) -> Iterator[Any]:
    """Goes on past damage, and adds a word for it to `faults`."""
    import av

    def frames_of(packet: Any) -> list:
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            faults.add("damaged")
            return []
        if (packet is not None and packet.is_corrupt) or any(x.is_corrupt for x in frames):
            faults.add("damaged")
        return frames

    end = 0.0
    try:
        for packet in stream.container.demux():  # the sound too, which may be the longer part
            ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            end = max(end, _seconds(ticks, packet.stream))
            if packet.size and packet.stream.index == stream.index:
                yield from frames_of(packet)
    except (av.FFmpegError, OSError):
        faults.add("damaged")
    yield from frames_of(None)
    if _is_cut_short(stream, end):
        faults.discard("damaged")  # as its last frame nearly always is
        faults.add("cut short")


def _is_cut_short(stream: Any, end: float) -> bool:
    """Whether the file promises more than the `end` seconds that it holds."""
    container = stream.container
    if container.format.name == "mpegts":  # which promises nothing
        return all(container.size % size for size in _TS_PACKET_BYTES)
    stated = (container.duration or 0) / 10**6
    if container.format.name == "avi":  # FFmpeg shortens the duration to fit the file's size
        stated = _seconds(stream.frames, stream)
    return stated - end > max(0.1, 2 / _rate(stream))
