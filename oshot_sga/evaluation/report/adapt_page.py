"""The page that `adapt` leaves: its verdict, and what that rests on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oshot_sga.data.classes import class_key
from oshot_sga.evaluation.report.rendering import has_marks, render
from oshot_sga.utils.files import atomic_write

_MARK = "<title>oshot-sga adapt: "


class _Class(NamedTuple):
    """A row of the page. Either side can be missing."""

    name: str
    taught: list[Mapping[str, Any]]  # the model's classes that go by this name
    scores: Mapping[str, Any] | None


def write_adapt_page(results: dict, path: Path) -> None:
    """Write `adapt`'s results as one HTML file, with its example pictures in it."""
    scores = results["comparison"]["per_class"] if results["comparison"] else {}
    shown, folded = [], []
    for row in _join(results["classes"], scores):
        if (row.scores and row.scores["objects"]) or any(each["labels"] for each in row.taught):
            shown.append(row)
        else:
            folded.append(row)
    absent = {name: each for name, each in scores.items() if not each["objects"]}
    strays = {
        when: [name for name, each in absent.items() if each[when]["precision"] is not None]
        for when in ("before", "after")
    }
    page = render("adapt.html.jinja", **results, rows=shown, folded=folded, strays=strays)
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def is_adapt_page(path: Path) -> bool:
    """Whether `write_adapt_page` wrote this file."""
    return has_marks(path, [_MARK])


def _join(classes: Sequence[Mapping[str, Any]], scores: Mapping[str, Any]) -> list[_Class]:
    """The reference's classes with the model's own, those with the most objects first."""
    rows = [_Class(name, [], each) for name, each in scores.items()]
    by_name = {class_key(row.name): row for row in rows}
    for row in rows:
        by_name |= {class_key(name): row for name in scores[row.name].get("model_classes", ())}
    for each in classes:
        if known := by_name.get(class_key(each["name"])):
            known.taught.append(each)
        else:
            rows.append(_Class(each["name"], [each], None))
    return sorted(rows, key=lambda row: -row.scores["objects"] if row.scores else 0)
