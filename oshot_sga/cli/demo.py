"""`oshot-sga demo`: the whole method in a few minutes, on scenes that it draws itself."""

import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tabulate import tabulate

from oshot_sga.checkpoint import load_config
from oshot_sga.config import step_counts
from oshot_sga.data import read_record
from oshot_sga.data.drawing import draw_boxes, is_drawing, save_drawing
from oshot_sga.data.scenes import write_scenes
from oshot_sga.detectors import Detectron2Detector
from oshot_sga.engine import Trainer
from oshot_sga.engine.testing import Tester
from oshot_sga.utils.errors import UserError

_TRAINING_SCENES, _TEST_SCENES = 400, 60
_TILE, _CAPTION = 256, 32


def run(args: Namespace) -> None:
    output = Path(args.output)
    if (sheet := output / "before_after.png").exists() and not is_drawing(sheet):
        raise UserError(f"{sheet} is not the demo's. Move it, or choose another --output.")
    output.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=output))
    source = write_scenes(folder / "scenes/train", _TRAINING_SCENES, seed=0, shifted=False)
    clean = write_scenes(folder / "scenes/clean", _TEST_SCENES, seed=1, shifted=False)
    hazy = write_scenes(folder / "scenes/hazy", _TEST_SCENES, seed=1, shifted=True)
    opts = ["DATASETS.TRAIN", [source], "DATASETS.TEST", [], "OUTPUT_DIR", folder, *args.opts]
    trainer = Trainer(load_config("full_oshot", ["sizes/cpu", "sizes/demo"], opts))
    trainer.train()

    def test(dataset: str, method: str) -> dict:
        cfg = trainer.cfg.clone()
        cfg.defrost()
        cfg.DATASETS.TEST, cfg.TEST.ADAPT.METHOD = (dataset,), method
        cfg.TEST.ADAPT.STEPS = [0, step_counts(cfg)[-1]]
        cfg.OUTPUT_DIR = str(folder / method)
        detector = Detectron2Detector(cfg, trainer.detector, trainer.data.classes)
        results = Tester(cfg, detector.class_names).evaluate(detector)
        return {"method": results["method"], **results["datasets"][dataset]}

    plain, rotation, auto = test(clean, "none"), test(hazy, "rotation"), test(hazy, "auto")
    rows = [
        ["clean", "none", plain["steps"]["0"]["AP50"], ""],
        ["hazy", "none", rotation["steps"]["0"]["AP50"], ""],
    ]
    for result, note in ((rotation, "FULL-OSHOT"), (auto, "the default")):
        *_, last = result["steps"].values()
        gain = "{difference:+.1f} ({interval[0]:+.1f} to {interval[1]:+.1f}): {verdict}"
        verdict = gain.format(**last["gain"]) if "gain" in last else ""
        rows.append(["hazy", f"{result['method']} ({note})", last["AP50"], verdict])
    save_drawing(_before_and_after(auto["examples"]), sheet)
    print(
        tabulate(rows, ["Scenes", "Adaptation", "AP50", "Gain (95% interval)"], floatfmt=".1f"),
        "",
        "These scenes are synthetic: the figures show the machinery, not what your data will gain.",
        f"Before and after: {sheet}",
        f"The detector:     {folder / 'model_final.pth'}",
        "",
        "On your own data:",
        "  oshot-sga train --config-file full_oshot --overlay sizes/cpu \\",
        "      DATASETS.TRAIN my/voc@train DATASETS.TEST my/new_domain@test OUTPUT_DIR runs/mine",
        sep="\n",
    )


def _before_and_after(examples: list[dict]) -> Image.Image:
    """The scenes that the default method changed most, for better or worse, one a column."""
    cell = _TILE + _CAPTION
    sheet = Image.new("RGB", (max(len(examples), 1) * (_TILE + 8) - 8, 2 * cell), "white")
    canvas, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for column, example in enumerate(examples):
        scene = Image.fromarray(read_record(example))
        zoom, picture = _TILE / scene.width, np.asarray(scene.resize((_TILE, _TILE)))
        captions = {"before": "Before", "after": f"After: {example['difference']:+.0f} AP50"}
        for row, (when, caption) in enumerate(captions.items()):
            found, left = example[when], column * (_TILE + 8)
            boxes = (zoom * np.array(found["boxes"])).tolist()
            drawn = draw_boxes(picture, boxes, found["labels"], found["scores"])
            sheet.paste(drawn, (left, row * cell + _CAPTION))
            canvas.text((left + 2, row * cell + 8), caption, "black", font)
    if not examples:
        canvas.text((2, 8), "Adaptation changed no scene.", "black", font)
    return sheet
