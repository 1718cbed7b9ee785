"""The files that `adapt` leaves, and the rule that it replaces only its own."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from oshot_sga.checkpoint import Checkpoint
from oshot_sga.checkpoint.export import save_like, save_like_hub
from oshot_sga.checkpoint.hub import hub_folder, is_hub_detector
from oshot_sga.data.parsing import read_json
from oshot_sga.detectors import NetworkDetector
from oshot_sga.evaluation.boxes import to_xywh
from oshot_sga.teaching.labels import are_untouched_labels, write_labels
from oshot_sga.teaching.lesson import Lesson
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write, digest_of, file_digest

FORMAT_VERSION = 1


class AdaptFolder:
    def __init__(self, path: Path, weights: str) -> None:
        self.path, self._weights = path, weights
        ending = "" if is_hub_detector(weights) else ".pth"
        self.model, self.rejected = (path / f"model_{x}{ending}" for x in ("final", "rejected"))
        self.labels, self.results = path / "labels.json", path / "results.json"
        self.page, self.frames = path / "index.html", path / "frames"
        #: Detections and the training's last state, from which the same command goes on.
        self.progress = path / "progress"
        self._models_made = self.progress / "models.txt"

    def check_replaceable(self) -> None:
        from oshot_sga.evaluation.report.adapt_page import is_adapt_page  # slow to import

        if Path(self._weights).resolve() in map(
            Path.resolve, (self.path, self.model, self.rejected)
        ):
            raise UserError(f"{self._weights} would be written to. Choose another --output.")
        made = self._models_made.read_text().split() if self._models_made.is_file() else []
        checks = {
            self.model: lambda path: _digest(path) in made,
            self.rejected: lambda path: _digest(path) in made,
            self.labels: lambda path: are_untouched_labels(path, "adapt"),
            self.results: _are_our_results,
            self.page: is_adapt_page,
            self.progress: lambda path: (path / "models.txt").is_file(),
        }
        for path, is_ours in checks.items():
            if os.path.lexists(path) and not is_ours(path):
                raise UserError(
                    f"{path} is not as `adapt` left it, so it will not be replaced. Move it, or "
                    "choose another --output."
                )

    def claim(self) -> None:
        self.progress.mkdir(exist_ok=True)
        self._models_made.touch()

    def save_labels(self, lesson: Lesson, root: Path) -> None:
        """`root` is the folder that the pictures' names start from."""
        names = [each["name"] for each in lesson.classes]
        voters = (
            x["name"] for each in lesson.classes if each["labels"] for x in each["labelled_by"]
        )
        pictures = (_as_labels(record, names, root) for record in lesson.training)
        labelled_by = " and ".join(dict.fromkeys(voters)) or "nobody"
        write_labels(self.labels, pictures, names, None, labelled_by, "adapt")

    def save_models(self, new: NetworkDetector | None, kept: bool) -> None:
        self._save_model(new if kept else None, self.model)
        if new and not kept:
            self._save_model(new, self.rejected)
        else:
            _remove(self.rejected)

    def save_results(self, results: dict) -> None:
        from oshot_sga.evaluation.report.adapt_page import write_adapt_page

        write_adapt_page(results, self.page)
        with atomic_write(self.results) as file:
            file.write(json.dumps(results, indent=1, allow_nan=False).encode())

    def _save_model(self, new: NetworkDetector | None, path: Path) -> None:
        """It is noted as ours before it takes its place, so that no kill leaves a stranger."""
        _remove(staged := self.progress / f"staged-{path.name}")
        if is_hub_detector(self._weights):
            save_like_hub(hub_folder(self._weights), new and new.network, staged)
        else:
            weights = new.network.state_dict() if new else None
            save_like(Checkpoint.read(self._weights), weights, staged)
            Checkpoint.forget()
        with self._models_made.open("a") as file:
            print(_digest(staged), file=file)
        if path.is_dir():
            shutil.rmtree(path)
        staged.replace(path)


def _as_labels(record: dict, names: Sequence[str], root: Path) -> tuple[dict, list[dict]]:
    name = Path(os.path.relpath(record["file_name"], root)).as_posix()
    return {"file_name": name, "width": record["width"], "height": record["height"]}, [
        {"bbox": to_xywh([x["bbox"]])[0].tolist(), "category_name": names[x["category_id"]]}
        for x in record["annotations"]
    ]


def _digest(path: Path) -> str:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return digest_of(*(file.is_file() and file_digest(file) for file in files))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _are_our_results(path: Path) -> bool:
    with suppress(UserError, TypeError):
        return "adapt_format" in read_json(path)
    return False
