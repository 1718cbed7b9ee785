"""Adapting to each of many pictures, and saving what is found."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from detectron2.structures import Instances
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from oshot_sga.adaptation import AdaptivePredictor
from oshot_sga.checkpoint.provenance import essentials
from oshot_sga.config import flatten
from oshot_sga.data import Dataset, list_dataset, read_record
from oshot_sga.data.drawing import DRAWING_FORMATS, draw_boxes, is_drawing, save_drawing
from oshot_sga.evaluation import category_ids_for, to_entries, write_predictions
from oshot_sga.teaching.labels import are_untouched_labels, write_labels
from oshot_sga.utils.errors import Interrupted, ReportedError, UserError
from oshot_sga.utils.files import digest_of, file_digest, locked
from oshot_sga.utils.signals import on_stop_signal
from oshot_sga.utils.wording import counted
from oshot_sga.workflows.journal import Journal

logger = logging.getLogger(__name__)


@dataclass
class Picture:
    """One input. `name` is its path below the folder that holds all of them."""

    record: dict
    name: Path
    category_ids: list[int]

    def drawing_in(self, output: Path) -> Path:
        path = output / "drawn" / self.name
        # Adding to the name, where replacing its ending would make a.png and a.bmp collide.
        return path if path.suffix.lower() in DRAWING_FORMATS else Path(f"{path}.png")


@dataclass
class Summary:
    pictures: int = 0
    skipped: int = 0
    fallbacks: int = 0  # pictures that stayed unadapted because a step diverged


def predict(
    predictor: AdaptivePredictor,
    inputs: Sequence[str],
    output: Path,
    *,
    draw: bool = False,
    labels: bool = False,
    threshold: float | None = None,
) -> Summary:
    """Write predictions.json into `output`, going on where an interrupted call stopped.

    Args:
        inputs: picture files, folders and data sets.
        draw, labels: also write drawn/ and labels.json, with the boxes that score from
            `threshold`. That is the detector's working threshold by default.
    """
    if not predictor.class_names:
        weights = predictor.cfg.MODEL.WEIGHTS
        raise UserError(f"{weights} has no class names. List them in a file for --classes.")
    threshold = predictor.detector.threshold if threshold is None else threshold
    datasets = [list_dataset(spec) for spec in inputs]
    pictures, root = _pictures(datasets, predictor)
    passed_over = list(dict.fromkeys(str(x) for dataset in datasets for x in dataset.problems))
    with locked(output):
        _check_replaceable(output, pictures if draw else (), labels)
        logger.info(predictor.describe())
        for problem in passed_over:
            logger.error("Skipped: %s", problem)
        job = _fingerprint(predictor, threshold if draw else None)
        journal = Journal(output / "predictions.unfinished.jsonl", job)
        done = _detect_all(predictor, pictures, journal, output if draw else None, threshold)
        if not done:
            journal.path.unlink()
            raise ReportedError("No picture could be read, so nothing was written.")

        write_predictions(output / "predictions.json", _entries(done, journal))
        sure = fallbacks = 0
        for result in (journal[key] for _, key in done):
            sure += sum(entry["score"] >= threshold for entry in result["entries"])
            fallbacks += result["fell_back"]
        if labels:
            _save_labels(output / "labels.json", predictor, done, journal, threshold)
            logger.info("The labels are the data set %s@%s", output / "labels.json", root)
        journal.path.unlink()
    if (draw or labels) and not sure:
        what = "drawn" if draw else "labelled"
        logger.warning("No box was %s, as none scores %g; see --threshold", what, threshold)
    return Summary(len(done), len(pictures) - len(done) + len(passed_over), fallbacks)


def _pictures(datasets: list[Dataset], predictor: AdaptivePredictor) -> tuple[list[Picture], str]:
    """Each picture once, under an id of its own, and the folder that holds them all."""
    found = {}
    for dataset in datasets:
        ids = category_ids_for(predictor.class_names, dataset, predictor.cfg.DATASETS.SYNONYMS)
        for record in dataset.records:
            # Not resolved: two links to one file are two pictures to their user.
            found[Path(os.path.abspath(record["file_name"]))] = record, ids  # noqa: PTH100
    if not found:
        raise UserError("There are no pictures to predict. Name files, folders or data sets.")
    root = os.path.commonpath([path.parent for path in found])
    pictures = [Picture(x, path.relative_to(root), ids) for path, (x, ids) in found.items()]
    if len({str(picture.record["image_id"]) for picture in pictures}) < len(pictures):
        for picture in pictures:
            picture.record = picture.record | {"image_id": picture.record["file_name"]}
    return pictures, root


def _check_replaceable(output: Path, drawn: Sequence[Picture], labels: bool) -> None:
    """A command replaces only what it made itself."""
    checks = [(output / "predictions.json", _are_our_predictions)]
    checks += [(output / "labels.json", are_untouched_labels)] * labels
    checks += [(picture.drawing_in(output), is_drawing) for picture in drawn]
    for path, is_ours in checks:
        if path.exists() and not (path.is_file() and is_ours(path)):
            raise UserError(
                f"{path} is not as `predict` left it, so it will not be replaced. Move it, or "
                "choose another --output."
            )


def _are_our_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        opening, first = file.readline(8), file.readline(2**16)
    is_entry = first.startswith(b'{"image_id": ') and b'"category_name": ' in first
    return opening == b"[\n" and (is_entry or first == b"]\n")


def _fingerprint(predictor: AdaptivePredictor, drawn_from: float | None) -> str:
    """Changes with whatever changes a picture's result."""
    members = [
        (x.detector.digest, x.detector.limits, x.method, x.counts, x.cfg.SEED, _settings(x.cfg))
        for x in predictor.models
    ]
    return digest_of(members, predictor.class_names, drawn_from)


