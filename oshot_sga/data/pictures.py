"""Reading pictures as a viewer shows them: upright, in 8-bit RGB, on white."""

import os
import struct
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageSequence, UnidentifiedImageError
from tqdm import tqdm

from oshot_sga.data.levels import to_bytes
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted

MAX_MEGAPIXELS = 120
# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000")


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


READ_SUFFIXES = _suffixes(
    "jpg jpeg jpe jfif jif mpo png apng webp bmp dib tif tiff gif ppm pgm pbm pnm jp2 j2k jpf jpx"
)
# Cameras save these in place of JPEG, so a labelled data set must not pass over them in silence.
SUFFIXES = READ_SUFFIXES | _suffixes("heic heif hif avif jxl")
OTHER_PICTURE_SUFFIXES = _suffixes(
    "dng cr2 cr3 nef arw orf raf rw2 pef srw raw exr hdr pfm pam tga pcx psd svg ico dcm fits jxr"
)
VIDEO_SUFFIXES = _suffixes(
    "mp4 m4v mov avi mkv webm mpg mpeg wmv flv mts m2ts ts 3gp ogv mxf mjpg mjpeg h264 h265 hevc"
)
# `ImageOps.exif_transpose` fails on damaged EXIF, and cannot tell the turn from a header alone.
TO_UPRIGHT = {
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
def open_picture(path: str | Path) -> Iterator[ImageFile.ImageFile]:
    """The picture, not yet decoded. A failure here or in the body becomes a `UserError`."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise UserError(f"{path}: there is no such picture.")
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and shears a turned one.
        with Path(path).open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_MEGAPIXELS * 10**6:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UserError(
            f"{path}: larger than the limit of {MAX_MEGAPIXELS} megapixels. Shrink or tile it."
        ) from None
    except UnidentifiedImageError:
        raise UserError(
            f"{path}: not a readable JPEG, JPEG 2000, PNG, WebP, BMP, TIFF, GIF or PPM picture. "
            "Convert, replace or remove it."
        ) from None
    except Exception as error:  # Pillow's decoders raise nearly every kind on damaged data.
        raise UserError(f"{path}: cannot be decoded ({error}). Replace or remove it.") from None


def exif_tag(image: Image.Image, tag: int) -> object:
    """A tag's value from the header, or None."""
    try:
        return Image.Image.getexif(image).get(tag)  # PNG's own `getexif` decodes the picture
    except (SyntaxError, ValueError, struct.error):  # Viewers pass over damaged EXIF too.
        return None


def _orientation(image: Image.Image) -> int:
    value = exif_tag(image, ExifTags.Base.Orientation)
    return next((known for known in TO_UPRIGHT if known == value), 1)


def _low_bytes(image: ImageFile.ImageFile, path: str | Path) -> np.ndarray | None:
    """What Pillow drops of 16-bit colour: it keeps them if it is told the other byte order."""
    swapped = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B"}
    swapped["RGB;16N"] = swapped["RGB;16L" if sys.byteorder == "little" else "RGB;16B"]
    tiles = []
    for tile in image.tile:
        mode, *others = tile.args if isinstance(tile.args, tuple) else [tile.args]
        if not isinstance(mode, str) or mode not in swapped:
            return None
        tiles.append(tile._replace(args=(swapped[mode], *others) if others else swapped[mode]))
    if not tiles:
        return None
    with open_picture(path) as again:
        again.tile = tiles
        return np.asarray(again)


def _to_rgb(file: ImageFile.ImageFile, path: str | Path) -> Image.Image:
    image: Image.Image = file
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to white.
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray(to_bytes(np.asarray(image, np.float32), white))
    elif (low := _low_bytes(file, path)) is not None:
        high = np.asarray(image)
        image = Image.fromarray(to_bytes(high.astype(np.float32) * 256 + low, 65535, high))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_frame(path: str | Path) -> Frame:
    """A picture's size and orientation, from its header alone."""
    with open_picture(path) as image:
        frame = Frame(image.size, _orientation(image))
        # Of a TIFF, Pillow gives the upright size.
        return frame._replace(stored=frame.upright) if image.format == "TIFF" else frame


def read_picture(path: str | Path, least_side: int = 0) -> np.ndarray:
    """The picture as (height, width, 3) RGB bytes.

    With `least_side`, a JPEG is decoded at a half, a quarter or an eighth of its size, as long as
    both sides stay that long.
    """
    with open_picture(path) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        # Pillow turns a TIFF itself.
        turn = None if image.format == "TIFF" else TO_UPRIGHT.get(_orientation(image))
        rgb = _to_rgb(image, path)
        return np.array(rgb if turn is None else rgb.transpose(turn))


def has_later_pages(path: str | Path) -> bool:
    """Whether a TIFF or an animation holds more than the picture that is read. Decodes none."""
    with suppress(UserError), open_picture(path) as image:
        if image.format == "TIFF":
            pages = islice(ImageSequence.Iterator(image), 1, None)
            # Odd kinds are smaller copies of a page.
            return any(
                exif_tag(page, ExifTags.Base.NewSubfileType) not in (1, 3, 5) for page in pages
            )
        # A phone's JPEG holds previews and depth maps as further pictures.
        return image.format != "MPO" and getattr(image, "is_animated", False)
    return False


def read_id_map(path: str | Path) -> np.ndarray:
    """The (height, width) integers of a picture that holds labels."""
    with open_picture(path) as image:
        return np.asarray(image).reshape(image.height, image.width)


def read_record(record: dict) -> np.ndarray:
    """A record's picture, in the frame of its boxes."""
    picture = read_picture(record["file_name"])
    check_size(record, *picture.shape[1::-1])
    return picture


def check_size(record: dict, width: int, height: int) -> None:
    if (record.get("width", width), record.get("height", height)) != (width, height):
        raise UserError(
            f"{record['file_name']}: it is {width}x{height}, but was "
            f"{record['width']}x{record['height']} when the data set was loaded. Start again."
        )


def _decoding_error(path: str) -> str | None:
    try:
        with open_picture(path) as image:
            image.draft(None, (1, 1))  # JPEG then decodes at an eighth of the size
            image.load()
    except UserError as error:
        return str(error)
    return None


def broken_pictures(records: Sequence[dict]) -> dict[str, str]:
    """The file name of each picture that does not decode, with a message that says why."""
    paths = list(dict.fromkeys(record["file_name"] for record in records))
    with ThreadPoolExecutor(4) as pool:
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
