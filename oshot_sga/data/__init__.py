"""Data sets by name or by path, as Detectron2 records, and their pictures."""

from oshot_sga.data.catalog import (
    list_dataset,
    list_pictures,
    load_dataset,
    register_benchmarks,
    register_dataset,
    survey_dataset,
)
from oshot_sga.data.classes import match_classes, read_class_names
from oshot_sga.data.dataset import Dataset, Problem
from oshot_sga.data.pictures import check_pictures, read_picture, read_record

__all__ = [
    "Dataset",
    "Problem",
    "check_pictures",
    "list_dataset",
    "list_pictures",
    "load_dataset",
    "match_classes",
    "read_class_names",
    "read_picture",
    "read_record",
    "register_dataset",
    "survey_dataset",
]

register_benchmarks()
