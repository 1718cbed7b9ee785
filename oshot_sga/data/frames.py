"""Pictures to learn from: a user's own, and a sample of each video's frames, saved as files."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from oshot_sga.data.catalog import list_dataset
from oshot_sga.data.holding_out import hold_out
from oshot_sga.data.pictures import broken_pictures, read_frame
from oshot_sga.data.video import Video, is_video
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write, file_digest

__all__ = ["frames_name", "hold_out", "pictures_of", "save_frame"]

_PER_SECOND = 2
_ENOUGH, _MOST = 200, 3000  # frames of one video
# A frame is new if any one cell of a fine grid has changed, however small the thing that moved.
_CELLS_ACROSS, _CHANGE = 192, 8  # grey levels


def pictures_of(specs: Sequence[str], frames_folder: Path) -> tuple[list[dict], list[str]]:
    """The readable pictures of files, folders and data sets, and a message for each thing skipped.

    A record has `file_name`, `image_id`, `width` and `height`. A video gives a sample of its
    frames, which are saved under `frames_folder`; their records also have `video` and `frame`.
    """
    datasets = [list_dataset(spec, videos=True) for spec in specs]
    messages = list(dict.fromkeys(str(x) for dataset in datasets for x in dataset.problems))
    # Not resolved: two links to one file are two pictures to their user.
    found = {os.path.abspath(x["file_name"]): x for y in datasets for x in y.records}  # noqa: PTH100
    ours = frames_folder.resolve()
    inputs = [x for path, x in found.items() if not Path(path).resolve().is_relative_to(ours)]
    broken = broken_pictures([x for x in inputs if not is_video(x["file_name"])])
    records: list[dict] = []
    for record in inputs:
        path = record["file_name"]
        if path in broken:
            messages.append(broken[path])
        elif not is_video(path):
            width, height = read_frame(path).upright
            records.append(record | {"width": width, "height": height})
        else:
            records += _saved_sample(path, frames_folder, messages)
    records = list({x["file_name"]: x for x in records}.values())  # of a video and its copy
    if len({str(record["image_id"]) for record in records}) < len(records):
        records = [record | {"image_id": record["file_name"]} for record in records]
    return records, messages


def frames_name(video: str) -> str:
    """A name for the folder of a video's frames, which no video with other contents has."""
    stem = os.fsencode(Path(video).stem)[:100].decode(errors="ignore").lstrip(".")
    return f"{stem}-{file_digest(video)[:8]}"


def save_frame(pixels: np.ndarray, path: Path) -> None:
    """Save a frame as a JPEG file, unless it is there already. Replaces no other file."""
    jpeg = io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=95, subsampling=0)
    if not os.path.lexists(path):
        with atomic_write(path) as file:
            file.write(jpeg.getvalue())
    elif not path.is_file() or path.read_bytes() != jpeg.getvalue():
        raise FileExistsError(
            f"{path} is not the frame that belongs there, so it will not be replaced. Move it, or "
            "choose another --output."
        )


def _saved_sample(path: str, frames_folder: Path, messages: list[str]) -> Iterator[dict]:
    video = Video(path)
    try:
        count, rate = video.measure()
        stride = max(min(round(rate / _PER_SECOND), count // _ENOUGH), math.ceil(count / _MOST), 1)
        folder, last = frames_name(path), None
        frames = tqdm(video, f"Reading {path}", count, leave=False, delay=3, disable=None)
        for frame in islice(frames, 0, None, stride):
            pixels = frame.pixels()
            cells = _cells(pixels)
            if last is not None and last.shape == cells.shape and abs(cells - last).max() < _CHANGE:
                continue
            last, name = cells, f"{folder}/{frame.number:06d}.jpg"
            save_frame(pixels, frames_folder / name)
            yield {
                "file_name": str(frames_folder / name),
                "image_id": name,
                "width": pixels.shape[1],
                "height": pixels.shape[0],
                "video": path,
                "frame": frame.number,
            }
    except UserError as error:
        messages.append(str(error))
    if video.damage:
        messages.append(f"{path}: {video.damage}.")


def _cells(pixels: np.ndarray) -> np.ndarray:
    """The mean colours of squares that are large enough to even out a sensor's noise."""
    side = max(4, round(max(pixels.shape) / _CELLS_ACROSS))
    return np.asarray(Image.fromarray(pixels).reduce(side), np.int16)
