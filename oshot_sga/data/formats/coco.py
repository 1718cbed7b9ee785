"""COCO's JSON, as the official files and the labelling tools have it."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from oshot_sga.data.formats.folder import expand_home
from oshot_sga.data.listing import Box, Entry, Labels, Listing, around_rotated, from_xywh
from oshot_sga.data.parsing import flag, numbers, read_json, stated_size
from oshot_sga.utils.errors import UserError


def _key(value: Any) -> str:
    """Equal for the ids 1, 1.0 and "1"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _section(content: dict, name: str, fields: Sequence[str], file: Path) -> list[dict]:
    items = content.get(name)
    if not isinstance(items, list):
        raise UserError(f'{file}: a COCO file needs a list of "{name}", and this has none.')
    for number, item in enumerate(items, 1):
        for field in fields:
            value = item.get(field) if isinstance(item, dict) else None
            if not isinstance(value, str | int | float) or not str(value).strip():
                raise UserError(f'{file}: entry {number} of "{name}" has no "{field}". Fix it.')
    return items


def _by_id(items: list[dict], field: str, file: Path) -> dict[str, dict]:
    """An id may be repeated, but only for the same thing."""
    result: dict[str, dict] = {}
    for item in items:
        first = result.setdefault(_key(item["id"]), item)
        if first[field] != item[field]:
            raise UserError(
                f"{file}: {first[field]!r} and {item[field]!r} both have the id {item['id']}. "
                "Give each its own."
            )
    return result


def _locate(folder: Path, name: str) -> str | None:
    """`name` under `folder`, with as few leading folders dropped as it takes to find it.

    Label Studio and others write the path that a picture had on the labelling machine.
    """
    parts = name.split("/")
    paths = (str(folder / "/".join(parts[start:])) for start in range(len(parts)))
    return next(filter(os.path.isfile, paths), None)


def _picture_folder(file: Path, given: str | None, names: list[str]) -> Path:
    if given:
        for folder in (expand_home(given), file.parent / given):
            if folder.is_dir():
                return folder
        raise UserError(f"{given}: no such folder. It should hold the pictures of {file}.")
    split = file.stem.partition("_")[2] or file.stem  # instances_val2017 goes with val2017/
    above = file.parent.parent if file.parent.name not in ("", "..") else file.parent / ".."
    inner = (f"images/{split}", split, "images", "data", "JPEGImages", "")
    # Splits may use the same file names, so the folders named after this one come first.
    folders = [base / folder for base in (file.parent, above) for folder in inner]
    sample = names[:: len(names) // 20 + 1]
    found = [sum(_locate(folder, name) is not None for name in sample) for folder in folders]
    if sample and not any(found):
        raise UserError(
            f"{file}: its pictures, such as {sample[0]}, are not near it. "
            f"Say where they are: {file}@IMAGE_DIR"
        )
    return folders[found.index(max(found))]


def _read_box(annotation: dict, name: str, where: str) -> Box:
    bbox, mode = annotation.get("bbox"), annotation.get("bbox_mode", 1)
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise UserError(f'{where} has no "bbox" of [x, y, width, height]. Fix or remove it.')
    if mode not in (0, 1):  # Detectron2's XYXY_ABS and XYWH_ABS
        raise UserError(f'{where} has the "bbox_mode" {mode!r:.40}. Give [x, y, width, height].')
    a, b, c, d = numbers(bbox, where)
    corners = from_xywh(a, b, c, d) if mode else (a, b, c, d)
    if c and d and max(corners[2:]) <= 1:
        raise UserError(f'{where} has fractions in its "bbox". Give it in pixels.')
    attributes = annotation.get("attributes")  # CVAT's
    fields = attributes | annotation if isinstance(attributes, dict) else annotation
    mask = annotation.get("segmentation") or None
    if fields.get("rotation") and not mask:  # the box of a mask is already the one around it
        corners = around_rotated(corners, *numbers([fields["rotation"]], f'{where}: "rotation"'))
    crowd = flag(annotation.get("iscrowd"), f'{where}: "iscrowd"')
    # Converters from VOC write its difficult objects as one of these.
    difficult = any(
        flag(fields[k], f'{where}: "{k}"') for k in ("difficult", "ignore") if k in fields
    )
    return Box(name, corners, crowd, difficult and not crowd, mask)


def _read_labels(file: Path, image: dict, annotations: list[dict], names: dict[str, str]) -> Labels:
    boxes = []
    for annotation in annotations:
        where = f"{file}: annotation {annotation.get('id', '')} of {image['file_name']}"
        category = _key(annotation["category_id"])
        if category not in names:
            raise UserError(f'{where} has the category {category}, which "categories" lacks.')
        boxes.append(_read_box(annotation, names[category], where))
    return Labels(file, boxes, stated_size(image.get("width"), image.get("height")))


def _class_names(content: dict, file: Path) -> dict[str, str]:
    """Names by category id, in the order of the ids, as Detectron2 has them."""
    categories = _by_id(_section(content, "categories", ("id", "name"), file), "name", file)
    annotations = content["annotations"] if isinstance(content.get("annotations"), list) else []
    used = {_key(each.get("category_id")) for each in annotations if isinstance(each, dict)}
    # Roboflow adds the project itself as a category without objects, the parent of the others.
    parents = {str(category.get("supercategory")) for category in categories.values()}
    return {
        key: str(category["name"])
        for key, category in sorted(categories.items(), key=lambda item: item[0].zfill(20))
        if key in used or category.get("supercategory") != "none" or category["name"] not in parents
    }


def _listing(entries: dict[str, Entry], classes: dict[str, str]) -> Listing:
    ids: dict[str, int] = {}
    if all(re.fullmatch("-?[0-9]{1,18}", key) for key in classes):
        for key, name in classes.items():
            ids.setdefault(name, int(key))
    return Listing(list(entries.values()), list(classes.values()), category_ids=ids)


def read_coco(file: Path, picture_folder: str | None, labels: bool) -> Listing:
    content = read_json(file)
    if not isinstance(content, dict):
        raise UserError(
            f'{file}: a COCO data set is an object with "images" and "annotations", and this is '
            "not. If it holds predictions or a tool's own format, export the labels as COCO."
        )
    images = _by_id(_section(content, "images", ("id", "file_name"), file), "file_name", file)
    names = [str(image["file_name"]).replace("\\", "/") for image in images.values()]
    folder = _picture_folder(file, picture_folder, names)
    entries: dict[str, Entry] = {}
    owners: dict[str, str] = {}
    for (key, image), name in zip(images.items(), names, strict=True):
        path = _locate(folder, name) or str(folder / name)
        if (owner := owners.setdefault(path, name)) != name:
            raise UserError(f"{file}: {owner} and {name} both lead to {path}. Check the folder.")
        entries[key] = Entry(image["id"], path)
    if not labels or "annotations" not in content:
        with suppress(UserError):  # pictures need no classes
            return _listing(entries, _class_names(content, file))
        return _listing(entries, {})

    annotations = _section(content, "annotations", ("image_id", "category_id"), file)
    classes = _class_names(content, file)
    of_image = defaultdict(list)
    for annotation in annotations:
        of_image[_key(annotation["image_id"])].append(annotation)
    if orphans := sorted(of_image.keys() - images.keys()):
        raise UserError(
            f'{file}: annotations have the image_id {orphans[0]}, which "images" lacks. '
            "Add the image or remove them."
        )
    for key, image in images.items():
        read_labels = partial(_read_labels, file, image, of_image[key], classes)
        entries[key] = entries[key]._replace(read_labels=read_labels)
    return _listing(entries, classes)
