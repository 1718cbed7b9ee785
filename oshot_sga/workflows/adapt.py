"""From a checkpoint and a folder without labels to a better checkpoint, with the evidence."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from oshot_sga.checkpoint import last_checkpoint
from oshot_sga.config.layers import as_pairs
from oshot_sga.data import Dataset, check_pictures, load_dataset, match_classes, read_class_names
from oshot_sga.data.frames import pictures_of
from oshot_sga.data.holding_out import without_copies
from oshot_sga.data.training_set import TrainingSet, learnable_records
from oshot_sga.detectors import NetworkDetector, load_detector
from oshot_sga.detectors.loading import File, listed
from oshot_sga.engine.student_trainer import TRAINING_KEYS, StudentTrainer, student_config
from oshot_sga.evaluation.scoring import Scorer, require_labels
from oshot_sga.teaching import verdict
from oshot_sga.teaching.cache import DetectionCache
from oshot_sga.teaching.lesson import GivenLabels, Lesson, prepare_lesson, warn_of_unknown_classes
from oshot_sga.teaching.panel import Panel
from oshot_sga.teaching.staff import is_labelled_data, load_teachers
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import locked
from oshot_sga.workflows.adapt_folder import FORMAT_VERSION, AdaptFolder

logger = logging.getLogger(__name__)


def adapt(
    weights: File,
    pictures: File | Sequence[File],
    output: File,
    *,
    config_file: File | None = None,
    classes: File | Sequence[str] = (),
    source: File | Sequence[File] = (),
    check: File | None = None,
    teacher: File | Sequence[File] = (),
    threshold: float | None = None,
    opts: Sequence[Any] = (),
) -> dict[str, Any]:
    """Teach a detector new pictures, and keep the result only if it is better.

    The same call goes on after an interruption. With several workers, every one makes it.

    Args:
        weights, config_file: the detector, as for `load_detector`.
        pictures: files, videos, folders or data sets. No label of theirs is read.
        output: the folder for model_final.pth, labels.json, results.json and index.html.
        classes: a stock model's class names, or a file that has one a line.
        source: labelled data sets to learn from as well.
        check: a labelled data set that decides whether the new weights are kept.
        teacher: detectors, labelled data sets of the same pictures, or "self". By default, OWL-ViT.
        threshold: the score at which precision and recall are shown; by default the model's own.
        opts: KEY, VALUE, KEY, VALUE... SOLVER.MAX_ITER sets the length.

    Returns:
        What results.json holds, such as the `verdict` and whether the new weights were `kept`.
    """
    started, folder = time.perf_counter(), AdaptFolder(Path(output), str(weights))
    pairs = as_pairs(opts).items()
    for_training = [x for pair in pairs if pair[0].startswith(TRAINING_KEYS) for x in pair]
    for_detecting = [x for pair in pairs if not pair[0].startswith(TRAINING_KEYS) for x in pair]
    student = _load_student(weights, config_file, classes, for_detecting)
    student_config(student, 0, for_training)  # so that no mistake waits for the labelling
    specs, check_name = [str(x) for x in listed(teacher)], str(check) if check else None
    threshold = student.threshold if threshold is None else threshold
    if not 0 <= threshold <= 1:
        raise UserError(f"--threshold is {threshold}; scores run from 0 to 1.")
    cache = DetectionCache(folder.progress / "detections")

    with locked(folder.path) if comm.is_main_process() else nullcontext():
        folder.check_replaceable()
        checked_on = _load_check(check_name, student) if check_name else None
        unseen = {cache.digest(x) for x in checked_on.records} if checked_on else set()
        sources = [_load_source(str(x), student, cache, unseen) for x in listed(source)]
        teachers = load_teachers(specs, student)
        records, root = _load_pictures(listed(pictures), folder, cache)
        records = _not_labelled_already(records, checked_on, sources, cache)
        panel = Panel(student, cache, sources)
        given = [GivenLabels(spec, panel, root) for spec in specs if is_labelled_data(spec)]
        comm.synchronize()  # nobody writes to the folder before all have looked at it
        folder.claim()
        only_given = bool(specs) and len(given) == len(specs)
        lesson = prepare_lesson(panel, teachers, given, records, only_given)
        if not (checked_on or lesson.can_judge()):
            logger.warning("%s Only --check can show a gain", verdict.TOO_FEW_TO_JUDGE)
        del teachers  # their memory is the training's

        cfg = student_config(student, len(lesson.training), for_training)
        new = _train(cfg, student, lesson, sources, folder, root)
        reference, comparison = checked_on or lesson.reference, None
        if new and reference.records:
            comparison = verdict.compare(student, new, reference, cache, threshold)
        ruling = verdict.decide(comparison, check_name, lesson.has_teacher)
        results = {
            "adapt_format": FORMAT_VERSION,
            **(ruling if new else verdict.nothing_to_learn()),
            "basis": "labels" if check else "agreement",
            "check": check_name,
            "weights": str(weights),
            "model": str(folder.model),
            "labels": f"{folder.labels}@{root}",
            "seed": cfg.SEED,
            "steps": cfg.SOLVER.MAX_ITER if new else 0,
            "seconds": time.perf_counter() - started,
            "pictures": {
                "trained": len(lesson.training),
                "held_out": len(lesson.reference.records),
                "source": sum(map(len, sources)),
            },
            "classes": lesson.classes,
            "comparison": comparison,
        }
        if comm.is_main_process():
            folder.save_models(new, results["kept"])
            folder.save_results(results)
        return results


def _load_student(
    weights: File,
    config_file: File | None,
    classes: File | Sequence[str],
    opts: Sequence[Any],
) -> NetworkDetector:
    if "MODEL.WEIGHTS" in as_pairs(opts):
        raise UserError("The weights to adapt are those of --weights. Leave MODEL.WEIGHTS out.")
    names = read_class_names(classes) if isinstance(classes, str | Path) else classes
    (student,) = load_detector(str(weights), config_file, classes=names, opts=opts).members
    if not student.class_names:
        raise UserError(f"{weights} has no class names. List them in a file for --classes.")
    if student.repeats_boxes:
        raise UserError(
            f"{weights} is an open-vocabulary model. It can be a --teacher, not a student."
        )
    return student


def _load_check(spec: str, student: NetworkDetector) -> Dataset:
    dataset = load_dataset(spec)
    Scorer(dataset, student.class_names, student.cfg.DATASETS.SYNONYMS)  # refuses other classes
    check_pictures(dataset.records)
    return dataset


def _load_source(
    spec: str, student: NetworkDetector, cache: DetectionCache, unseen: set[str]
) -> list[dict]:
    require_labels(dataset := load_dataset(spec))
    names, synonyms = student.class_names, student.cfg.DATASETS.SYNONYMS
    records = learnable_records(dataset, names, synonyms)
    records = _left(records, [x for x in records if cache.digest(x) not in unseen], "--check")
    if not any(record["annotations"] for record in records):
        raise UserError(
            f"{spec} has no box of the model's classes; its own are {', '.join(dataset.classes)}. "
            "See DATASETS.SYNONYMS."
        )
    numbers = match_classes(names, dataset.classes, synonyms)
    if lacking := [name for name, number in zip(names, numbers, strict=True) if number is None]:
        logger.info("In %s, these count as background: %s", spec, ", ".join(dict.fromkeys(lacking)))
    warn_of_unknown_classes(dataset, names, synonyms)
    check_pictures(records)
    return records


def _load_pictures(
    specs: Sequence[File], folder: AdaptFolder, cache: DetectionCache
) -> tuple[list[dict], Path]:
    """Their records, and the folder that holds them all."""
    records, skipped = pictures_of([str(spec) for spec in specs], folder.frames)
    for message in skipped:
        logger.warning("Skipped: %s", message)
    if not records:
        raise UserError("There are no pictures to learn from. Name files, videos or folders.")
    parents = [Path(os.path.abspath(x["file_name"])).parent for x in records]  # noqa: PTH100
    # Known by their contents, so that a run goes on however the folders are named.
    distinct = {cache.digest(x): x | {"image_id": cache.digest(x)} for x in records}
    return list(distinct.values()), Path(os.path.commonpath(parents))


def _not_labelled_already(
    records: list[dict], check: Dataset | None, sources: list[list[dict]], cache: DetectionCache
) -> list[dict]:
    """What judges the weights is never trained on, and what is trained on is never held out."""
    records = _left(records, without_copies(records, check.records if check else ()), "--check")
    learnt = {cache.digest(record) for record in chain(*sources)}
    return _left(records, [x for x in records if cache.digest(x) not in learnt], "--source")


def _left(records: list[dict], kept: list[dict], option: str) -> list[dict]:
    if not kept:
        where = Path(records[0]["file_name"]).parent
        raise UserError(f"All the pictures in {where} are in {option} too. Give each other ones.")
    if len(kept) < len(records):
        logger.warning("Leaving out %d pictures that are in %s", len(records) - len(kept), option)
    return kept


def _train(
    cfg: CfgNode,
    student: NetworkDetector,
    lesson: Lesson,
    sources: list[list[dict]],
    folder: AdaptFolder,
    root: Path,
) -> NetworkDetector | None:
    """The taught detector, if there is anything to learn. Saves the labels on the way."""
    cfg.OUTPUT_DIR, trainer = str(folder.progress), None
    if lesson.training or sources:
        sizes = tuple(map(len, sources))
        data = TrainingSet(student.class_names, list(chain(*sources)), lesson.training, sizes)
        trainer = StudentTrainer(cfg, data, student)
        trainer.resume_or_load()  # refuses another job's folder, before anything is replaced
    elif last_checkpoint(folder.progress):
        raise UserError(f"{folder.path} holds another run. Choose another --output.")
    if comm.is_main_process():
        folder.save_labels(lesson, root)
    if trainer is None:
        return None
    trainer.train()
    return trainer.detector.finish(cfg.SOLVER.NEW_SHARE)
