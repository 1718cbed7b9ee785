"""The record that `predict` keeps as it goes, so that no interruption loses finished work."""

import json
from collections.abc import Iterator
from pathlib import Path

from oshot_sga.utils.errors import UserError


class Journal:
    """A line for the job's fingerprint, then a line for each finished picture."""

    def __init__(self, path: Path, job: str) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        lines = self._lines()
        first = next(lines, None)
        if first not in (None, job):
            raise UserError(
                f"{path} holds an unfinished run with other weights or settings. "
                "Finish that one, delete the file, or choose another --output."
            )
        #: The file names of the pictures that an earlier run finished.
        self.done = {line["file_name"] for line in lines}
        with path.open("rb+") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        if first is None:
            self._append(job)

    def add(self, file_name: str, entries: list[dict]) -> None:
        self._append({"file_name": file_name, "entries": entries})

    def entries(self, records: list[dict]) -> Iterator[dict]:
        """Those of `records`, under their ids: a rerun may have gained or lost pictures."""
        ids, lines = {record["file_name"]: record["image_id"] for record in records}, self._lines()
        next(lines)
        for line in lines:
            if line["file_name"] in ids:
                yield from (x | {"image_id": ids[line["file_name"]]} for x in line["entries"])

    def _append(self, value: object) -> None:
        with self.path.open("a", encoding="ascii", newline="\n") as file:
            file.write(json.dumps(value) + "\n")

    def _lines(self) -> Iterator:
        with self.path.open("rb") as file:
            # A kill can cut the last line short.
            yield from (json.loads(line) for line in file if line.endswith(b"\n"))
