"""Reading pictures as a viewer shows them: upright, in 8-bit RGB, on white."""

import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from tqdm import tqdm

from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted

MAX_MEGAPIXELS = 120
# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
# HEIC and AVIF are listed so that they are reported, not passed over in silence.
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "jpg jpeg jfif png webp bmp tif tiff gif ppm pgm heic avif".split()  # noqa: SIM905
)
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Frame(NamedTuple):
    """A picture's size as it is stored, and the EXIF orientation that turns it upright."""

    stored: tuple[int, int]
    orientation: int

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation >= 5 else self.stored


@contextmanager
def _open(path: str | Path) -> Iterator[Image.Image]:
    """The picture, not yet decoded. A failure here or in the body becomes a `UserError`."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise UserError(f"{path}: there is no such picture.")
    try:
        with warnings.catch_warnings():
            # Pillow warns of odd metadata that we do not use, and of sizes within our limit.
            warnings.simplefilter("ignore")
            with Image.open(path, formats=_FORMATS) as image:
                if image.width * image.height > MAX_MEGAPIXELS * 10**6:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError:
        raise UserError(
            f"{path}: larger than the limit of {MAX_MEGAPIXELS} megapixels. Shrink or tile it."
        ) from None
    except UnidentifiedImageError:
        raise UserError(
            f"{path}: not a readable JPEG, PNG, WebP, BMP, TIFF, GIF or PPM picture. "
            "Convert, replace or remove it."
        ) from None
    except Exception as error:  # Pillow's decoders raise nearly every kind on damaged data.
        raise UserError(f"{path}: cannot be decoded ({error}). Replace or remove it.") from None


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        # PNG's own `getexif` decodes the whole picture.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Viewers pass over damaged EXIF too.
        return 1
    return int(value) if value in _TO_UPRIGHT else 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to white.
        white = 1.0 if image.mode == "F" else 65535
        levels = np.nan_to_num(np.asarray(image, np.float32)) * (255 / white)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_frame(path: str | Path) -> Frame:
    """A picture's size and orientation, from its header alone."""
    with _open(path) as image:
        return Frame(image.size, _orientation(image))


def read_picture(path: str | Path) -> np.ndarray:
    """The picture as (height, width, 3) RGB bytes."""
    with _open(path) as image:
        turn = _TO_UPRIGHT.get(_orientation(image))
        rgb = _to_rgb(image)
        return np.array(rgb if turn is None else rgb.transpose(turn))


def read_id_map(path: str | Path) -> np.ndarray:
    """The (height, width) integers of a picture that holds labels."""
    with _open(path) as image:
        return np.asarray(image).reshape(image.height, image.width)


def read_record(record: dict) -> np.ndarray:
    """A record's picture, in the frame of its boxes."""
    picture = read_picture(record["file_name"])
    height, width = picture.shape[:2]
    if (record.get("width", width), record.get("height", height)) != (width, height):
        raise UserError(
            f"{record['file_name']}: it is {width}x{height}, but was "
            f"{record['width']}x{record['height']} when the data set was loaded. Start again."
        )
    return picture


def _decoding_error(path: str) -> str | None:
    try:
        with _open(path) as image:
            image.draft(None, (1, 1))  # JPEG then decodes at an eighth of the size
            image.load()
    except UserError as error:
        return str(error)
    return None


def broken_pictures(records: Sequence[dict]) -> dict[str, str]:
    """The file name of each picture that does not decode, with a message that says why."""
    paths = list(dict.fromkeys(record["file_name"] for record in records))
    # The threads restore the warning filters in any order; this puts them right at the end.
    with warnings.catch_warnings(), ThreadPoolExecutor(4) as pool:
        errors = pool.map(_decoding_error, paths)
        bar = tqdm(errors, "Checking pictures", len(paths), leave=False, delay=3, disable=None)
        return {path: error for error, path in zip(bar, paths, strict=True) if error}


def check_pictures(records: Sequence[dict]) -> None:
    """Make sure that every picture decodes, so that none stops a run hours later."""
    errors = list(broken_pictures(records).values())
    if len(errors) == 1:
        raise UserError(errors[0])
    if errors:
        shown = "\n".join(errors[:10])
        rest = "\n`oshot-sga inspect` lists them all." if errors[10:] else ""
        raise UserError(f"{counted(len(errors), 'picture')} cannot be read:\n{shown}{rest}")