def _settings(cfg: dict) -> list:
    return sorted((essentials(flatten(cfg)) | {"MODEL.WEIGHTS": ""}).items())


def _detect_all(
    predictor: AdaptivePredictor,
    pictures: list[Picture],
    journal: Journal,
    draw_into: Path | None,
    threshold: float,
) -> list[tuple[Picture, str]]:
    """The pictures that could be read, each with the key of its result in `journal`."""
    done, earlier, names = [], 0, predictor.class_names
    stops: list[int] = []
    with on_stop_signal(stops.append), logging_redirect_tqdm([logging.getLogger("oshot_sga")]):
        for picture in tqdm(pictures):
            if stops:
                message = "Stopped. The finished pictures are saved; run it again to go on."
                raise Interrupted(message, stops[0])
            path, drawing = picture.record["file_name"], draw_into and picture.drawing_in(draw_into)
            try:
                # By its contents, so that a replaced picture is done again.
                key = f"{picture.name} {file_digest(path) if os.path.isfile(path) else ''}"  # noqa: PTH113
                if key in journal and (not drawing or drawing.exists()):
                    done.append((picture, key))
                    earlier += 1
                    continue
                pixels = read_record(picture.record)
            except (UserError, OSError) as error:
                logger.error("Skipped: %s", error)
                continue
            output = predictor.detect_rgb(pixels, path)
            instances = output["instances"].to("cpu")
            if drawing:
                _draw(pixels, instances[instances.scores >= threshold], names, drawing)
            journal[key] = {
                "size": {"width": pixels.shape[1], "height": pixels.shape[0]},
                "entries": to_entries(instances, picture.record, names),
                "fell_back": output["fell_back"],
            }
            done.append((picture, key))
    if earlier:
        logger.info("Took %s from an earlier run", counted(earlier, "picture"))
    return done


def _entries(done: list[tuple[Picture, str]], journal: Journal) -> Iterator[dict]:
    """Under this run's ids: a rerun may have gained or lost pictures, or name them otherwise."""
    for picture, key in done:
        own = {field: picture.record[field] for field in ("image_id", "file_name")}
        for entry in journal[key]["entries"]:
            yield entry | own | {"category_id": picture.category_ids[entry["category_id"]]}


def _draw(pixels: np.ndarray, sure: Instances, names: list[str], path: Path) -> None:
    labels = [names[number] for number in sure.pred_classes]
    boxes = sure.pred_boxes.tensor.tolist()
    save_drawing(draw_boxes(pixels, boxes, labels, sure.scores.tolist()), path)


def _save_labels(
    path: Path,
    predictor: AdaptivePredictor,
    done: list[tuple[Picture, str]],
    journal: Journal,
    threshold: float,
) -> None:
    results = ((picture, journal[key]) for picture, key in done)
    pictures = (({"file_name": x.name.as_posix()} | y["size"], y["entries"]) for x, y in results)
    weights = " and ".join(Path(model.cfg.MODEL.WEIGHTS).name for model in predictor.models)
    write_labels(path, pictures, predictor.class_names, threshold, weights)
