"""A contact sheet: one look shows whether the boxes are on their objects."""

import math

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
    scale = _TILE / max(record["width"], record["height"])
    size = math.ceil(record["width"] * scale), math.ceil(record["height"] * scale)
    small = np.asarray(Image.fromarray(read_record(record)).resize(size))
    annotations = record.get("annotations", [])
    boxes = [[scale * value for value in annotation["bbox"]] for annotation in annotations]
    drawn = draw_boxes(small, boxes, [_label(annotation, classes) for annotation in annotations])
    tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "white")
    tile.paste(drawn, (0, _TILE - drawn.height))
    caption, font = legible(str(record["image_id"]), 11)
    left = min(0, _TILE - font.getlength(caption))  # of a long id, the end says most
    ImageDraw.Draw(tile).text((left, _TILE + 2), caption, "black", font)
    return ImageOps.expand(tile, _GAP // 2, "white")


def contact_sheet(dataset: Dataset) -> Image.Image:
    """Pictures with a problem fill up to half of the sheet; the others are evenly spread."""
    odd = {problem.picture for problem in dataset.problems}
    first = [record for record in dataset.records if record["file_name"] in odd][: _COUNT // 2]
    others = [record for record in dataset.records if record not in first]
    room = min(_COUNT - len(first), len(others))
    records = first + [others[index * len(others) // room] for index in range(room)]

    tiles = [_tile(record, dataset.classes) for record in records]
    width, height = tiles[0].size
    columns, rows = min(len(tiles), _COLUMNS), math.ceil(len(tiles) / _COLUMNS)
    sheet = Image.new("RGB", (columns * width, rows * height), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * width, index // columns * height))
    return sheet
