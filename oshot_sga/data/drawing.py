"""Boxes and their labels drawn on a picture, and saved with a mark that tells it from a user's."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import numpy as np
from PIL import ExifTags, Image, ImageDraw

from oshot_sga.data.classes import class_key
from oshot_sga.data.fonts import legible
from oshot_sga.data.pictures import exif_tag, open_picture
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write

#: The endings that `save_drawing` takes: those of the formats that can hold the mark.
DRAWING_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP"}
_MARK = "oshot-sga drawing"

# Easy to tell apart, and light enough for black text.
_PALETTE = (
    "#3ddc84", "#d9b382", "#b8ffd0", "#ffa94d", "#ff6b6b", "#8c9bff", "#ffb3c7",
    "#cfe3ff", "#b5f23d", "#4dc3ff", "#38e8d8", "#ffe14d", "#ff7de9", "#c48bff",
)  # fmt: skip


def colour_of(label: str) -> str:
    """The same for a label in every picture and every run."""
    return _PALETTE[crc32(class_key(label).encode(errors="replace")) % len(_PALETTE)]


def draw_boxes(
    picture: np.ndarray,
    boxes: Sequence[Sequence[float]],
    labels: Sequence[str],
    scores: Sequence[float] | None = None,
) -> Image.Image:
    """A copy of an (H, W, 3) RGB picture with XYXY `boxes` on it, the surest on top."""
    image = Image.fromarray(np.ascontiguousarray(picture))
    canvas = ImageDraw.Draw(image)
    unit = max(1, round(max(image.size) / 200))
    font_size = max(10, round(max(image.size) / 45))
    order = range(len(boxes)) if scores is None else np.argsort(scores, kind="stable").tolist()

    corners = np.sort(np.asarray(boxes, float).reshape(-1, 2, 2), axis=1).reshape(-1, 4).round()
    for index in order:
        x0, y0, x1, y1 = corners[index]
        outline = x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)
        canvas.rectangle(outline, outline=colour_of(labels[index]), width=unit)
    for index in order:  # after every box, so that no line runs through a caption
        label = labels[index]
        caption, font = legible(
            label if scores is None else f"{label} {scores[index]:.2f}", font_size
        )
        width, height = font.getlength(caption) + 2 * unit + 2, font.getbbox("Ag")[3] + unit
        x0, y0 = corners[index, :2]
        x, y = max(0, min(x0, image.width - width)), y0 - height if y0 >= height else max(y0, 0)
        canvas.rectangle((x, y, x + width, y + height), fill=colour_of(label))
        canvas.text((x + unit + 1, y), caption, fill="black", font=font)
    return image


def save_drawing(image: Image.Image, path: str | Path) -> None:
    """Write `image` whole or not at all, marked as ours, in the format of the name's ending."""
    form = DRAWING_FORMATS.get(Path(path).suffix.lower())
    if form is None:
        raise UserError(f"{path}: end a drawing's name in .jpg, .png or .webp.")
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _MARK
    with atomic_write(path) as file:
        image.save(file, form, exif=exif, quality=90)


def is_drawing(path: str | Path) -> bool:
    """Whether `save_drawing` wrote this file, from its header. False for what is no picture."""
    with suppress(UserError), open_picture(path) as image:
        return exif_tag(image, ExifTags.Base.Software) == _MARK
    return False
