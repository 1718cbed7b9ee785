"""A font that has a text's letters."""

from functools import cache, lru_cache
from pathlib import Path

from matplotlib import get_data_path
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

_DEFAULT = str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"))


@cache
def _installed_fonts() -> list[str]:
    from matplotlib.font_manager import findSystemFonts  # slow, and few texts need it

    # Plain faces have the shortest names. Last Resort has every letter, as a box.
    paths = [path for path in findSystemFonts() if "lastresort" not in path.lower()]
    return sorted(paths, key=lambda path: (len(Path(path).name), path))


def _lacking(path: str, letters: frozenset[str]) -> frozenset[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return letters
    return frozenset(c for c in letters if not (font.scalable and font.get_char_index(ord(c))))


@lru_cache(4096)
def _choose(letters: frozenset[str]) -> tuple[str, frozenset[str]]:
    """A font's file, and the letters that it lacks."""
    if lacking := _lacking(_DEFAULT, letters):
        for path in _installed_fonts():
            if not _lacking(path, letters):
                return path, frozenset()
    return _DEFAULT, lacking


def legible(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """`text` on one line, and its font. A letter that no font has is spelt as in `[U+732B]`."""
    text = " ".join(text.split())
    # With all digits, so that a label has one font whatever its score.
    path, lacking = _choose(frozenset(f"{text}0123456789"))
    spelt = "".join(f"[U+{ord(c):04X}]" if c in lacking else c for c in text)
    return spelt, ImageFont.truetype(path, size)
