"""Setting pictures aside for a test, so that training sees neither them nor their near copies."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from tqdm import tqdm

from oshot_sga.data.pictures import open_picture, read_picture

_SIDE = 32  # of a thumbnail
_GAPS_SHARE, _LONGEST_GAP = 0.16, 60  # of all pictures; in pictures
# Distances are one minus the correlation of two thumbnails' detail.
_NEIGHBOUR = 0.6
# A fixed camera's frames are all near each other. A copy is much nearer than such a crowd.
_CROWD, _NEARER = 32, 0.4


def hold_out(records: Sequence[dict], share: float, most: int) -> tuple[list[dict], list[dict]]:
    """The pictures to train on and those held out, both in the order of `records`.

    About `share` of them and at most `most` are held out, in evenly spread stretches. Neither list
    has the frames next to a stretch, nor a held-out picture's copies: turned, mirrored, resized or
    recompressed. Fewer are held out if that would leave too few to train on, and none if a single
    one would leave nothing.
    """
    total = len(records)
    size = min(max(round(share * total), share > 0), most, total - 1)
    if size <= 0:
        return list(records), []
    details = _details(records)
    smallest = max(1, size // 4)
    while True:
        stretches = _stretches(total, size)
        held = [index for stretch in stretches for index in stretch]
        unused = {*held, *_gaps(stretches, records, details), *_copies(held, details)}
        training = [record for index, record in enumerate(records) if index not in unused]
        if training and (size <= smallest or len(training) > 0.6 * (total - size)):
            return training, [records[index] for index in held]
        if size == 1:
            return list(records), []
        size //= 2


def without_copies(records: Sequence[dict], of: Sequence[dict]) -> list[dict]:
    """Those of `records` that are no near copy of a picture in `of`."""
    copies = _copies(list(range(len(of))), _details([*of, *records])) if of else set()
    return [record for index, record in enumerate(records, len(of)) if index not in copies]


def _details(records: Sequence[dict]) -> np.ndarray:
    details = np.empty((len(records), _SIDE, _SIDE), np.float32)
    progress = tqdm(records, "Comparing pictures", leave=False, delay=3, disable=None)
    for index, record in enumerate(progress):
        details[index] = _detail(record["file_name"])
    return details


def _detail(path: str) -> np.ndarray:
    """A grey thumbnail of unit length, without the broad shading that all hazy pictures share."""
    with open_picture(path) as image:
        # Only JPEG has a draft. Its orientation does not matter, as every turn is compared.
        drafted = image.draft("L", (4 * _SIDE, 4 * _SIDE))
        grey = image.convert("L") if drafted else None
    grey = grey or Image.fromarray(read_picture(path)).convert("L")
    small = np.asarray(grey.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    detail = small - gaussian_filter(small, 3)
    length = np.linalg.norm(detail)
    return detail / length if length > 0.1 else np.full_like(detail, 1 / _SIDE)  # blanks are alike


def _stretches(total: int, size: int) -> list[range]:
    count = min(max(size // 10, 4), 10, max(1, size // 2))
    stretches = []
    for number in range(count):
        before, after = size * number // count, size * (number + 1) // count
        others_before = (total - size) * (2 * number + 1) // (2 * count)
        stretches.append(range(others_before + before, others_before + after))
    return stretches


def _gaps(stretches: list[range], records: Sequence[dict], details: np.ndarray) -> list[int]:
    """The frames on both sides of each stretch, for as long as one follows from the other."""

    def are_neighbours(a: int, b: int) -> bool:
        one_video = "video" in records[a] and records[a]["video"] == records[b].get("video")
        return one_video or 1 - np.vdot(details[a], details[b]) < _NEIGHBOUR

    length = min(max(round(_GAPS_SHARE * len(records) / (2 * len(stretches))), 1), _LONGEST_GAP)
    gaps = []
    for stretch in stretches:
        for edge, step in ((stretch[0], -1), (stretch[-1], 1)):
            for index in range(edge + step, edge + step * (length + 1), step):
                if not (0 <= index < len(records) and are_neighbours(index, index - step)):
                    break
                gaps.append(index)
    return gaps


def _copies(held: list[int], details: np.ndarray) -> set[int]:
    flat = details.reshape(len(details), -1)
    crowd = min(_CROWD, 2 * len(details) // 3)
    copies: set[int] = set()
    for start in range(0, len(held), 32):
        batch = details[held[start : start + 32]]
        turns = [np.rot90(x, k, (1, 2)) for x in (batch, batch[:, ::-1]) for k in range(4)]
        alike = np.max([turn.reshape(len(batch), -1) @ flat.T for turn in turns], axis=0)
        distances = np.maximum(1 - alike, 0)
        of_crowd = np.partition(distances, crowd, axis=1)[:, crowd, None]
        limits = np.maximum(_NEARER * of_crowd, 1e-5)  # the least allows for rounding
        copies.update(np.flatnonzero((distances < limits).any(axis=0)).tolist())
    return copies
