"""`predict`'s pass over its pictures and videos: each is read, detected in, drawn and recorded."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from oshot_sga.adaptation import AdaptivePredictor
from oshot_sga.adaptation.predictor import Prepared
from oshot_sga.data import read_record
from oshot_sga.data.drawing import DRAWING_FORMATS, draw_boxes, save_drawing
from oshot_sga.data.drawn_video import save_drawn_video
from oshot_sga.data.video import Video, VideoFrame, is_video
from oshot_sga.evaluation import to_entries
from oshot_sga.utils.errors import Interrupted, UserError
from oshot_sga.utils.files import file_digest
from oshot_sga.utils.read_ahead import ahead
from oshot_sga.utils.signals import on_stop_signal
from oshot_sga.utils.wording import counted
from oshot_sga.workflows.journal import Journal

logger = logging.getLogger(__name__)


@dataclass
class Input:
    """A picture or a video. `name` is its path below the folder that holds all of them."""

    record: dict
    name: Path
    category_ids: list[int]
    key: str = ""  # of its results in the journal

    @property
    def is_video(self) -> bool:
        return is_video(self.name)

    def drawing_in(self, output: Path) -> Path:
        path = output / "drawn" / self.name
        endings, added = ([".mp4"], ".mp4") if self.is_video else (list(DRAWING_FORMATS), ".png")
        # Adding to the name, where replacing its ending would make a.png and a.bmp collide.
        return path if path.suffix.lower() in endings else Path(f"{path}{added}")


class Detecting:
    """Fills a journal with a result for each picture and frame that it lacks.

    Attributes:
        damaged: how many videos could be read only in part.
    """

    def __init__(
        self,
        predictor: AdaptivePredictor,
        journal: Journal,
        draw_into: Path | None,
        threshold: float,
    ) -> None:
        self.predictor, self.journal = predictor, journal
        self.draw_into, self.threshold = draw_into, threshold
        self.damaged = self._earlier = 0
        self._stops: list[int] = []

    def run(self, inputs: Sequence[Input]) -> list[Input]:
        """The inputs that could be read."""
        done = []
        with (
            on_stop_signal(self._stops.append),
            logging_redirect_tqdm([logging.getLogger("oshot_sga")]),
        ):
            for item, loaded in zip(tqdm(inputs), ahead(map(self._load, inputs)), strict=True):
                self._stop_if_asked()
                if isinstance(loaded, Exception):
                    logger.error("Skipped: %s", loaded)
                    continue
                if item.is_video:
                    if not self._video(item):
                        continue
                elif loaded is None:
                    self._earlier += 1
                else:
                    self._picture(item, *loaded)
                done.append(item)
        if self._earlier:
            logger.info("Took %s from an earlier run", counted(self._earlier, "picture"))
        return done

    def _stop_if_asked(self) -> None:
        if self._stops:
            message = "Stopped. The finished pictures are saved; run it again to go on."
            raise Interrupted(message, self._stops[0])

    def _is_drawn(self, item: Input) -> bool:
        return not self.draw_into or item.drawing_in(self.draw_into).exists()

    def _load(self, item: Input) -> tuple[Prepared, np.ndarray | None] | Exception | None:
        """Sets the input's key. Prepares a picture that is still to be done, and any to draw on."""
        path = item.record["file_name"]
        try:
            # By its contents, so that a replaced file is done again.
            item.key = f"{item.name} {file_digest(path) if os.path.isfile(path) else ''}"  # noqa: PTH113
            if item.is_video or (self.journal.get(item.key) and self._is_drawn(item)):
                return None
            pixels = read_record(item.record) if self.draw_into else None
            return self.predictor.read(item.record), pixels
        except (UserError, OSError) as error:
            return error

    def _detect(self, picture: Prepared, record: dict, name: str) -> dict:
        output = self.predictor.detect_prepared(picture, name)
        instances = output["instances"].to("cpu")
        return {
            "size": {"width": picture.size[1], "height": picture.size[0]},
            "entries": to_entries(instances, record, self.predictor.class_names),
            "fell_back": output["fell_back"],
        }

    def _draw(self, pixels: np.ndarray, result: dict) -> Image.Image:
        sure = [entry for entry in result["entries"] if entry["score"] >= self.threshold]
        boxes = [(x, y, x + w, y + h) for x, y, w, h in (entry["bbox"] for entry in sure)]
        labels, scores = ([entry[key] for entry in sure] for key in ("category_name", "score"))
        return draw_boxes(pixels, boxes, labels, scores)

    def _picture(self, item: Input, picture: Prepared, pixels: np.ndarray | None) -> None:
        result = self._detect(picture, item.record, item.record["file_name"])
        if self.draw_into and pixels is not None:
            save_drawing(self._draw(pixels, result), item.drawing_in(self.draw_into))
        self.journal.add(item.key, result)

    def _video(self, item: Input) -> bool:
        """Whether it has any frame. One that was finished earlier is not decoded again."""
        ending = self.journal.get(f"{item.key} ending")
        if ending and ending["frames"] == self.journal.count(item.key) and self._is_drawn(item):
            self._earlier += ending["frames"]
            problems = ending["problems"]
        else:
            problems = []
            results = self._frames(item, problems)
            if self.draw_into and (first := next(results, None)):
                drawings = ((x, self._draw(y, result)) for x, y, result in chain([first], results))
                save_drawn_video(drawings, item.drawing_in(self.draw_into))
            for _ in results:
                pass
            ending = {"frames": self.journal.count(item.key), "problems": problems}
            self.journal.add(f"{item.key} ending", ending)
        for problem in problems:
            logger.error("%s: %s", "Read in part" if ending["frames"] else "Skipped", problem)
        self.damaged += bool(problems and ending["frames"])
        return ending["frames"] > 0

    def _frames(
        self, item: Input, problems: list[str]
    ) -> Iterator[tuple[VideoFrame, np.ndarray, dict]]:
        path = item.record["file_name"]
        frames = _readable_frames(Video(path), problems)
        for frame, pixels, picture in ahead((x, y, self.predictor.prepare(y)) for x, y in frames):
            self._stop_if_asked()
            if result := self.journal.get(item.key, frame.number):
                self._earlier += 1
            else:
                result = self._detect(picture, item.record, f"{path}, frame {frame.number}")
                result |= {"frame": frame.number, "time": round(frame.time, 4)}
                self.journal.add(item.key, result)
            yield frame, pixels, result


def _readable_frames(video: Video, problems: list[str]) -> Iterator[tuple[VideoFrame, np.ndarray]]:
    try:
        for frame in tqdm(video, str(video.path), video.measure()[0], leave=False, unit="frame"):
            yield frame, frame.pixels()
    except UserError as error:
        problems.append(str(error))
    if video.damage:
        problems.append(f"{video.path}: {video.damage}.")
