"""How time and memory grow with the input, through the commands that users call.

    python -m benchmarks.scale [start_up] [loading] [scoring] [interfaces] [memory] [feeding]

Each row is a ratio within one run. Ten times the input should cost at most ten times the time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from tabulate import tabulate

from benchmarks.speed import Contest, Row, build, compare, pixels
from benchmarks.timing import hardware
from oshot_sga import AdaptiveDetector, build_train_loader, load_config
from oshot_sga.data import load_dataset
from tests import trees
from tests.tiny import picture, tiny_model


def command(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


oshot_sga = partial(command, "-m", "oshot_sga_cli")


def start_up(folder: Path) -> Iterator[Row]:
    jobs = {
        "oshot-sga --help": partial(oshot_sga, "--help"),
        "inspect, 2 pictures": partial(oshot_sga, "inspect", trees.write_voc(folder)),
        "importing Detectron2": partial(command, "-c", "import detectron2.engine"),
    }
    yield from compare(jobs, 2, *((name, "importing Detectron2") for name in list(jobs)[:2]))


def write_large_voc(root: Path, count: int) -> str:
    """Links to a hundred pictures and their labels."""
    originals = list(trees.random_scenes(100))
    trees.write_voc(root, trees.random_scenes(100))
    for number in range(count):
        for folder, ending in (("JPEGImages", "jpg"), ("Annotations", "xml")):
            original = root / folder / f"{originals[number % 100]}.{ending}"
            os.link(original, root / folder / f"n{number}.{ending}")
    trees.write_text(root / "ImageSets/Main/all.txt", "".join(f"n{n}\n" for n in range(count)))
    return f"{root}@all"


def loading(folder: Path) -> Iterator[Row]:
    jobs = {
        f"loading {count:,} pictures": partial(
            load_dataset, write_large_voc(folder / str(count), count)
        )
        for count in (100_000, 10_000)
    }
    yield from compare(jobs, 1, tuple(jobs), warm_up=False)


def scoring(folder: Path) -> Iterator[Row]:
    random, jobs = np.random.default_rng(0), {}
    for count in (500_000, 50_000):
        dataset = write_large_voc(folder / str(count), count // 100)
        entries = [
            {
                "image_id": f"n{number // 100}",
                "category_name": ("car", "dog", "person")[number % 3],
                "bbox": row[:4],
                "score": row[4] / 64,
            }
            for number, row in enumerate(random.uniform(1, 64, (count, 5)).tolist())
        ]
        file = trees.write_text(folder / f"{count}.json", json.dumps(entries))
        jobs[f"score, {count:,} detections"] = partial(oshot_sga, "score", dataset, file)
    yield from compare(jobs, 1, tuple(jobs), warm_up=False)


def interfaces(folder: Path) -> Iterator[Row]:
    """Both Python interfaces on a small model, where reading a large picture is not negligible."""
    overlays = ["sizes/cpu", str(Path(__file__).with_name("small_fpn.yaml"))]
    cfg = load_config("baseline", overlays, ["MODEL.WEIGHTS", "", "MODEL.DEVICE", "cpu"])
    contest = Contest(cfg, tiny_model(cfg))
    predictor = contest.ours("none", "auto")
    for size in ((375, 500), (3000, 4000)):
        Image.fromarray(pixels(size)).save(path := str(folder / "photo.jpg"), quality=90)
        jobs = {
            f"Detector, a {size[1]}x{size[0]} JPEG": partial(predictor.detector, path),
            f"AdaptivePredictor, a {size[1]}x{size[0]} JPEG": partial(predictor, path),
        }
        pairs = [(name, "stock, fp32") for name in jobs]
        jobs["stock, fp32"] = partial(lambda x: contest.stock("fp32", cv2.imread(x)), path)
        yield from compare(jobs, 3, *pairs)


def memory(folder: Path) -> Iterator[Row]:
    """Resident memory over a thousand pictures, hardly two of the same size."""
    small = {"MODEL.RESNETS.DEPTH": 18, "MODEL.RESNETS.RES2_OUT_CHANNELS": 64}
    few = {"MODEL.RPN.POST_NMS_TOPK_TEST": 20, "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 4}
    method = {"TEST.ADAPT.METHOD": "statistics+rotation", "TEST.ADAPT.STEPS": 1}
    detector, used = AdaptiveDetector(*build("oshot", "cpu", small, few, method)), []
    for number, size in enumerate(np.random.default_rng(0).integers(64, 256, (1000, 2)).tolist()):
        detector([picture(number, size)])
        used.append(
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        )
    late, early = max(used[900:]) / 2**30, max(used[100:200]) / 2**30
    yield (
        "memory, pictures 900 to 1,000",
        "100 to 200",
        f"{late / early:.2f}x",
        f"{late:.2f} / {early:.2f} GiB",
    )


def feeding(folder: Path) -> Iterator[Row]:
    """One loader process against one forward pass of the backbone, its fastest consumer."""
    scenes = trees.random_scenes(10, size=(2048, 1024))
    source = trees.write_voc(folder, scenes, size=(2048, 1024), suffix=".png")
    cfg = load_config("baseline", opts=["DATASETS.TRAIN", source, "DATALOADER.NUM_WORKERS", 0])
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = 3
    batches, (_, model) = build_train_loader(cfg), build("baseline", "cpu")
    batch = next(batches)
    jobs = {
        "loading 1024x2048 pictures": lambda: list(islice(batches, 5)),
        "their backbone passes": lambda: [model.extract(batch) and None for _ in range(5)],
    }
    yield from compare(jobs, 1, tuple(jobs))


def main() -> None:
    groups = {
        each.__name__: each for each in (start_up, loading, scoring, interfaces, memory, feeding)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="|".join(groups))
    rows: list[Row] = []
    for name in parser.parse_args().groups or groups:
        with tempfile.TemporaryDirectory() as folder:
            rows += groups[name](Path(folder))
    print(hardware(torch.device("cpu")), end="\n\n")
    print(tabulate(rows, ["What", "Against", "Ratio", "Each"], "github"))


if __name__ == "__main__":
    main()
