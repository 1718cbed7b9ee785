"""Pictures to learn from: a user's own, and a sample of each video's frames, saved as files."""

import io
import math
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from oshot_sga.data.catalog import list_dataset
from oshot_sga.data.pictures import broken_pictures, read_frame
from oshot_sga.data.video import Video, is_video
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write, file_digest

_PER_SECOND = 2
_ENOUGH, _MOST = 200, 3000  # frames of one video
# A frame is new if any one cell of a fine grid has changed, however small the thing that moved.
_CELLS_ACROSS, _CHANGE = 192, 8  # grey levels
_SAVED_FRAME = re.compile(r"(?P<stem>.*)-[0-9a-f]{8}/[0-9]{6,}\.jpg", re.DOTALL)


def pictures_of(specs: Sequence[str], frames_folder: Path) -> tuple[list[dict], list[str]]:
    """The readable pictures of files, folders and data sets, and a message for each thing skipped.

    A record has `file_name`, `image_id`, `width` and `height`. A video gives a sample of its
    frames, which are saved under `frames_folder`; their records also have `video` and `frame`.
    """
    datasets = [list_dataset(spec, videos=True) for spec in specs]
    messages = list(dict.fromkeys(str(x) for dataset in datasets for x in dataset.problems))
    found = distinct_inputs([record for dataset in datasets for record in dataset.records])
    ours = frames_folder.resolve()
    inputs = [
        record
        for path, record in found.items()
        if _video_stem_of(path) is None or path.parents[1].resolve() != ours
    ]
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
            records += save_sample(path, frames_folder, messages)
    records = list({x["file_name"]: x for x in records}.values())  # of a video and its copy
    if len({str(record["image_id"]) for record in records}) < len(records):
        records = [record | {"image_id": record["file_name"]} for record in records]
    return records, messages


def distinct_inputs(records: Sequence[dict]) -> dict[Path, dict]:
    """Each file once, by its absolute path, without frames that were saved from these videos."""
    # Not resolved: two links to one file are two pictures to their user.
    found = {Path(os.path.abspath(x["file_name"])): x for x in records}  # noqa: PTH100
    saved = {path: stem for path in found if (stem := _video_stem_of(path)) is not None}
    stems = set(saved.values())
    # Only a video with such a stem is read: a date in a folder's name looks like a digest.
    folders = {_folder_for(x) for x in found if is_video(x) and _stem(x) in stems}
    return {k: v for k, v in found.items() if not (k in saved and k.parent.name in folders)}


def _stem(video: str | Path) -> str:
    """Short enough for a folder's name, and not that of a hidden one."""
    return os.fsencode(Path(video).stem)[:100].decode(errors="ignore").lstrip(".")


def _folder_for(video: str | Path) -> str:
    return f"{_stem(video)}-{file_digest(video)[:8]}"


def _video_stem_of(picture: Path) -> str | None:
    saved = _SAVED_FRAME.fullmatch(f"{picture.parent.name}/{picture.name}")
    return saved["stem"] if saved else None


def _save_frame(pixels: np.ndarray, path: Path) -> None:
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


def save_sample(path: str, frames_folder: Path, messages: list[str]) -> Iterator[dict]:
    """Save a video's sampled frames and yield their records. What is wrong goes to `messages`."""
    video = Video(path)
    try:
        count, rate = video.measure()
        stride = max(min(round(rate / _PER_SECOND), count // _ENOUGH), math.ceil(count / _MOST), 1)
        folder, last = _folder_for(path), None
        frames = tqdm(video, f"Reading {path}", count, leave=False, delay=3, disable=None)
        for frame in islice(frames, 0, None, stride):
            pixels = frame.pixels()
            cells = _cells(pixels)
            if last is not None and last.shape == cells.shape and abs(cells - last).max() < _CHANGE:
                continue
            last, name = cells, f"{folder}/{frame.number:06d}.jpg"
            _save_frame(pixels, frames_folder / name)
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
