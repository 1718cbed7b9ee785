"""Adapting to each of many pictures and frames, and saving what is found."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from oshot_sga.adaptation import AdaptivePredictor
from oshot_sga.data import Dataset, list_dataset
from oshot_sga.data.drawing import is_drawing
from oshot_sga.data.drawn_video import is_drawn_video
from oshot_sga.data.frames import distinct_inputs, save_sample
from oshot_sga.evaluation import category_ids_for, write_predictions
from oshot_sga.teaching.labels import are_untouched_labels, write_labels
from oshot_sga.utils.errors import ReportedError, UserError
from oshot_sga.utils.files import digest_of, locked
from oshot_sga.workflows.detecting import Detecting, Input
from oshot_sga.workflows.journal import Journal

logger = logging.getLogger(__name__)


@dataclass
class Summary:
    pictures: int = 0
    skipped: int = 0
    fallbacks: int = 0  # pictures that stayed unadapted because a step diverged
    videos: int = 0
    frames: int = 0
    damaged: int = 0  # videos that could be read only in part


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
        inputs: picture and video files, folders and data sets.
        draw, labels: also write drawn/ and labels.json, with the boxes that score from
            `threshold`. That is the detector's working threshold by default. The labels of a
            video are those of a sample of its frames, which are saved in frames/.
    """
    if not predictor.class_names:
        weights = predictor.cfg.MODEL.WEIGHTS
        raise UserError(f"{weights} has no class names. List them in a file for --classes.")
    threshold = predictor.detector.threshold if threshold is None else threshold
    datasets = [list_dataset(spec, videos=True) for spec in inputs]
    items, root = _inputs(datasets, predictor)
    passed_over = list(dict.fromkeys(str(x) for dataset in datasets for x in dataset.problems))
    with locked(output):
        _check_replaceable(output, items if draw else (), labels)
        logger.info(predictor.describe())
        for problem in passed_over:
            logger.error("Skipped: %s", problem)
        job = digest_of(predictor.fingerprint(), threshold if draw else None)
        journal = Journal(output / "predictions.unfinished.jsonl", job)
        detecting = Detecting(predictor, journal, output if draw else None, threshold)
        done = detecting.run(items)
        if not done:
            journal.path.unlink()
            raise ReportedError("No picture could be read, so nothing was written.")

        write_predictions(output / "predictions.json", _entries(done, journal))
        sure = fallbacks = 0
        for result in (result for item in done for result in journal.results(item.key)):
            sure += sum(entry["score"] >= threshold for entry in result["entries"])
            fallbacks += result["fell_back"]
        if labels:
            root = _save_labels(output, root, predictor, done, journal, threshold)
            logger.info("The labels are the data set %s@%s", output / "labels.json", root)
        journal.path.unlink()
    if (draw or labels) and not sure:
        what = "drawn" if draw else "labelled"
        logger.warning("No box was %s, as none scores %g; see --threshold", what, threshold)
    frames = [journal.count(item.key) for item in done if item.is_video]
    return Summary(
        pictures=len(done) - len(frames),
        skipped=len(items) - len(done) + len(passed_over),
        fallbacks=fallbacks,
        videos=len(frames),
        frames=sum(frames),
        damaged=detecting.damaged,
    )


def _inputs(datasets: list[Dataset], predictor: AdaptivePredictor) -> tuple[list[Input], Path]:
    """Each picture and video once, under an id of its own, and the folder that holds them all."""
    names, synonyms = predictor.class_names, predictor.cfg.DATASETS.SYNONYMS
    records = []
    for dataset in datasets:
        ids = category_ids_for(names, dataset, synonyms)
        records += [record | {"category_ids": ids} for record in dataset.records]
    found = distinct_inputs(records)
    if not found:
        raise UserError("There are no pictures to predict. Name files, folders or data sets.")
    root = Path(os.path.commonpath([path.parent for path in found]))
    items = [Input(x, path.relative_to(root), x["category_ids"]) for path, x in found.items()]
    if len({str(item.record["image_id"]) for item in items}) < len(items):
        for item in items:
            item.record = item.record | {"image_id": item.record["file_name"]}
    return items, root


def _check_replaceable(output: Path, drawn: Sequence[Input], labels: bool) -> None:
    """A command replaces only what it made itself."""
    checks = [(output / "predictions.json", _are_our_predictions)]
    checks += [(output / "labels.json", partial(are_untouched_labels, command="predict"))] * labels
    checks += [(x.drawing_in(output), is_drawn_video if x.is_video else is_drawing) for x in drawn]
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


def _entries(done: list[Input], journal: Journal) -> Iterator[dict]:
    """Under this run's ids: a rerun may have gained or lost pictures, or name them otherwise."""
    for item in done:
        for result in journal.results(item.key):
            own = {field: item.record[field] for field in ("image_id", "file_name")}
            if "frame" in result:
                own["image_id"] = f"{own['image_id']}#{result['frame']}"
                own |= {field: result[field] for field in ("frame", "time")}
            for entry in result["entries"]:
                yield entry | own | {"category_id": item.category_ids[entry["category_id"]]}


def _save_labels(
    output: Path,
    root: Path,
    predictor: AdaptivePredictor,
    done: list[Input],
    journal: Journal,
    threshold: float,
) -> Path:
    """Gives the folder that the labels' file names start from."""
    folder = Path(os.path.abspath(output))  # noqa: PTH100
    bases = {folder if item.is_video else root for item in done}
    base = Path(os.path.commonpath(list(bases)))

    def pictures() -> Iterator[tuple[dict, list[dict]]]:
        seen = set()  # a video and its copy have the same frames
        for item in done:
            files = {0: root / item.name}
            if item.is_video:
                sample = save_sample(item.record["file_name"], folder / "frames", [])
                files = {record["frame"]: Path(record["file_name"]) for record in sample}
            for frame, file in files.items():
                if file not in seen and (result := journal.get(item.key, frame)):
                    seen.add(file)
                    name = file.relative_to(base).as_posix()
                    yield {"file_name": name} | result["size"], result["entries"]

    weights = " and ".join(Path(model.cfg.MODEL.WEIGHTS).name for model in predictor.models)
    write_labels(
        output / "labels.json", pictures(), predictor.class_names, threshold, weights, "predict"
    )
    return base
