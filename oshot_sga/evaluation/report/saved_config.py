"""The settings of a run whose results.json has none, from the config.yaml beside it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from oshot_sga.checkpoint.provenance import essentials
from oshot_sga.config import flatten
from oshot_sga.evaluation.report.experiments import digest

_EVALUATION = ("DATASETS.SYNONYMS", "INPUT.", "MODEL.", "TEST.")
_TRAINING = ("MODEL.NEW_CLASSES", "MODEL.WEIGHTS", "TEST.WINDOW_START")


def saved_settings(folder: Path, trained: bool, visited: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Empty if there is no config to tell by.

    Weights that another run trained are named by that run's settings, not by their path, so that
    the seeds of a first stage give seeds of the second.
    """
    config, visited = _read(folder), (*visited, folder.resolve())
    settings = essentials(config)
    for key in ("SELF_TRAINING.TEACHER", "MODEL.WEIGHTS"):
        weights = Path(str(config.get(key, "")))
        source = _trained_in(weights, folder, config) if weights.name else None
        if not source or source.resolve() in visited:
            continue
        earlier = saved_settings(source, True, visited)
        if key == "MODEL.WEIGHTS" and not trained and weights.name == "model_final.pth":
            return earlier | {  # that run's result, measured again
                name: value
                for name, value in settings.items()
                if name.startswith(_EVALUATION) and name not in _TRAINING
            }
        settings[key] = f"{_read(source)['RUN_NAME']}-{digest(earlier)}/{weights.name}"
    return settings


def _trained_in(weights: Path, folder: Path, config: Mapping[str, Any]) -> Path | None:
    """Where the run that saved `weights` is now. It may have moved along with `folder`."""
    moved = os.path.normpath(folder / os.path.relpath(weights.parent, config["OUTPUT_DIR"]))
    for place in (Path(moved), weights.parent):
        saved = _read(place)
        if saved and Path(saved["OUTPUT_DIR"]).resolve() == weights.parent.resolve():
            return place
    return None


def _read(folder: Path) -> dict[str, Any]:
    try:
        tree = yaml.safe_load((folder / "config.yaml").read_bytes())
        config = json.loads(json.dumps(flatten(tree)))
    except (OSError, yaml.YAMLError, AttributeError, TypeError):
        return {}
    ours = all(isinstance(config.get(key), str) for key in ("RUN_NAME", "OUTPUT_DIR"))
    return config if ours else {}
