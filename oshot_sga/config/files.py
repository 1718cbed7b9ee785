"""Reading a YAML config and its `_BASE_`s without running any code."""

import io
import json
import re
from functools import cache
from pathlib import Path
from typing import IO

import yaml
from detectron2.config import CfgNode

from oshot_sga.config.values import flatten
from oshot_sga.utils.errors import UserError

_PACKAGE = Path(__file__).parents[1]
#: Inside the package in a wheel, beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

MAX_MEGABYTES = 1  # a whole saved config has 0.01, and one that names LVIS's classes 0.03

#: The zoo's RetinaNet has Python compute three anchor sizes to an octave.
_OCTAVES = re.compile(
    r"!!python/object/apply:eval\s*\[\"\[\[x, x \* 2\*\*\(1\.0/3\), x \* 2\*\*\(2\.0/3\) ?\] "
    r"for x in (\[[\d., ]+\])\]\"\]"
)


def find_config(name: str | Path) -> Path:
    """The file at that path, or else the shipped one of that name."""
    shipped = SHIPPED / f"{str(name).removeprefix('configs/').removesuffix('.yaml')}.yaml"
    path = Path(name) if Path(name).is_file() else shipped
    if not path.is_file():
        names = sorted(str(file.relative_to(SHIPPED))[:-5] for file in SHIPPED.rglob("*.yaml"))
        raise UserError(f"{name}: no such config file. The shipped ones are {', '.join(names)}.")
    return path


def is_lazy(config_file: str | Path | None) -> bool:
    """Whether this is a LazyConfig, which is Python."""
    return str(config_file).endswith(".py")


def read_config(path: Path) -> dict:
    """The values of a YAML config, under dotted keys."""
    if is_lazy(path):
        raise UserError(
            f"{path} is a LazyConfig. It can be the --config-file of `predict` and of "
            "`train --eval-only`; training and overlays take YAML."
        )
    try:
        return flatten(_PlainYaml.load_yaml_with_base(str(path), allow_unsafe=False))
    except (yaml.YAMLError, UnicodeError, json.JSONDecodeError) as error:
        raise UserError(f"{path} is not plain YAML in UTF-8: {error}") from error
    except (TypeError, AttributeError, AssertionError, RecursionError) as error:
        raise UserError(
            f"{path} must be YAML that maps keys to values, and its _BASE_ too."
        ) from error


class _PlainYaml(CfgNode):
    """Detectron2's reader, with each file looked over before it is parsed."""

    @classmethod
    def _open_cfg(cls, filename: str) -> IO[str]:
        limit = MAX_MEGABYTES * 2**20
        with super()._open_cfg(filename) as file:
            text = file.read(limit + 1)
        if len(text) > limit or _size(yaml.compose(text, yaml.SafeLoader)) > limit:
            raise UserError(f"{filename} is over the limit of {MAX_MEGABYTES} MB for a config.")
        if re.search(r"^ +_target_:", text, re.MULTILINE):
            raise UserError(f"{filename} was saved from a LazyConfig. Give the .py file itself.")
        return io.StringIO(_OCTAVES.sub(_anchor_sizes, text))


def _anchor_sizes(match: re.Match) -> str:
    return str([[x, x * 2 ** (1 / 3), x * 2 ** (2 / 3)] for x in json.loads(match[1])])


def _size(root: yaml.Node | None) -> int:
    """The number of values once aliases are expanded, which a few lines can make billions."""

    @cache
    def count(node: yaml.Node | tuple | None) -> int:
        children = node.value if isinstance(node, yaml.Node) else node
        return sum(map(count, children)) if isinstance(children, list | tuple) else 1

    return count(root)
