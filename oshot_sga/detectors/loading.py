"""From weights, and whatever else they need, to a `Detector`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from oshot_sga.checkpoint import Checkpoint, load_config, load_weights, saved_config
from oshot_sga.checkpoint.configuring import (
    class_count,
    class_counter,
    name_run,
    registered_classes,
)
from oshot_sga.checkpoint.hub import is_hub_detector
from oshot_sga.checkpoint.provenance import provenance
from oshot_sga.config.checks import check_config
from oshot_sga.config.files import find_config, is_lazy
from oshot_sga.config.layers import as_pairs, merge_layers
from oshot_sga.data import match_classes
from oshot_sga.detectors.detector import Detector
from oshot_sga.detectors.detectron2_model import Detectron2Detector, check_servable
from oshot_sga.detectors.fusion import FusedDetector
from oshot_sga.detectors.hub_model import is_open_vocabulary, load_hub_detector
from oshot_sga.detectors.lazy_config import build_lazy
from oshot_sga.detectors.network import NetworkDetector
from oshot_sga.modeling.acceleration import is_plain, to_channels_last
from oshot_sga.utils.errors import UserError, building
from oshot_sga.utils.files import digest_of, file_digest

File = str | Path

MIN_SCORE_KEYS = ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", "MODEL.RETINANET.SCORE_THRESH_TEST")
#: The MODEL and INPUT keys that also mean something to a model that no YAML describes.
_FOR_ANY_MODEL = (
    "INPUT.MAX_SIZE_TEST",
    "INPUT.MIN_SIZE_TEST",
    "MODEL.CLASS_NAMES",
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
    *MIN_SCORE_KEYS,
)


def load_detector(
    weights: File | Sequence[File],
    config_file: File | Sequence[File] | None = None,
    *,
    classes: Sequence[str] | Sequence[Sequence[str]] = (),
    overlays: Sequence[File] = (),
    opts: Sequence[Any] = (),
) -> Detector:
    """Load a trained detector, or several as one.

    Args:
        weights: a checkpoint, `hf://OWNER/NAME`, or a folder that holds a Hugging Face model.
            Several are fused by class name.
        config_file: the YAML or LazyConfig file of a stock Detectron2 checkpoint. With several
            such checkpoints, one for all or one for each.
        classes: the class names of a stock checkpoint, in its order, or what to ask an
            open-vocabulary model for. With several such models, one list for all or one for each.
            Without any, an open-vocabulary model is asked for the classes of the others.
        overlays, opts: as for `load_config`.
    """
    all_weights, files = [str(x) for x in listed(weights)], listed(config_file)
    names: list = [classes] if classes and isinstance(classes[0], str) else list(classes)
    if isinstance(classes, str) and classes:
        raise UserError(f"`classes` is a list of names, such as [{classes!r}].")
    try:
        if len(all_weights) > 1:
            return _load_fused(all_weights, files, names, overlays, opts)
        if not all_weights:
            raise UserError("There are no weights to detect with.")
        (file,) = _hand_out(files, all_weights, "config files").values()
        (own,) = _hand_out(names, all_weights, "lists of classes").values()
        return load_one(all_weights[0], file, own, overlays, opts)
    finally:
        Checkpoint.forget()


def detector_from_config(cfg: CfgNode) -> NetworkDetector:
    """The Detectron2 model that a finished config describes, with its MODEL.WEIGHTS."""
    if not cfg.MODEL.WEIGHTS:
        raise UserError("There are no weights to detect with. Set MODEL.WEIGHTS.")
    given = list(cfg.MODEL.CLASS_NAMES)
    datasets = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
    names = list(saved_config(cfg.MODEL.WEIGHTS).get("MODEL.CLASS_NAMES", ())) or given
    _check_names(cfg, names)
    if names:
        (class_counter(cfg) or cfg.MODEL.ROI_HEADS).NUM_CLASSES = len(names)
    with building("MODEL"):
        network = build_model(cfg)
    return _with_weights(cfg, network, names or registered_classes(datasets, class_count(cfg)))


def load_one(
    weights: str,
    config_file: File | None,
    classes: Sequence[str] | None,
    overlays: Sequence[File],
    opts: Sequence[Any],
) -> NetworkDetector:
    """`load_detector` for one set of weights."""
    named = ["MODEL.CLASS_NAMES", classes] if classes else []
    opts = [*(["MODEL.WEIGHTS", weights] if weights else []), *named, *opts]
    detector: NetworkDetector
    if not (is_hub_detector(weights) or is_lazy(config_file)):
        cfg, given = load_config(config_file, overlays, opts, training=False), as_pairs(opts)
        detector = detector_from_config(cfg)
    else:
        cfg, given = _settings_only(weights, config_file, overlays, opts)
        if is_hub_detector(weights):
            detector = load_hub_detector(cfg, given)
            _check_names(cfg, detector.class_names)
        else:
            path = find_config(str(config_file))
            detector = _with_weights(cfg, *build_lazy(path, cfg, given))
            detector.digest = digest_of(detector.digest, file_digest(path))
            detector.provenance["config"] = f"{path.name} {file_digest(path)[:8]}"
    scores = {key: cfg.MODEL[key.split(".")[1]].SCORE_THRESH_TEST for key in MIN_SCORE_KEYS}
    detector.set_limits(
        min_score=next((scores[key] for key in scores if key in given), None),
        max_detections=cfg.TEST.DETECTIONS_PER_IMAGE
        if "TEST.DETECTIONS_PER_IMAGE" in given
        else None,
    )
    return detector


def _settings_only(
    weights: str, config_file: File | None, overlays: Sequence[File], opts: Sequence[Any]
) -> tuple[CfgNode, dict]:
    """A config for a model that is described elsewhere, and the keys that the user set in it."""
    if config_file and is_hub_detector(weights):
        raise UserError(f"{weights} has its own config.json. Leave {config_file} out.")
    layers = merge_layers(None, overlays, opts)
    given = dict.fromkeys(sorted(layers.overlaid)) | layers.given
    for key in given:
        if key.startswith(("MODEL.", "INPUT.")) and key not in _FOR_ANY_MODEL:
            raise UserError(
                f"{key} does not apply to {config_file or weights}. Of the MODEL and INPUT keys, "
                f"it takes {', '.join(_FOR_ANY_MODEL)}."
            )
    name_run(layers.cfg, config_file, "" if config_file else Path(weights).name)
    check_config(layers.cfg)
    return layers.cfg, given


def _with_weights(
    cfg: CfgNode, network: nn.Module, names: Sequence[str], resize: Any = None
) -> Detectron2Detector:
    check_servable(network)  # before its weights are found wanting
    if not cfg.MODEL.WEIGHTS:
        raise UserError("There are no weights to detect with. Set MODEL.WEIGHTS.")
    checkpoint = Checkpoint.read(cfg.MODEL.WEIGHTS)
    load_weights(network, checkpoint)
    if is_plain(network):
        to_channels_last(network)
    detector = Detectron2Detector(cfg, network, names, resize)
    detector.digest, detector.provenance = checkpoint.digest, provenance(checkpoint)
    return detector


def _check_names(cfg: CfgNode, own: Sequence[str]) -> None:
    given = list(cfg.MODEL.CLASS_NAMES)
    if None in match_classes(given, own, cfg.DATASETS.SYNONYMS):
        raise UserError(
            f"{cfg.MODEL.WEIGHTS} detects {', '.join(dict.fromkeys(own))}, not {', '.join(given)}. "
            "Leave the class names out; DATASETS.SYNONYMS maps other names to them."
        )


def _load_fused(
    weights: list[str],
    files: list[File],
    classes: list[Sequence[str]],
    overlays: Sequence[File],
    opts: Sequence[Any],
) -> FusedDetector:
    if len(set(weights)) < len(weights):
        raise UserError("The same weights are given twice, and would only repeat themselves.")
    stock = [x for x in weights if not is_hub_detector(x) and not saved_config(x)]
    asked = [x for x in weights if is_hub_detector(x) and is_open_vocabulary(x)]
    file_of = _hand_out(files, stock, "config files")
    classes_of = _hand_out(classes, [x for x in weights if x in stock + asked], "lists of classes")
    members = {
        each: load_one(each, file_of.get(each), classes_of.get(each), overlays, opts)
        for each in weights
        if each not in asked
    }
    names = [name for member in members.values() for name in member.class_names if name != "N/A"]
    for each in asked:
        own = classes_of[each] or list(dict.fromkeys(names))
        members[each] = load_one(each, None, own, overlays, opts)
    return FusedDetector([members[each] for each in weights])


def _hand_out(items: list, takers: list[str], what: str) -> dict[str, Any]:
    """None for all, one for all, or one for each."""
    if len(items) > max(len(takers), 1) or 1 < len(items) < len(takers) or (items and not takers):
        raise UserError(
            f"{len(items)} {what} were given, but these weights take one: "
            f"{', '.join(takers) or 'none'}. Give one for all of them, or one for each."
        )
    return dict(zip(takers, items if items[1:] else (items or [None]) * len(takers), strict=True))


def listed(files: File | Sequence[File] | None) -> list[File]:
    return [files] if isinstance(files, str | Path) else list(files or ())
