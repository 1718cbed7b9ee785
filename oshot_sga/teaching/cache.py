"""Detections on disk, so that a detector sees each picture once, whatever worker or run asks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from tqdm import tqdm

from oshot_sga.adaptation import AdaptivePredictor
from oshot_sga.adaptation.predictor import Prepared
from oshot_sga.data import read_record
from oshot_sga.teaching.second_look import back_in_picture, second_view
from oshot_sga.utils.files import atomic_write, file_digest
from oshot_sga.utils.read_ahead import ahead


class DetectionCache:
    """A file for each detector and picture, named by their contents. Every worker calls it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._digests: dict[str, str] = {}

    def digest(self, record: dict) -> str:
        """The same for a picture's copies, wherever they lie."""
        name = record["file_name"]
        if name not in self._digests:
            self._digests[name] = file_digest(name)
        return self._digests[name]

    def detect(
        self,
        predictor: AdaptivePredictor,
        records: Sequence[dict],
        title: str,
        *,
        second_look: bool = False,
    ) -> list[Instances]:
        """The boxes, scores and classes in each picture.

        Args:
            title: of the progress bar.
            second_look: detect in each picture's `second_view`, and move the boxes back.
        """
        folder = self.folder / f"{predictor.fingerprint()}{'-second-look' * second_look}"
        paths = [folder / f"{self.digest(record)}.npy" for record in records]
        own = list(dict(zip(paths, records, strict=True)).items())
        own = own[comm.get_rank() :: comm.get_world_size()]
        missing = [(path, record) for path, record in own if _read(path) is None]

        def read(record: dict) -> Prepared:
            if second_look:
                return predictor.prepare(second_view(read_record(record)))
            return predictor.read(record)

        bar = tqdm(missing, title, disable=not (missing and comm.is_main_process()))
        for (path, record), picture in zip(bar, ahead(read(x) for _, x in missing), strict=True):
            rows = _as_rows(predictor.detect_prepared(picture)["instances"].to("cpu"))
            if second_look:
                rows[:, :4] = back_in_picture(rows[:, :4], record["height"], record["width"])
            with atomic_write(path) as file:
                np.save(file, rows)
        comm.synchronize()
        return [_as_instances(np.load(x), record) for x, record in zip(paths, records, strict=True)]


def _as_rows(found: Instances) -> np.ndarray:
    """(N, 6): the corners, the score and the class."""
    columns = found.pred_boxes.tensor, found.scores[:, None], found.pred_classes[:, None]
    return torch.cat(columns, 1).float().numpy()


def _read(path: Path) -> np.ndarray | None:
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):  # missing or damaged, and made anew
        return None


def _as_instances(rows: np.ndarray, record: dict) -> Instances:
    table, size = torch.from_numpy(rows), (record["height"], record["width"])
    boxes = Boxes(table[:, :4].clone())
    boxes.clip(size)
    found = Instances(size, pred_boxes=boxes, scores=table[:, 4], pred_classes=table[:, 5].long())
    return found[boxes.nonempty()]
