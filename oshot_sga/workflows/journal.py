"""The record that `predict` keeps as it goes, so that no interruption loses finished work."""

import json
from array import array
from collections.abc import Iterator
from pathlib import Path

from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import digest_of


class Journal:
    """A line for the job's fingerprint, then a line for each finished picture or frame.

    A video's results share a key, and each has its `frame`.
    A line that a kill cut short, or that was damaged later, only costs its picture another turn.
    """

    def __init__(self, path: Path, job: str) -> None:
        self.path = path
        self._places: dict[str, array] = {}  # in the file, by frame; 0 where there is none
        header = f"{json.dumps(job)}\n".encode()
        path.touch()
        with path.open("rb+") as file:
            first = file.readline(len(header))
            if not header.startswith(first):
                raise UserError(
                    f"{path} is damaged, or holds an unfinished run with other weights or "
                    "settings. Finish that one, delete the file, or choose another --output."
                )
            file.seek(0)
            place = file.write(header)
            file.seek(place)
            for line in iter(file.readline, b""):
                if not line.endswith(b"\n"):
                    break
                if found := _parse(line):
                    self._note(*found, place)
                place += len(line)
            file.truncate(place)

    def _note(self, key: str, result: dict, place: int) -> None:
        places, frame = self._places.setdefault(key, array("q")), result.get("frame", 0)
        places.extend([0] * (frame + 1 - len(places)))
        places[frame] = place

    def add(self, key: str, result: dict) -> None:
        line = {"key": key, "result": result, "check": digest_of(key, json.dumps(result))}
        with self.path.open("ab") as file:
            place = file.tell()
            file.write(f"{json.dumps(line)}\n".encode())
        self._note(key, result, place)

    def get(self, key: str, frame: int = 0) -> dict | None:
        places = self._places.get(key, ())
        if frame >= len(places) or not places[frame]:
            return None
        with self.path.open("rb") as file:
            file.seek(places[frame])
            return json.loads(file.readline())["result"]

    def count(self, key: str) -> int:
        return sum(map(bool, self._places.get(key, ())))

    def results(self, key: str) -> Iterator[dict]:
        """A picture's one result, or a video's in the order of its frames."""
        return filter(None, (self.get(key, frame) for frame in range(len(self._places[key]))))


def _parse(line: bytes) -> tuple[str, dict] | None:
    try:
        content = json.loads(line)
        key, result = content["key"], content["result"]
        return (key, result) if content["check"] == digest_of(key, json.dumps(result)) else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
