"""An object's mask, checked and moved with its box. pycocotools trusts whatever it is given."""

import re
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from oshot_sga.data.parsing import numbers
from oshot_sga.data.pictures import TO_UPRIGHT
from oshot_sga.data.placement import Placement
from oshot_sga.utils.errors import UserError

_RUN = re.compile("[P-o]{0,6}[0-O]")


def _run_lengths(counts: Any) -> list[int]:
    """The runs of an RLE, or none if it is damaged. pycocotools does not check its own strings."""
    if isinstance(counts, list):
        return counts if all(isinstance(run, int) for run in counts) else []
    text = counts.decode("latin-1") if isinstance(counts, bytes) else str(counts)
    runs: list[int] = []
    for word in [] if _RUN.sub("", text) else _RUN.findall(text):
        # Five bits a letter, signed; from the fourth run on, a difference from the last but one.
        value = sum((ord(letter) - 48 & 31) << 5 * place for place, letter in enumerate(word))
        value -= (value >> 5 * len(word) - 1) << 5 * len(word)
        runs.append(value + (runs[-2] if len(runs) > 2 else 0))
    return runs


def _place_rle(mask: dict, placement: Placement, where: str) -> dict:
    size = mask.get("size")
    if not isinstance(size, list | tuple) or tuple(size[::-1]) != placement.labelled:
        width, height = placement.labelled
        raise UserError(f"{where} has the size {size!r:.40}, not [{height:g}, {width:g}]. Fix it.")
    height, width = map(int, size)
    runs = _run_lengths(mask.get("counts"))
    if sum(runs) != height * width or min(runs, default=-1) < 0:
        raise UserError(f'{where} has "counts" that do not add up to its size. Export it again.')
    encoded = rle.frPyObjects({"size": [height, width], "counts": runs}, height, width)
    if placement.orientation != 1 or placement.labelled != placement.upright:
        image = Image.fromarray(rle.decode(encoded))
        if placement.orientation != 1:
            image = image.transpose(TO_UPRIGHT[placement.orientation])
        encoded = rle.encode(
            np.asfortranarray(image.resize(placement.upright, Image.Resampling.NEAREST))
        )
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def _place_polygon(polygon: Any, placement: Placement, where: str) -> list[float]:
    if not isinstance(polygon, list | tuple | np.ndarray) or len(polygon) % 2:
        raise UserError(f"{where} is neither RLE nor polygons of [x, y, x, y, ...]. Fix it.")
    values = numbers(polygon, where)
    points = [placement.point(x, y) for x, y in zip(values[::2], values[1::2], strict=True)]
    placed = [value for point in points for value in point]
    if any(abs(value) > 2 * max(placement.upright) for value in placed):
        raise UserError(f"{where} reaches far outside the picture. Fix it.")
    if 0 < max(values, default=0) < 1:
        raise UserError(f"{where} is in fractions. Give it in pixels.")
    return placed


def place_mask(mask: Any, placement: Placement, where: str) -> dict | list[list[float]]:
    """Compressed RLE or polygons on the upright picture; no polygons if none has three corners."""
    if isinstance(mask, dict):
        return _place_rle(mask, placement, where)
    polygons = [
        _place_polygon(p, placement, where) for p in (mask if isinstance(mask, list) else [mask])
    ]
    return [polygon for polygon in polygons if len(polygon) >= 6]
