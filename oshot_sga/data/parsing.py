"""Annotation files as text, XML, JSON or YAML. Every failure is a message that names the file."""

import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import ElementTree

from oshot_sga.utils.errors import UserError

MAX_JSON_MEGABYTES = 2048  # COCO's train2017 has 450
MAX_TEXT_MEGABYTES = 128  # a UA-DETRAC sequence has up to 10
MAX_YAML_MEGABYTES = 4

T = TypeVar("T")


def _parse(path: str | Path, form: str, megabytes: int, parse: Callable[[bytes], T]) -> T:
    file = Path(path)
    try:
        status = file.stat()
        if not S_ISREG(status.st_mode):
            raise OSError(0, "not a file")
        if status.st_size > megabytes * 2**20:
            raise OSError(0, f"larger than the limit of {megabytes} MB for {form}")
        return parse(file.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, LookupError, RecursionError, ParseError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"{path}: not valid {form} ({reason}). Fix it; save as UTF-8.") from None


def read_lines(path: str | Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    text = _parse(path, "text", MAX_TEXT_MEGABYTES, lambda data: data.decode("utf-8-sig"))
    if "\0" in text:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8.")
    return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]


def read_xml(path: str | Path) -> Element:
    return _parse(path, "XML", MAX_TEXT_MEGABYTES, ElementTree.fromstring)


def read_json(path: str | Path) -> Any:
    return _parse(path, "JSON", MAX_JSON_MEGABYTES, json.loads)


def read_yaml(path: str | Path) -> Any:
    """Every scalar stays a string, so that classes named `no` or `007` keep their names."""
    return _parse(path, "YAML", MAX_YAML_MEGABYTES, lambda data: yaml.load(data, yaml.BaseLoader))


def numbers(values: Iterable[Any], where: str) -> list[float]:
    """`values` as finite numbers; `where` starts the message if one is not."""
    result = []
    for value in values:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise UserError(f"{where} has {value!r:.40} where a number such as 12.5 belongs.")
        result.append(number)
    return result


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """A picture's size as a label file gives it. Tools that do not know it write 0 or -1."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError, OverflowError):
        return None
    return size if all(1 < side < 2**31 for side in size) else None


def flag(value: Any, where: str) -> bool:
    """A yes or no as labelling tools write it; absent means no."""
    word = str(value).strip().lower()
    if word in ("1", "1.0", "true", "yes"):
        return True
    if word in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return False
    raise UserError(f"{where} is {value!r:.40}, but should be 0 or 1.")
