"""From a format's listing to Detectron2 records, with every problem met on the way."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from detectron2.structures import BoxMode
from tqdm import tqdm

from oshot_sga.data.boxes import place_boxes
from oshot_sga.data.classes import match_classes, merge_classes
from oshot_sga.data.listing import Entry, Listing
from oshot_sga.data.pictures import read_frame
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
        return f"{self.file}: {self.what} ({self.picture})."


@dataclass
class Dataset:
    """Pictures and their boxes.

    Attributes:
        records: Detectron2 dataset dicts, in the frame of the upright picture. An annotation has
            `bbox` (XYXY_ABS), `category_id` (an index into `classes`), `iscrowd` and `difficult`.
            Difficult objects are `iscrowd` too, so that stock loaders do not train on them.
    """

    name: str
    records: list[dict] = field(repr=False)
    classes: list[str]
    labelled: bool
    problems: list[Problem] = field(default_factory=list, repr=False)


def _read_record(entry: Entry, labelled: bool, problems: list[Problem]) -> dict:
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
    record["annotations"] = [
        {
            "bbox": list(box.corners),
            "bbox_mode": BoxMode.XYXY_ABS,
            "category_id": box.name,
            "iscrowd": int(box.crowd or box.difficult),
            "difficult": int(box.difficult),
        }
        for box in place_boxes(labels, frame, note)
    ]
    return record


def _names_left_out(listing: Listing) -> set[str]:
    names: set[str] = set()
    for entry in listing.left_out if listing.classes is None else ():
        if entry.read_labels:
            with suppress(UserError):  # damage outside a subset is none of its business
                names.update(box.name for box in entry.read_labels().boxes)
    return names


@collector_paused()
def build_dataset(name: str, listing: Listing, labels: bool) -> Dataset:
    """Read every entry. One that cannot be read is left out, and leaves a fatal problem."""
    labelled = labels and all(entry.read_labels for entry in listing.entries)
    records: list[dict] = []
    problems: list[Problem] = []
    for entry in tqdm(listing.entries, f"Reading {name}", leave=False, delay=3, disable=None):
        try:
            records.append(_read_record(entry, labelled, problems))
        except UserError as error:
            problems.append(Problem(entry.path, entry.path, str(error), fatal=True))
    if not labelled:
        return Dataset(name, records, [], False, problems)

    annotations = [annotation for record in records for annotation in record["annotations"]]
    found = list({annotation["category_id"] for annotation in annotations})
    classes = merge_classes(listing.classes or (), {*found, *_names_left_out(listing)})
    index_of = dict(zip(found, match_classes(found, classes), strict=True))
    for annotation in annotations:
        annotation["category_id"] = index_of[annotation["category_id"]]
    return Dataset(name, records, classes, True, problems)
