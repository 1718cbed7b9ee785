"""The records that a run trains on, with one numbering of the classes."""

import hashlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from oshot_sga.checkpoint.inheritance import starting_config
from oshot_sga.data import Dataset, load_dataset, match_classes
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import digest_of, file_digest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSet:
    """Labelled pictures and those of the new domain.

    Attributes:
        source_sizes: the lengths of the consecutive parts of `source` that are drawn equally often.
            If there are none, every picture is.
    """

    classes: list[str]
    source: list[dict]
    target: list[dict]
    source_sizes: tuple[int, ...] = ()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "TrainingSet":
        """Read DATASETS.TRAIN, and DATASETS.TARGET without its labels if the method uses it.

        The classes are MODEL.CLASS_NAMES, else the source's. If they are those of the
        starting weights in another order, that order is kept.
        """
        synonyms, start = cfg.DATASETS.SYNONYMS, starting_config(cfg, training=True)
        known_classes = () if cfg.MODEL.NEW_CLASSES else start.get("MODEL.CLASS_NAMES", ())
        sources = [load_dataset(spec) for spec in cfg.DATASETS.TRAIN]
        classes = list(cfg.MODEL.CLASS_NAMES) or _union(sources, synonyms) or list(known_classes)
        if known_classes:
            places = match_classes(classes, known_classes, synonyms)
            if None in places or len(set(places)) != len(known_classes):
                raise UserError(
                    f"{cfg.MODEL.WEIGHTS} detects {', '.join(known_classes)}, but this run would "
                    f"train {', '.join(classes)}. Set MODEL.CLASS_NAMES to the former, or "
                    "MODEL.NEW_CLASSES True."
                )
            classes = list(known_classes)
        if match_classes(classes, classes, synonyms) != list(range(len(classes))):
            raise UserError(f"MODEL.CLASS_NAMES names a class twice: {', '.join(classes)}.")
        source = [record for each in sources for record in _to_train_on(each, classes, cfg)]
        specs = cfg.DATASETS.TARGET if uses_target(cfg) else ()
        target = [record for spec in specs for record in load_dataset(spec, labels=False).records]
        if uses_target(cfg) and not target:
            raise UserError("This method needs unlabelled pictures. Set DATASETS.TARGET.")
        if not source and (aligns(cfg) or not cfg.SELF_TRAINING.ENABLED):
            raise UserError("This method needs labelled pictures. Set DATASETS.TRAIN.")
        return cls(classes, source, target)

    def fingerprints(self) -> dict[str, str]:
        """What changes when pictures or boxes do, under the key that names them."""
        parts = {"DATASETS.TRAIN": self.source, "DATASETS.TARGET": self.target}
        digests = {key: hashlib.blake2b(digest_size=8) for key in parts}
        for key, records in parts.items():
            for record in records:
                digests[key].update(repr((record["image_id"], record.get("annotations"))).encode())
        files = {f"files of {key}": pictures_digest(records) for key, records in parts.items()}
        return {key: digest.hexdigest() for key, digest in digests.items()} | files


def pictures_digest(records: Sequence[dict]) -> str:
    """Changes when any picture's file does, wherever they lie."""
    with ThreadPoolExecutor(4) as pool:
        return digest_of(*pool.map(file_digest, (record["file_name"] for record in records)))


def aligns(cfg: CfgNode) -> bool:
    """Whether the configured architecture has SGA's aligner."""
    return "aligner" in getattr(META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE), "needs", ())


def uses_target(cfg: CfgNode) -> bool:
    asks = getattr(META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE), "uses_target", False)
    return cfg.SELF_TRAINING.ENABLED or aligns(cfg) or asks


def _union(datasets: Sequence[Dataset], synonyms: Sequence[Sequence[str]]) -> list[str]:
    classes: list[str] = []
    for name in (name for dataset in datasets for name in dataset.classes):
        if match_classes([name], classes, synonyms) == [None]:
            classes.append(name)
    return classes


def learnable_records(
    dataset: Dataset, classes: Sequence[str], synonyms: Sequence[Sequence[str]]
) -> list[dict]:
    """The records with only the boxes to learn: of `classes`, and neither difficult nor crowds."""
    numbers = match_classes(dataset.classes, classes, synonyms)
    records = []
    for record in dataset.records:
        objects = [
            {"bbox": x["bbox"], "bbox_mode": x["bbox_mode"], "category_id": number}
            for x in record["annotations"]
            if not x["iscrowd"] and (number := numbers[x["category_id"]]) is not None
        ]
        records.append(record | {"annotations": objects})
    return records


def _to_train_on(dataset: Dataset, classes: list[str], cfg: CfgNode) -> list[dict]:
    if not dataset.labelled:
        raise UserError(f"{dataset.name} has no labels. Give it as DATASETS.TARGET instead.")
    records = learnable_records(dataset, classes, cfg.DATASETS.SYNONYMS)
    filled = [record for record in records if record["annotations"]]
    if not filled and len(cfg.DATASETS.TRAIN) == 1:
        raise UserError(
            f"{dataset.name} has no box of {', '.join(classes) or 'any class'}; its classes are "
            f"{', '.join(dataset.classes) or 'none'}. See MODEL.CLASS_NAMES and DATASETS.SYNONYMS."
        )
    if len(filled) < len(records) and cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        logger.info(
            "%s: leaving out %d pictures without boxes (DATALOADER.FILTER_EMPTY_ANNOTATIONS)",
            dataset.name,
            len(records) - len(filled),
        )
        return filled
    return records
