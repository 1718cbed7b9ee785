"""Building a config from its layers: the file, overlays, the checkpoint, then KEY VALUE pairs."""

import ast
import logging
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from oshot_sga import compat
from oshot_sga.checkpoint import last_checkpoint
from oshot_sga.config import (
    INNER_LOOP_KEYS,
    VIT_BACKBONE,
    add_oshot_sga_config,
    differ,
    flatten,
    set_key,
)
from oshot_sga.config_checks import check_config
from oshot_sga.config_inheritance import ARCHITECTURE, inherited, starting_config
from oshot_sga.pretrained import is_backbone_only
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent
#: Inside the package in a wheel, beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

#: Stock parts, and ours that take the same weights and give the same detections.
STAND_INS = {
    "MODEL.META_ARCHITECTURE": ("GeneralizedRCNN", "CrossDomainRCNN"),
    "MODEL.ROI_HEADS.NAME": ("Res5ROIHeads", "CrossDomainRes5ROIHeads"),
}


def load_config(
    config_file: str | Path | None = None,
    overlays: Sequence[str | Path] = (),
    opts: Sequence[Any] = (),
    *,
    training: bool = True,
    use_last_checkpoint: bool = False,
) -> CfgNode:
    """The checked config of a run.

    Args:
        config_file, overlays: paths, or the names of shipped files (`full_oshot`, `sizes/cpu`).
        opts: KEY, VALUE, KEY, VALUE...
        training: whether MODEL.WEIGHTS starts a new run, or is the model to use as it is.
        use_last_checkpoint: take MODEL.WEIGHTS from OUTPUT_DIR, if it holds a checkpoint.
    """
    if len(opts) % 2:
        raise UserError(f"Settings come as KEY VALUE pairs, but got: {' '.join(map(str, opts))}")
    given = dict(zip(opts[::2], opts[1::2], strict=True))
    cfg = get_cfg()
    add_oshot_sga_config(cfg)
    if config_file:
        _merge(cfg, _read(config_file), str(config_file))
    overlaid: set[str] = set()
    for overlay in overlays:
        values = _read(overlay)
        if cfg.MODEL.WEIGHTS and not is_backbone_only(cfg.MODEL.WEIGHTS):
            values.pop("MODEL.WEIGHTS", None)
        _merge(cfg, values, str(overlay))
        overlaid |= values.keys()
    _merge(cfg, given, "the command line")
    if use_last_checkpoint:
        cfg.MODEL.WEIGHTS = last_checkpoint(cfg.OUTPUT_DIR) or cfg.MODEL.WEIGHTS

    saved = starting_config(cfg, training)
    if not config_file and not saved and not training:
        raise UserError(
            f"{cfg.MODEL.WEIGHTS or 'MODEL.WEIGHTS'} is not a checkpoint of this package, so it "
            "does not say what model it is. Give its config file too, and its class names."
        )
    _follow_checkpoint(cfg, saved, given, overlaid, training)
    if saved and not training:
        chosen = overlaid | given.keys()
        defaults = ("SEED", *(() if config_file else INNER_LOOP_KEYS))
        _merge(cfg, {key: saved[key] for key in defaults if key not in chosen}, "the checkpoint")

    for key, (stock, ours) in STAND_INS.items():
        if flatten(cfg)[key] == stock:
            _merge(cfg, {key: ours}, "the config")
    if "MODEL.DEVICE" not in given and not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    trained_as = None if training else saved.get("RUN_NAME")
    name = Path(config_file or "config").stem  # every Detectron2 run saves a config.yaml
    cfg.RUN_NAME = (
        cfg.RUN_NAME or trained_as or (Path(cfg.OUTPUT_DIR).name if name == "config" else name)
    )
    check_config(cfg)
    return cfg


def stock_config(cfg: CfgNode) -> CfgNode | None:
    """The same plain detector for a Detectron2 without this package, if that can build it."""
    shallow_c4 = "Res5" in cfg.MODEL.ROI_HEADS.NAME and cfg.MODEL.RESNETS.DEPTH < 50
    if shallow_c4 or cfg.MODEL.BACKBONE.NAME == VIT_BACKBONE:
        return None
    stock = get_cfg()
    values = {k: v for k, v in flatten(cfg).items() if k.startswith(("MODEL.", "INPUT."))}
    values["MODEL.META_ARCHITECTURE"] = "GeneralizedRCNN"
    values |= {key: name for key, (name, ours) in STAND_INS.items() if values[key] == ours}
    _merge(stock, {key: values[key] for key in flatten(stock) if key in values}, "the config")
    return stock


def _follow_checkpoint(
    cfg: CfgNode, saved: dict, given: dict, overlaid: set[str], training: bool
) -> None:
    own = flatten(cfg)
    for key in given.keys() & saved.keys():
        if key.startswith(ARCHITECTURE) and differ(saved[key], own[key]):
            raise UserError(
                f"The weights in {cfg.MODEL.WEIGHTS} do not fit {key} {own[key]}: they were "
                f"trained with {saved[key]}. Leave that key out."
            )
    values = {
        key: value
        for key, value in inherited(cfg, saved, training, overlaid).items()
        if key not in given and differ(value, own[key])
    }
    if lost := sorted(overlaid & values.keys()):
        logger.warning("%s overrules the overlay's %s", cfg.MODEL.WEIGHTS, ", ".join(lost))
    elif training and values:
        logger.info("From %s: %s", cfg.MODEL.WEIGHTS, ", ".join(values))
    _merge(cfg, values, "the checkpoint")


def _read(name: str | Path) -> dict:
    shipped = SHIPPED / f"{str(name).removeprefix('configs/').removesuffix('.yaml')}.yaml"
    path = Path(name) if Path(name).is_file() else shipped
    if not path.is_file():
        names = sorted(str(file.relative_to(SHIPPED))[:-5] for file in SHIPPED.rglob("*.yaml"))
        raise UserError(f"{name}: no such config file. The shipped ones are {', '.join(names)}.")
    try:
        values = flatten(CfgNode.load_yaml_with_base(str(path), allow_unsafe=False))
    except (yaml.YAMLError, UnicodeError) as error:
        raise UserError(f"{path} is not plain YAML in UTF-8: {error}") from error
    except (TypeError, AttributeError, AssertionError, RecursionError) as error:
        raise UserError(
            f"{path} must be YAML that maps keys to values, and its _BASE_ too."
        ) from error
    return compat.without_foreign_keys(values)


def _merge(cfg: CfgNode, values: dict, source: str) -> None:
    known = flatten(cfg)
    for key, value in values.items():
        if key not in known and str(key).rpartition(".")[0] != "TEST.ADAPT.OPTIONS":
            close = get_close_matches(str(key), known, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UserError(f"{key} in {source} is not a config key.{hint}")
        default = None if key == "TEST.ADAPT.STEPS" else known.get(key)
        set_key(cfg, key, _convert(value, default, f"{key} in {source}"))
    if "SOLVER.MAX_ITER" in values:
        _stretch_schedule(cfg, known["SOLVER.MAX_ITER"], values)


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
