"""What a DATASET means: a name, else an existing path, else a path and what follows an `@`."""

import logging
import os
import shlex
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches

from detectron2.data import DatasetCatalog, MetadataCatalog

from oshot_sga.data.benchmarks import BENCHMARKS
from oshot_sga.data.dataset import Dataset, build_dataset, unread_dataset
from oshot_sga.data.formats.coco import read_coco
from oshot_sga.data.formats.folder import expand_home, read_file, read_folder
from oshot_sga.data.formats.registered import read_registered
from oshot_sga.data.formats.voc import describe_splits, is_voc, read_voc
from oshot_sga.data.formats.yolo import read_yolo
from oshot_sga.data.listing import Listing
from oshot_sga.data.subsets import take_subset
from oshot_sga.utils.errors import UserError

logger = logging.getLogger(__name__)

_FORMS = "Give a name, VOC_DIR@SPLIT, COCO.json, DATA.yaml@SPLIT or a folder of pictures."
_NO_VIDEO = "only `predict`, `adapt` and `inspect` read a video; save its frames as pictures"


@dataclass(frozen=True)
class _Loader:
    """Our entry in `DatasetCatalog`. Its type tells it from those that others made."""

    spec: str

    def __call__(self) -> list[dict]:
        dataset = load_dataset(self.spec)
        metadata = MetadataCatalog.get(self.spec)
        with suppress(AttributeError):  # metadata refuses a new value, but files do change
            del metadata.thing_classes
        metadata.thing_classes = dataset.classes
        return dataset.records


def _is_foreign(name: str) -> bool:
    return name in DatasetCatalog and not isinstance(DatasetCatalog[name], _Loader)


def _exists(path: str) -> bool:
    """Unlike `Path.exists`, false for an empty string and for one that cannot be a path."""
    return bool(path) and os.path.exists(expand_home(path))  # noqa: PTH110


def _read_path(given: str, part: str | None, labels: bool) -> Listing:
    path = expand_home(given)
    if path.is_dir():
        if part is not None:
            return read_voc(path, part)
        if is_voc(path):
            raise UserError(f"{path} needs a split, as in {path}@SPLIT. {describe_splits(path)}")
        return read_folder(path)
    if path.suffix.lower() == ".json":
        return read_coco(path, part, labels)
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo(path, part, labels)
    if part is not None or path.suffix.lower() in (".txt", ".xml", ".csv", ".zip", ".tar"):
        raise UserError(f"{path} is not a data set. {_FORMS}")
    return read_file(given)


def _resolve(spec: str, labels: bool) -> Listing | None:
    if _is_foreign(spec):
        return read_registered(spec)
    if spec in BENCHMARKS:
        return BENCHMARKS[spec].listing(spec)
    if _exists(spec):
        return _read_path(spec, None, labels)
    whole, _, suffix = spec.rpartition("#")
    if whole and not {"/", "@"} & set(suffix) and (listing := _resolve(whole, labels)):
        if listing.videos and not listing.entries:
            raise UserError(f"{spec}: a subset is taken of pictures, and not of a video's frames.")
        return take_subset(_without_videos(listing), suffix, spec)
    # The last `@` first, but a folder of pictures may have one in its own name.
    for at in (index for index in reversed(range(len(spec))) if spec[index] == "@"):
        if _exists(spec[:at]):
            return _read_path(spec[:at], spec[at + 1 :], labels)
    return None


def _without_videos(listing: Listing) -> Listing:
    if listing.videos and not listing.entries:
        raise UserError(f"{listing.videos[0].path}: {_NO_VIDEO}.")
    skipped = [(video.path, _NO_VIDEO) for video in listing.videos]
    return replace(listing, skipped=[*skipped, *listing.skipped], videos=())


def _listing(spec: str, labels: bool, videos: bool = False) -> Listing:
    listing = _resolve(spec, labels)
    if listing is None:
        names = [name for name in DatasetCatalog if "/" not in name and name != spec]
        guesses = get_close_matches(spec.partition("#")[0], names, cutoff=0.75)
        advice = f"Did you mean {' or '.join(guesses)}?" if guesses else _FORMS
        raise UserError(f"{spec}: no such file, folder or registered data set. {advice}")
    if not (listing.entries or listing.videos):
        raise UserError(f"{spec}: there are no pictures in it.")
    return listing if videos else _without_videos(listing)


def survey_dataset(
    spec: str, *, labels: bool = True, masks: bool = False, videos: bool = False
) -> Dataset:
    """Like `load_dataset`, but a file that cannot be read is one more of its `problems`."""
    return build_dataset(spec, _listing(spec, labels, videos), labels, masks)


def load_dataset(spec: str, *, labels: bool = True, masks: bool = False) -> Dataset:
    """Read a DATASET afresh, and log what had to be put right in it.

    Args:
        labels: if false, labels are not read, and the records have no `annotations`.
        masks: if true, an annotation of a COCO or registered data set has its `segmentation`, if
            the file has one: a list of polygons or compressed RLE, in the frame of `bbox`. One that
            is damaged or fits no frame is then a `UserError`. If false, masks are not looked at.
    """
    dataset = survey_dataset(spec, labels=labels, masks=masks)
    if errors := [problem for problem in dataset.problems if problem.fatal]:
        which = f"all {len(errors)} such problems" if errors[1:] else "every such problem"
        raise UserError(f"{errors[0]} `oshot-sga inspect {shlex.quote(spec)}` lists {which}.")
    files = defaultdict(list)
    for problem in dataset.problems:
        files[problem.what].append(problem.file)
    for what, where in files.items():
        logger.warning("%s: %d x %s; first in %s", spec, len(where), what, where[0])
    return dataset


def list_dataset(spec: str, *, videos: bool = False) -> Dataset:
    """A picture or a DATASET, without decoding any picture or needing any label to be sound.

    The records have `file_name` and `image_id`. `classes` and `category_ids` are those that the
    data set declares, if any. `problems` has one entry, never fatal, for each file that looks like
    a picture or video but is passed over, wholly or after its first page.

    Args:
        videos: if true, a video is not passed over, but has one record like a picture's.
    """
    return unread_dataset(spec, _listing(spec, labels=False, videos=videos))


def list_pictures(spec: str) -> list[dict]:
    """The `file_name` and `image_id` of a picture or of a DATASET's pictures. Decodes none."""
    return list_dataset(spec).records


def register_dataset(spec: str) -> str:
    """Make a DATASET and its `thing_classes` known to Detectron2 under the name `spec`."""
    if not _is_foreign(spec):
        loader = _Loader(spec)
        loader()  # finds the classes, and any mistake before a name is taken
        if spec not in DatasetCatalog:
            DatasetCatalog.register(spec, loader)
    return spec


def register_benchmarks() -> None:
    """Register the data sets that are known by name, without reading any."""
    for name, benchmark in BENCHMARKS.items():
        if name not in DatasetCatalog:
            DatasetCatalog.register(name, _Loader(name))
            if benchmark.source.classes:
                MetadataCatalog.get(name).thing_classes = list(benchmark.source.classes)
