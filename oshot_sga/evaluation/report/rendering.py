"""Making a page from a template, and knowing it again."""

import io
from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from oshot_sga.data import read_record
from oshot_sga.evaluation.comparison import MIN_PICTURES
from oshot_sga.evaluation.plots import to_png
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted

_PICTURE_SIDE = 520


def render(template: str, **context: Any) -> str:
    """A page that needs no other file. Whatever is put into it stays text."""
    environment = Environment(
        loader=PackageLoader("oshot_sga.evaluation.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"axis_for": Axis.around, "MIN_PICTURES": MIN_PICTURES}
    environment.filters |= {
        "counted": counted,
        "file_name": lambda path: Path(path).name,
        "png": lambda figure: _data_url(to_png(figure), "png"),
        "signed": signed,
        "thumbnail": thumbnail,
    }
    return environment.get_template(template).render(context)


def has_marks(path: Path, marks: Iterable[str]) -> bool:
    """Whether `path` is a file with all of `marks` near its start."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return all(mark.encode() in start for mark in marks)


def signed(value: float) -> str:
    return f"{value:+.1f}".replace("-", "\N{MINUS SIGN}") if value else "0.0"


def _data_url(content: bytes, image_type: str) -> str:
    return f"data:image/{image_type};base64,{b64encode(content).decode()}"


class Axis(NamedTuple):
    """The scale on which intervals are drawn."""

    low: float
    high: float

    @classmethod
    def around(cls, intervals: Iterable[Iterable[float]], room: float = 0.1) -> "Axis":
        """It holds 0 and all `intervals`, and a share of that span more on each side."""
        values = [0, *(end for interval in intervals for end in interval)]
        margin = max(max(values) - min(values), 2) * room
        return cls(min(values) - margin, max(values) + margin)

    def at(self, value: float) -> str:
        return f"{(value - self.low) / (self.high - self.low):.2%}"


class Thumbnail(NamedTuple):
    url: str
    width: int  # of the full picture, in whose pixels the boxes are
    height: int

    def place(self, box: list[float]) -> str:
        """The CSS `inset` of an XYXY box."""
        x0, y0, x1, y1 = box
        gaps = y0 / self.height, 1 - x1 / self.width, 1 - y1 / self.height, x0 / self.width
        return " ".join(f"{max(gap, 0):.1%}" for gap in gaps)


def thumbnail(record: Mapping[str, Any]) -> Thumbnail | None:
    try:
        picture = Image.fromarray(read_record(dict(record)))
    except (UserError, OSError):  # a page may be made far from the data
        return None
    size, buffer = picture.size, io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(buffer, "jpeg", quality=80)
    return Thumbnail(_data_url(buffer.getvalue(), "jpeg"), *size)
