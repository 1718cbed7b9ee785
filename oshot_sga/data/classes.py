"""Class names: when two are the same, and lists of them."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from oshot_sga.data.parsing import read_lines
from oshot_sga.utils.errors import UserError


def class_key(name: str) -> str:
    """Equal for names that differ only in case, spacing or how accents are composed."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def match_classes(
    names: Sequence[str], wanted: Sequence[str], synonyms: Sequence[Sequence[str]] = ()
) -> list[int | None]:
    """For each of `names`, its index in `wanted` or None.

    Args:
        synonyms: groups of names for one class. A name that is itself wanted matches itself.
    """
    exact = {class_key(name): index for index, name in reversed(list(enumerate(wanted)))}
    indirect: dict[str, int] = {}
    for group in synonyms:
        if isinstance(group, str):
            raise UserError(
                f"Synonyms come in groups, but {group!r} stands alone. "
                'Write them as (("motorbike", "motorcycle"),).'
            )
        keys = [class_key(name) for name in group]
        if known := [exact[key] for key in keys if key in exact]:
            indirect = dict.fromkeys(keys, known[0]) | indirect
    index_of = indirect | exact
    return [index_of.get(class_key(name)) for name in names]


def merge_classes(declared: Sequence[str], found: Iterable[str]) -> list[str]:
    """One name a class: the declared ones in their order, then the others alphabetically."""
    spelling: dict[str, str] = {}
    # Lower case sorts last, and is the spelling to keep where there are several.
    for name in [*declared, *sorted(sorted(found, reverse=True), key=class_key)]:
        spelling.setdefault(class_key(name), " ".join(name.split()))
    return list(spelling.values())


def read_class_names(path: str | Path) -> list[str]:
    """The names in a text file that has one a line."""
    names = [line for _, line in read_lines(path)]
    if not names:
        raise UserError(f"{path}: there are no class names in it. Write one a line.")
    return names
