"""A contact sheet: one look shows whether the boxes are on their objects."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from oshot_sga.data.dataset import Dataset
from oshot_sga.data.drawing import draw_boxes
from oshot_sga.data.fonts import legible
from oshot_sga.data.pictures import read_record

_COUNT, _COLUMNS = 24, 6
_TILE, _GAP, _CAPTION = 320, 8, 16  # pixels


def _label(annotation: dict, classes: list[str]) -> str:
    name = classes[annotation["category_id"]]
    if annotation["difficult"]:
        return f"{name} (difficult)"
    return f"{name} (ignored)" if annotation["iscrowd"] else name


def _tile(record: dict, classes: list[str]) -> Image.Image:
    annotations = record.get("annotations", [])
    boxes, labels = [x["bbox"] for x in annotations], [_label(x, classes) for x in annotations]
    return still_tile(read_record(record), str(record["image_id"]), boxes, labels)


def still_tile(
    pixels: np.ndarray, name: str, boxes: Sequence[Sequence[float]] = (), labels: Sequence[str] = ()
) -> Image.Image:
    """One picture of a sheet, with its name below it."""
    height, width = pixels.shape[:2]
    scale = _TILE / max(width, height)
    size = math.ceil(width * scale), math.ceil(height * scale)
    small = np.asarray(Image.fromarray(pixels).resize(size))
    drawn = draw_boxes(small, [[scale * value for value in box] for box in boxes], labels)
    tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "white")
    tile.paste(drawn, (0, _TILE - drawn.height))
    caption, font = legible(name, 11)
    left = min(0, _TILE - font.getlength(caption))  # of a long id, the end says most
    ImageDraw.Draw(tile).text((left, _TILE + 2), caption, "black", font)
    return ImageOps.expand(tile, _GAP // 2, "white")


def tiles_per_video(dataset: Dataset) -> list[int]:
    """Videos get the room that the pictures leave, and at least half of the sheet."""
    room, count = max(_COUNT - len(dataset.records), _COUNT // 2), len(dataset.videos)
    return [room * (index + 1) // count - room * index // count for index in range(count)]


def contact_sheet(dataset: Dataset, frames: Sequence[Image.Image] = ()) -> Image.Image:
    """Pictures with a problem fill up to half of the sheet; the others are evenly spread.

    Args:
        frames: tiles of videos, which come last.
    """
    odd = {problem.picture for problem in dataset.problems}
    first = [record for record in dataset.records if record["file_name"] in odd][: _COUNT // 2]
    others = [record for record in dataset.records if record not in first]
    room = min(_COUNT - len(first) - len(frames), len(others))
    records = first + [others[index * len(others) // room] for index in range(room)]

    tiles = [*(_tile(record, dataset.classes) for record in records), *frames]
    width, height = tiles[0].size
    columns, rows = min(len(tiles), _COLUMNS), math.ceil(len(tiles) / _COLUMNS)
    sheet = Image.new("RGB", (columns * width, rows * height), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * width, index // columns * height))
    return sheet
