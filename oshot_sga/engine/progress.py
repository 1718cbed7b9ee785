"""A progress bar for a training, in place of a line every twenty steps."""

from detectron2.utils.events import EventWriter, get_event_storage
from tqdm import tqdm


class ProgressBar(EventWriter):
    def __init__(self, title: str, start: int, total: int) -> None:
        self._bar = tqdm(desc=title, initial=start, total=total, disable=start == total)

    def write(self) -> None:
        self._bar.update(min(get_event_storage().iter + 1, self._bar.total) - self._bar.n)

    def close(self) -> None:
        self._bar.close()
