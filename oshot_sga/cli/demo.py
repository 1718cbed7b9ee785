"""`oshot-sga demo`: a detector is trained, fails in haze, and is adapted without labels."""

import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
from detectron2.utils.events import EventWriter
from PIL import Image, ImageDraw, ImageFont

from oshot_sga.checkpoint import load_config
from oshot_sga.cli.adapt import describe
from oshot_sga.data import read_record
from oshot_sga.data.drawing import draw_boxes, is_drawing, save_drawing
from oshot_sga.data.scenes import write_scenes
from oshot_sga.engine import Trainer
from oshot_sga.engine.progress import ProgressBar
from oshot_sga.utils.errors import UserError
from oshot_sga.workflows.adapt import adapt

_CLEAR_SCENES, _HAZY_SCENES, _TEST_SCENES = 400, 120, 100
_TILE, _CAPTION = 256, 32


class _QuietTrainer(Trainer):
    def build_writers(self) -> list[EventWriter]:
        return [ProgressBar("Training in clear weather", self.start_iter, self.max_iter)]


def run(args: Namespace) -> None:
    output = Path(args.output)
    if (sheet := output / "before_after.png").exists() and not is_drawing(sheet):
        raise UserError(f"{sheet} is not the demo's. Move it, or choose another --output.")
    output.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=output))
    clear = write_scenes(folder / "scenes/clear", _CLEAR_SCENES, seed=0, shifted=False)
    hazy = write_scenes(folder / "scenes/hazy", _HAZY_SCENES, seed=2, shifted=True)
    check = write_scenes(folder / "scenes/check", _TEST_SCENES, seed=1, shifted=True)
    opts = ["DATASETS.TRAIN", [clear], "DATASETS.TEST", [], "OUTPUT_DIR", folder, *args.opts]
    cfg = load_config("baseline", ["sizes/cpu", "sizes/demo"], opts)
    _QuietTrainer(cfg).train()

    settings = ["SEED", cfg.SEED, "MODEL.DEVICE", cfg.MODEL.DEVICE]
    settings += ["SOLVER.MAX_ITER", cfg.SOLVER.MAX_ITER]
    adapted = folder / "adapted"
    results = adapt(
        folder / "model_final.pth", hazy, adapted, teacher="self", check=check, opts=settings
    )
    comparison = results["comparison"]
    save_drawing(_before_and_after(comparison["examples"] if comparison else []), sheet)
    print(
        describe(results, adapted),
        f"Before and after: {sheet}",
        "",
        "These scenes are synthetic: the figures show the machinery, not what your data will gain.",
        "On your own data:",
        "  oshot-sga adapt --weights model_final.pth --output adapted/ my/pictures/",
        sep="\n",
    )


def _before_and_after(examples: list[dict]) -> Image.Image:
    """The scenes that adapting changed most, for better or worse, one a column."""
    cell = _TILE + _CAPTION
    sheet = Image.new("RGB", (max(len(examples), 1) * (_TILE + 8) - 8, 2 * cell), "white")
    canvas, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for column, example in enumerate(examples):
        scene = Image.fromarray(read_record(example))
        zoom, picture = _TILE / scene.width, np.asarray(scene.resize((_TILE, _TILE)))
        for row, when in enumerate(("before", "after")):
            found, left = example[when], column * (_TILE + 8)
            boxes = (zoom * np.array(found["boxes"])).tolist()
            drawn = draw_boxes(picture, boxes, found["labels"], found["scores"])
            sheet.paste(drawn, (left, row * cell + _CAPTION))
            canvas.text((left + 2, row * cell + 8), when.capitalize(), "black", font)
    if not examples:
        canvas.text((2, 8), "Adaptation changed no scene.", "black", font)
    return sheet
