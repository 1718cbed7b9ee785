"""Cityscapes and Foggy Cityscapes, with a box around what is visible of each instance."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from oshot_sga.data.formats.folder import walk
from oshot_sga.data.listing import Box, Corners, Entry, Labels, Listing
from oshot_sga.data.pictures import read_id_map

CLASS_OF_LABEL = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}


def _extents(ids: np.ndarray) -> dict[int, Corners]:
    """The box of each id in a map, from the ends of its runs in each row: a few of the pixels."""
    ends = np.ones(ids.shape, dtype=bool)
    ends[:, 1:-1] = (ids[:, 1:-1] != ids[:, :-2]) | (ids[:, 1:-1] != ids[:, 2:])
    rows, columns = ends.nonzero()
    owners = ids[rows, columns]
    extents = {}
    for owner in np.unique(owners).tolist():
        xs, ys = columns[owners == owner], rows[owners == owner]
        extents[owner] = float(xs.min()), float(ys.min()), float(xs.max() + 1), float(ys.max() + 1)
    return extents


def _parts(group: np.ndarray) -> list[Corners]:
    """A box for each patch of a boolean map. A pole in front of a patch does not split it."""
    gap = max(1, group.shape[1] // 100)
    patches, _ = ndimage.label(ndimage.maximum_filter(group, gap + 1))
    return [
        (float(xs.start), float(ys.start), float(xs.stop), float(ys.stop))
        for ys, xs in ndimage.find_objects(patches * group)
    ]


def _read_labels(file: Path) -> Labels:
    ids = read_id_map(file)
    boxes = []
    for instance, corners in _extents(ids).items():
        # An instance is 1000 * label + its number, and a group is the bare label.
        group = instance < 1000
        if name := CLASS_OF_LABEL.get(instance if group else instance // 1000):
            # A class's groups share that id, and the official scorer ignores only their pixels.
            parts = _parts(ids == instance) if group else [corners]
            boxes += [Box(name, part, crowd=group) for part in parts]
    return Labels(file, boxes, (ids.shape[1], ids.shape[0]))


def read_cityscapes(root: Path, split: str, fog: str | None = None) -> Listing:
    """`fog` is the attenuation as the file names have it. A scene has one id in any weather."""
    pictures, ending = root / "leftImg8bit", "_leftImg8bit.png"
    if fog:
        plain, refined = root / "leftImg8bit_foggy", root / "leftImg8bit_foggyDBF"
        pictures = plain if plain.is_dir() else refined
        ending = f"_leftImg8bit_foggy_beta_{fog}.png"
    entries = []
    for name in walk(pictures / split):
        if name.endswith(ending):
            scene = name.removesuffix(ending)
            file = root / "gtFine" / split / f"{scene}_gtFine_instanceIds.png"
            entries.append(Entry(scene, str(pictures / split / name), partial(_read_labels, file)))
    return Listing(entries)
