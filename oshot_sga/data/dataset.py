"""From a format's listing to Detectron2 records, with every problem met on the way."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from detectron2.structures import BoxMode
from tqdm import tqdm

from oshot_sga.data.boxes import place_boxes
from oshot_sga.data.classes import class_key, match_classes, merge_classes
from oshot_sga.data.listing import Entry, Listing
from oshot_sga.data.masks import place_mask
from oshot_sga.data.pictures import read_frame
from oshot_sga.data.placement import find_placement, was_resized
from oshot_sga.utils.collector import collector_paused
from oshot_sga.utils.errors import UserError


class Problem(NamedTuple):
    """Something wrong with one picture or its labels: put right by a policy, or else fatal."""

    picture: str
    file: str
    what: str
    fatal: bool = False

    def __str__(self) -> str:
        if self.fatal:
            return self.what  # an error's message, which names its file
        picture = "" if self.picture == self.file else f" ({self.picture})"
        return f"{self.file}: {self.what}{picture}."


@dataclass
class Dataset:
    """Pictures and their boxes.

    Attributes:
        records: Detectron2 dataset dicts, in the frame of the upright picture. An annotation has
            `bbox` (XYXY_ABS), `category_id` (an index into `classes`), `iscrowd` and `difficult`.
            Difficult objects are `iscrowd` too, so that stock loaders do not train on them.
            With `load_dataset(spec, masks=True)`, one that has a mask also has `segmentation`.
        category_ids: for each name in `classes`, the id that the data set's own files give it.
            It is empty where they give none, or ids that are not whole numbers.
        videos: the paths of a folder's videos, if `survey_dataset` was asked for them.
    """

    name: str
    records: list[dict] = field(repr=False)
    classes: list[str]
    labelled: bool
    problems: list[Problem] = field(default_factory=list, repr=False)
    category_ids: dict[str, int] = field(default_factory=dict)
    videos: list[str] = field(default_factory=list)


def _read_record(
    entry: Entry,
    labelled: bool,
    masks: bool,
    problems: list[Problem],
    others_resized: Callable[[], bool | None],
) -> dict:
    """The entry's record, with class names where `category_id` will hold indices."""
    frame = read_frame(entry.path)
    record: dict = {"file_name": entry.path, "image_id": entry.image_id}
    record["width"], record["height"] = frame.upright
    if not (labelled and entry.read_labels):
        return record
    labels = entry.read_labels()

    def note(what: str) -> None:
        problems.append(Problem(entry.path, str(labels.file), what))

    if labels.remark:
        note(labels.remark)
    placement = find_placement(labels, frame, note, others_resized)
    record["annotations"] = []
    for box in place_boxes(labels.boxes, placement, note):
        annotation = {
            "bbox": list(box.corners),
            "bbox_mode": BoxMode.XYXY_ABS,
            "category_id": box.name,
            "iscrowd": int(box.crowd or box.difficult),
            "difficult": int(box.difficult),
        }
        if masks and box.mask is not None:
            where = f'{labels.file}: a "segmentation" of {entry.path}'
            if mask := place_mask(box.mask, placement, where):
                annotation["segmentation"] = mask
        record["annotations"].append(annotation)
    return record


def _were_resized(listing: Listing) -> bool | None:
    """What the pictures that tell agree on. A subset asks the whole, so that both read alike."""
    answers = set()
    for entry in [*listing.entries, *listing.left_out]:
        if entry.read_labels:
            with suppress(UserError):
                answers.add(was_resized(entry.read_labels(), read_frame(entry.path)))
    answers.discard(None)
    return answers.pop() if len(answers) == 1 else None


def _names_left_out(listing: Listing) -> set[str]:
    names: set[str] = set()
    for entry in listing.left_out if listing.classes is None else ():
        if entry.read_labels:
            with suppress(UserError):  # damage outside a subset is none of its business
                names.update(box.name for box in entry.read_labels().boxes)
    return names


def _category_ids(listing: Listing, classes: list[str]) -> dict[str, int]:
    """Of several ids for one class, the first."""
    ids = {class_key(name): id_ for name, id_ in reversed(list(listing.category_ids.items()))}
    return {name: ids[class_key(name)] for name in classes if class_key(name) in ids}


def _skipped(listing: Listing) -> list[Problem]:
    return [Problem(path, path, why) for path, why in listing.skipped]


def unread_dataset(name: str, listing: Listing) -> Dataset:
    """What the listing itself tells: the pictures' names, and the classes that it declares."""
    entries = listing.entries
    if listing.videos:  # then it is a folder, whose ids are its files' names
        entries = sorted([*entries, *listing.videos], key=lambda entry: entry.image_id)
    records = [{"file_name": entry.path, "image_id": entry.image_id} for entry in entries]
    classes = merge_classes(listing.classes or (), ())
    return Dataset(
        name, records, classes, False, _skipped(listing), _category_ids(listing, classes)
    )


@collector_paused()
def build_dataset(name: str, listing: Listing, labels: bool, masks: bool) -> Dataset:
    """Read every entry. One that cannot be read is left out, and leaves a fatal problem."""
    labelled = labels and not listing.videos and all(entry.read_labels for entry in listing.entries)
    records: list[dict] = []
    problems = _skipped(listing)
    others_resized = cache(partial(_were_resized, listing))
    for entry in tqdm(listing.entries, f"Reading {name}", leave=False, delay=3, disable=None):
        try:
            records.append(_read_record(entry, labelled, masks, problems, others_resized))
        except UserError as error:
            problems.append(Problem(entry.path, entry.path, str(error), fatal=True))
    if not labelled:
        return Dataset(name, records, [], False, problems, videos=[x.path for x in listing.videos])

    annotations = [annotation for record in records for annotation in record["annotations"]]
    found = list({annotation["category_id"] for annotation in annotations})
    classes = merge_classes(listing.classes or (), {*found, *_names_left_out(listing)})
    index_of = dict(zip(found, match_classes(found, classes), strict=True))
    for annotation in annotations:
        annotation["category_id"] = index_of[annotation["category_id"]]
    return Dataset(name, records, classes, True, problems, _category_ids(listing, classes))
