"""The night sequences of UA-DETRAC, with every vehicle as a car."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from oshot_sga.data.listing import Box, Entry, Labels, Listing, from_xywh
from oshot_sga.data.parsing import numbers, read_xml
from oshot_sga.utils.errors import UserError


def _read_labels(file: Path, number: int, vehicles: list[dict], ignored: list[dict]) -> Labels:
    def box(sides: dict, crowd: bool) -> Box:
        values = map(sides.get, ("left", "top", "width", "height"))
        return Box("car", from_xywh(*numbers(values, f"{file}: frame {number}")), crowd)

    return Labels(file, [box(v, False) for v in vehicles] + [box(i, True) for i in ignored])


def _boxes(element: Element, path: str) -> list[dict]:
    return [box.attrib for box in element.iterfind(path)]


def _folder(root: Path, *names: str) -> Path:
    """The first that is there. Some copies unpack into a second folder of the same name."""
    folders = (folder for name in names for folder in (root / name / name, root / name))
    return next(filter(Path.is_dir, folders), root / names[0])


def read_detrac_night(root: Path, part: str, count: int) -> Listing:
    """Up to `count` labelled frames, evenly spaced over the night sequences of `Train` or `Test`.

    Only the annotation files tell which sequences are at night, so they are always opened.
    """
    annotations = _folder(root, f"DETRAC-{part}-Annotations-XML")
    pictures = _folder(root, f"Insight-MVT_Annotation_{part}", "DETRAC-Images")
    if not annotations.is_dir():
        raise UserError(f"{annotations}: no such folder. It tells which sequences are at night.")
    entries = []
    for file in sorted(annotations.glob("MVI_*.xml")):
        sequence = read_xml(file)
        if sequence.find("sequence_attribute[@sence_weather='night']") is None:  # sic
            continue
        ignored = _boxes(sequence, "ignored_region/box")
        for frame in sequence.iterfind("frame"):
            number = int(*numbers([frame.get("num")], f"{file}: a frame"))
            image_id = f"{file.stem}/img{number:05d}"
            path = pictures / f"{image_id}.jpg"
            vehicles = _boxes(frame, "target_list/target/box")
            read_labels = partial(_read_labels, file, number, vehicles, ignored)
            entries.append(Entry(image_id, str(path), read_labels))
    count = min(count, len(entries))
    return Listing([entries[index * len(entries) // count] for index in range(count)])
