"""The record that `predict` keeps as it goes, so that no interruption loses finished work."""

import json
from pathlib import Path

from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import digest_of


class Journal:
    """A line for the job's fingerprint, then a line for each finished picture.

    A line that a kill cut short, or that was damaged later, only costs its picture another turn.
    """

    def __init__(self, path: Path, job: str) -> None:
        self.path = path
        self._places: dict[str, int] = {}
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
                if key := _key_of(line):
                    self._places[key] = place
                place += len(line)
            file.truncate(place)

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def __getitem__(self, key: str) -> dict:
        with self.path.open("rb") as file:
            file.seek(self._places[key])
            return json.loads(file.readline())["result"]

    def __setitem__(self, key: str, result: dict) -> None:
        line = {"key": key, "result": result, "check": digest_of(key, json.dumps(result))}
        with self.path.open("ab") as file:
            self._places[key] = file.tell()
            file.write(f"{json.dumps(line)}\n".encode())


def _key_of(line: bytes) -> str | None:
    try:
        content = json.loads(line)
        key, result = content["key"], content["result"]
        return key if content["check"] == digest_of(key, json.dumps(result)) else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
