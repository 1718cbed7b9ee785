"""Data sets that Detectron2 or the user has put into `DatasetCatalog`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from oshot_sga.data.formats.voc import read_voc
from oshot_sga.data.listing import Box, Entry, Labels, Listing
from oshot_sga.data.parsing import numbers, stated_size
from oshot_sga.utils.errors import UserError


def _read_labels(name: str, record: dict, classes: Sequence[str]) -> Labels:
    where = f"{name}: an annotation of {record['file_name']}"
    boxes = []
    for annotation in record.get("annotations", ()):
        mode, index = annotation.get("bbox_mode"), annotation.get("category_id")
        values = numbers(annotation.get("bbox", ()), where)
        if mode not in (BoxMode.XYXY_ABS, BoxMode.XYWH_ABS) or len(values) != 4:
            raise UserError(f'{where} needs a "bbox" whose "bbox_mode" is XYXY_ABS or XYWH_ABS.')
        if index not in range(len(classes)):
            raise UserError(
                f"{where} has the category_id {index!r}, but the metadata's thing_classes has "
                f"{len(classes)} names. Set thing_classes, and count from 0."
            )
        x0, y0, x1, y1 = BoxMode.convert(np.array([values]), BoxMode(mode), BoxMode.XYXY_ABS)[0]
        crowd, difficult = (bool(annotation.get(key)) for key in ("iscrowd", "difficult"))
        corners = float(x0), float(y0), float(x1), float(y1)
        mask = annotation.get("segmentation")
        boxes.append(Box(classes[int(index)], corners, crowd, difficult, mask))
    return Labels(name, boxes, stated_size(record.get("width"), record.get("height")))


def read_registered(name: str) -> Listing:
    metadata = MetadataCatalog.get(name)
    if all(metadata.get(key) for key in ("dirname", "year", "split")):  # `register_pascal_voc`
        # Detectron2's own reader drops the difficult flag and, in 0.6, fails on NumPy 2.
        root = Path(metadata.dirname)
        if not root.is_dir():
            raise UserError(f"{name} is registered at {root}, but there is no such folder.")
        return read_voc(root, metadata.split, metadata.get("thing_classes"))
    try:
        records = DatasetCatalog.get(name)
    except (OSError, AssertionError, ImportError, ValueError) as error:  # of Detectron2's readers
        raise UserError(f"{name} is registered, but cannot be loaded: {error}") from None

    classes = list(metadata.get("thing_classes", ()))  # some readers set it while they load
    labelled = any("annotations" in record for record in records)
    entries: dict[str, Entry] = {}
    for number, record in enumerate(records, 1):
        if "file_name" not in record:
            raise UserError(f'{name}: record {number} has no "file_name".')
        path = str(record["file_name"])
        image_id = np.asarray(record.get("image_id", path)).item()  # JSON takes no NumPy integer
        if str(image_id) in entries:
            raise UserError(f"{name}: two records have the image_id {image_id}. Give each its own.")
        read_labels = partial(_read_labels, name, record, classes) if labelled else None
        entries[str(image_id)] = Entry(image_id, path, read_labels)
    ids: dict[str, int] = {}
    for id_, index in metadata.get("thing_dataset_id_to_contiguous_id", {}).items():
        if isinstance(id_, int | np.integer) and index in range(len(classes)):
            ids.setdefault(classes[index], int(id_))
    return Listing(list(entries.values()), classes, category_ids=ids)
