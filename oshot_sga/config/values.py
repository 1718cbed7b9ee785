"""A config as plain values under dotted keys, and merging such values into one."""

import ast
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from oshot_sga.utils.errors import UserError


def flatten(tree: dict, prefix: str = "") -> dict:
    """A config as plain values under dotted keys."""
    flat = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def set_key(cfg: CfgNode, key: str, value: object) -> None:
    *groups, leaf = key.split(".")
    for group in groups:
        cfg = cfg.setdefault(group, CfgNode())
    cfg[leaf] = value


def differ(old: object, new: object) -> bool:
    """Whether two config values differ. YAML turns tuples into lists, which is no change."""
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) != len(new) or any(map(differ, old, new))
    return old != new


def merge(cfg: CfgNode, values: dict, source: str, *, new_keys: bool = False) -> None:
    """Set `values` in `cfg`, each as the type of what it replaces.

    Args:
        source: where the values are from, for messages.
        new_keys: add the keys that `cfg` lacks. Otherwise they are taken for typing errors.
    """
    known = flatten(cfg)
    for key, value in values.items():
        if key not in known and not _may_add(str(key), known, new_keys):
            close = get_close_matches(str(key), known, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UserError(f"{key} in {source} is not a config key.{hint}")
        default = None if key == "TEST.ADAPT.STEPS" else known.get(key)
        set_key(cfg, key, _convert(value, default, f"{key} in {source}"))
    if "SOLVER.MAX_ITER" in values:
        _stretch_schedule(cfg, known["SOLVER.MAX_ITER"], values)


def _may_add(key: str, known: dict, new_keys: bool) -> bool:
    if key.startswith(("TEST.ADAPT.", "SELF_TRAINING.", "SGA.", "META.", "MODEL.OPTIONS.")):
        return key.rpartition(".")[0] in ("TEST.ADAPT.OPTIONS", "MODEL.OPTIONS")  # nobody else's
    return new_keys and not any(k.startswith(f"{key}.") or key.startswith(f"{k}.") for k in known)


def _convert(value: Any, default: Any, where: str) -> Any:
    """`value` as the type of `default`: text is parsed, and one item stands for a list of it."""
    if isinstance(value, Path):
        value = str(value)
    is_name = where.startswith("DATASETS.") and isinstance(default, tuple)
    if is_name and isinstance(value, str) and not value.startswith(("(", "[")):
        return (value,)  # a folder may be called 2024
    if isinstance(value, str) and not isinstance(default, str):
        try:
            value = ast.literal_eval(value.title() if isinstance(default, bool) else value)
        except (ValueError, SyntaxError):
            if value.startswith(("(", "[")):
                raise UserError(f"""{where} is {value}; write a list as '("a", "b")'.""") from None
    if isinstance(default, list | tuple):
        return type(default)(value if isinstance(value, list | tuple) else [value])
    if type(default) is float and type(value) is int:
        return float(value)
    if value is None and ".WEIGHT_DECAY_" in where:
        return None  # Detectron2 then uses SOLVER.WEIGHT_DECAY
    if default is not None and type(value) is not type(default):
        raise UserError(f"{where} is {value!r}; it must be of type {type(default).__name__}.")
    return value


def _stretch_schedule(cfg: CfgNode, old_length: int, given: dict) -> None:
    """A layer that sets only the schedule's length keeps its shape."""
    factor = cfg.SOLVER.MAX_ITER / max(old_length, 1)
    if "SOLVER.STEPS" not in given:
        steps = {round(step * factor) for step in cfg.SOLVER.STEPS}
        cfg.SOLVER.STEPS = tuple(sorted(s for s in steps if 0 < s < cfg.SOLVER.MAX_ITER))
    if "SOLVER.WARMUP_ITERS" not in given:
        cfg.SOLVER.WARMUP_ITERS = min(cfg.SOLVER.WARMUP_ITERS, cfg.SOLVER.MAX_ITER // 10)
