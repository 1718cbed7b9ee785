"""`oshot-sga predict`: adapt to each picture and detect its objects."""

import hashlib
import logging
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode, get_cfg
from detectron2.structures import Instances
from detectron2.utils.file_io import PathManager
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from oshot_sga.adaptation import AdaptivePredictor
from oshot_sga.cli.journal import Journal
from oshot_sga.config import with_our_keys
from oshot_sga.config_files import load_config
from oshot_sga.data import list_pictures, read_class_names, read_record
from oshot_sga.data.drawing import draw_boxes
from oshot_sga.evaluation import to_entries, write_predictions
from oshot_sga.utils.errors import Interrupted, UserError
from oshot_sga.utils.imports import import_all
from oshot_sga.utils.signals import on_stop_signal
from oshot_sga.utils.wording import counted

logger = logging.getLogger(__name__)

_MIN_SCORE = 0.05


def run(args: Namespace) -> int:
    import_all(args.imports)
    inputs, opts = _split(args.inputs)
    cfg = _config(args, opts)
    output = Path(args.output)
    records = _pictures(inputs, leave_out=output / "drawn")
    predictor = AdaptivePredictor(cfg)
    if not predictor.class_names:
        raise UserError(f"{args.weights} has no class names. List them in a file for --classes.")
    logger.info(predictor.model.describe())

    journal = Journal(output / "predictions.unfinished.jsonl", _fingerprint(cfg, args.draw))
    if journal.done:
        logger.info("Going on after %s of an earlier run", counted(len(journal.done), "picture"))
    root = os.path.commonpath([_absolute(record).parent for record in records])
    stops: list[int] = []
    skipped = fallbacks = drawn = 0
    try:
        with on_stop_signal(stops.append), logging_redirect_tqdm([logging.getLogger("oshot_sga")]):
            for record in tqdm([r for r in records if r["file_name"] not in journal.done]):
                if stops:
                    message = "Stopped. The finished pictures are saved; run it again to go on."
                    raise Interrupted(message, stops[0])
                try:
                    picture = read_record(record)
                except UserError as error:
                    logger.error("Skipped: %s", error)
                    skipped += 1
                    continue
                result = predictor.detect_rgb(picture, record["file_name"])
                instances, names = result["instances"].to("cpu"), predictor.class_names
                fallbacks += result["fell_back"]
                if args.draw:
                    path = output / "drawn" / _absolute(record).relative_to(root)
                    sure = instances[instances.scores >= args.draw_from]
                    _save_drawing(picture, sure, names, path)
                    drawn += len(sure)
                journal.add(record["file_name"], to_entries(instances, record, names))
    finally:
        write_predictions(output / "predictions.json", journal.entries(records))
    journal.path.unlink()
    if args.draw and not drawn:
        logger.warning("No box was drawn, as none scores %g; see --draw-from", args.draw_from)
    print(
        f"{output / 'predictions.json'}: {counted(len(records) - skipped, 'picture')}, "
        f"{skipped} skipped, {fallbacks} left unadapted because a step diverged"
    )
    return 1 if skipped else 0


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """The pictures, and the KEY VALUE pairs after them."""
    groups = with_our_keys(get_cfg())
    for place, word in enumerate(words):
        if word.partition(".")[0] in groups and not Path(word).exists():
            return words[:place], words[place:]
    return words, []


def _config(args: Namespace, opts: list[str]) -> CfgNode:
    own = ["MODEL.WEIGHTS", args.weights, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", _MIN_SCORE]
    if args.classes:
        own += ["MODEL.CLASS_NAMES", read_class_names(args.classes)]
    return load_config(args.config_file, args.overlay, [*own, *opts], training=False)


def _pictures(inputs: Sequence[str], leave_out: Path) -> list[dict]:
    """Each picture once, under an id of its own, without what an earlier run drew."""
    found = {_absolute(record): record for spec in inputs for record in list_pictures(spec)}
    drawn = Path(os.path.abspath(leave_out))  # noqa: PTH100
    records = [record for path, record in found.items() if not path.is_relative_to(drawn)]
    if not records:
        raise UserError("There are no pictures to predict. Name files, folders or data sets.")
    if len({str(record["image_id"]) for record in records}) < len(records):
        return [record | {"image_id": record["file_name"]} for record in records]
    return records


def _absolute(record: dict) -> Path:
    # Not resolved: two links to one file are two pictures to their user.
    return Path(os.path.abspath(record["file_name"]))  # noqa: PTH100


def _fingerprint(cfg: CfgNode, draw: bool) -> str:
    weights = Path(PathManager.get_local_path(cfg.MODEL.WEIGHTS)).stat()
    job = cfg.dump(), weights.st_size, weights.st_mtime_ns, str(Path.cwd()), draw
    return hashlib.sha256(ascii(job).encode()).hexdigest()


def _save_drawing(picture: np.ndarray, sure: Instances, names: list[str], path: Path) -> None:
    labels = [names[number] for number in sure.pred_classes]
    drawing = draw_boxes(picture, sure.pred_boxes.tensor.tolist(), labels, sure.scores.tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    # Adding to the name, where replacing its ending would make a.png and a.webp collide.
    drawing.save(path if path.suffix.lower() in (".jpg", ".jpeg", ".png") else f"{path}.png")
