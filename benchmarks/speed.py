"""What detection, adaptation and training cost at full size, as ratios within one run.

    python -m benchmarks.speed [detection] [files] [labelling] [operators] [meta] [memory] [sga]

ResNet-50 at 600x800 (ResNet-101 for SGA): the zoo's FPN, and the papers' C4 with 300 proposals.
The weights are random, which hardly changes the time. The plain loops are the tests' oracles.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.data.datasets.pascal_voc import CLASS_NAMES
from detectron2.engine import DefaultPredictor
from detectron2.utils.events import EventStorage
from PIL import Image
from tabulate import tabulate

from benchmarks.timing import count_operators, hardware, interleave, ratio
from oshot_sga import AdaptiveDetector, AdaptivePredictor, load_config, load_detector
from oshot_sga.checkpoint.hub import hub_folder
from oshot_sga.config.stock import stock_config
from oshot_sga.detectors import Detectron2Detector
from oshot_sga.modeling import MetaPhase, PseudoBoxes
from oshot_sga.modeling.layers import bf16, bf16_is_faster
from oshot_sga.teaching.cache import DetectionCache
from oshot_sga.workflows.predict import predict
from tests.oracles import PlainOshot, stock_twin
from tests.tiny import as_opts, picture, tiny_model
from tests.videos import moving_square, write_video

Row = tuple[str, str, str, str]
SIZE, FILES = (600, 800), 10
MODELS = {
    "FPN": model_zoo.get_config_file("COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml"),
    "C4": "oshot",
}
ROTATING = {"MODEL.META_ARCHITECTURE": "RotationRCNN", "INPUT.MIN_SIZE_TEST": SIZE[0]}
#: One view a step: a second would double both sides of each ratio.
META = {"META.START": 0.0, "META.VIEWS": ("plain",)}


def build(name: str, device: str, *settings: dict) -> tuple[Any, Any]:
    common = {"MODEL.WEIGHTS": "", "MODEL.DEVICE": device, "MODEL.PIXEL_STD": [500.0] * 3}
    cfg = load_config(name, opts=as_opts(common, {"TEST.ADAPT.STEPS": 5}, *settings))
    return cfg, tiny_model(cfg)


def compare(
    jobs: Mapping[str, Callable], rounds: int, *pairs: tuple[str, ...], warm_up: bool = True
) -> Iterator[Row]:
    seconds = interleave(jobs, rounds, warm_up)
    for ours, theirs in pairs:
        if ours in jobs and theirs in jobs:
            both = f"{median(seconds[ours]):.3g} / {median(seconds[theirs]):.3g} s"
            yield ours, theirs, ratio(seconds[ours], seconds[theirs]), both


class Contest:
    """One model as Detectron2 serves it and as we do, in each precision that is fast here."""

    def __init__(self, cfg: Any, model: Any) -> None:
        self.cfg, self.model = cfg, model
        self.precisions = ["fp32", "bf16"] if bf16_is_faster(model.device) else ["fp32"]
        self._stock = DefaultPredictor(stock_config(cfg))
        self._stock.model = stock_twin(cfg, model)

    def stock(self, precision: str, bgr: Any) -> None:
        with bf16(self.model.device, precision == "bf16"):
            self._stock(bgr)

    def ours(self, method: str, precision: str) -> AdaptivePredictor:
        """Further keys of TEST.ADAPT may follow the method, each with its value."""
        cfg = self.cfg.clone()
        cfg.TEST.ADAPT.merge_from_list(["METHOD", *method.split(), "PRECISION", precision])
        names = [f"class {n}" for n in range(cfg.MODEL.ROI_HEADS.NUM_CLASSES)]
        return AdaptivePredictor(Detectron2Detector(cfg, self.model, names))

    def on_one_picture(self, name: str, methods: list[str], rounds: int) -> Iterator[Row]:
        side = self.cfg.INPUT.MIN_SIZE_TEST
        bgr, pairs = pixels((side, side * 4 // 3)), []
        jobs: dict[str, Callable] = {}
        for precision in self.precisions:
            jobs[f"DefaultPredictor, {precision}"] = partial(self.stock, precision, bgr)
        for method, precision in product(methods, self.precisions):
            ours = f"{name}: {method}, {precision}"
            jobs[ours] = partial(self.ours(method, precision), bgr)
            pairs += [(ours, f"DefaultPredictor, {x}") for x in dict.fromkeys([precision, "fp32"])]
        yield from compare(jobs, rounds, *pairs)


def pixels(size: tuple[int, int], seed: int = 0) -> np.ndarray:
    return picture(seed, size)["image"].permute(1, 2, 0).contiguous().numpy()


def detection(device: str, rounds: int) -> Iterator[Row]:
    rotations = ["rotation", "rotation STEP_SCALE 0.6"]
    for name, methods in (("FPN", ["none", "auto", *rotations]), ("C4", ["none", *rotations])):
        contest = Contest(*build(MODELS[name], device, ROTATING))
        image = picture(size=SIZE)["image"].to(device)
        assert len(PseudoBoxes.from_config(contest.cfg).find(contest.model, image)) == 10
        yield from contest.on_one_picture(name, methods, rounds)


def files(device: str, rounds: int) -> Iterator[Row]:
    """Without start-up, which a long run does not notice. Reading ahead needs a second core."""
    contest = Contest(*build(MODELS["FPN"], device, {"INPUT.MIN_SIZE_TEST": SIZE[0]}))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jpegs = [folder / f"pictures/{n}.jpg" for n in range(FILES)]
        jpegs[0].parent.mkdir()
        photo = pixels((3000, 4000))
        for number, path in enumerate(jpegs):
            Image.fromarray(np.roll(photo, 99 * number, 1)).save(path, quality=90)
        video = write_video(folder / "clip.mp4", moving_square(FILES, (1920, 1080)))

        def frames() -> Iterator[np.ndarray]:
            capture = cv2.VideoCapture(video)
            return (capture.read()[1] for _ in range(FILES))

        def loop(read: Callable, precision: str) -> None:
            for bgr in read():
                contest.stock(precision, bgr)

        for kind, source, read in (
            ("12-megapixel JPEGs", jpegs[0].parent, lambda: map(cv2.imread, map(str, jpegs))),
            ("1080p video", video, frames),
        ):
            jobs: dict[str, Callable] = {}
            pairs = []
            for method, precision in [("none", x) for x in contest.precisions] + [("auto", "auto")]:
                predictor, ours = contest.ours(method, precision), f"{kind}: {method}, {precision}"
                predictor(pixels(SIZE))
                jobs[ours] = partial(predict, predictor, [str(source)], folder / "out")
                pairs += [(ours, f"OpenCV loop, {x}") for x in dict.fromkeys([precision, "fp32"])]
            for precision in contest.precisions:
                contest.stock(precision, pixels(SIZE))
                jobs[f"OpenCV loop, {precision}"] = partial(loop, read, precision)
            yield from compare(jobs, rounds, *pairs, warm_up=False)


def labelling(device: str, rounds: int) -> Iterator[Row]:
    from transformers import OwlViTForObjectDetection, OwlViTProcessor

    name, prompts = "google/owlvit-base-patch32", [[f"a photo of a {x}" for x in CLASS_NAMES]]
    processor = OwlViTProcessor.from_pretrained(hub_folder(f"hf://{name}"))
    model: Any = OwlViTForObjectDetection.from_pretrained(hub_folder(f"hf://{name}"))
    model.to(device)
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{number}.jpg" for number in range(3)]
        for number, path in enumerate(paths):
            Image.fromarray(pixels(SIZE, number)).save(path)
        records = [{"file_name": path, "height": SIZE[0], "width": SIZE[1]} for path in paths]

        def documented(precision: str) -> None:
            for path in paths:
                inputs = processor(text=prompts, images=Image.open(path), return_tensors="pt")
                with torch.no_grad(), bf16(model.device, precision == "bf16"):
                    outputs = model(**inputs.to(device))
                processor.post_process_grounded_object_detection(outputs, 0.1, [SIZE], prompts)

        def label(predictor: AdaptivePredictor) -> None:
            DetectionCache(Path(tempfile.mkdtemp(dir=folder))).detect(predictor, records, "")

        jobs: dict[str, Callable] = {}
        pairs = []
        for precision in ["fp32", "bf16"] if bf16_is_faster(model.device) else ["fp32"]:
            opts = ["MODEL.DEVICE", device, "TEST.ADAPT.PRECISION", precision]
            detector = load_detector(f"hf://{name}", classes=CLASS_NAMES, opts=opts)
            jobs[ours := f"OWL-ViT, {precision}"] = partial(label, AdaptivePredictor(detector))
            jobs[f"transformers' loop, {precision}"] = partial(documented, precision)
            pairs += [
                (ours, f"transformers' loop, {x}") for x in dict.fromkeys([precision, "fp32"])
            ]
        yield from compare(jobs, rounds, *pairs)


def operators(device: str, rounds: int) -> Iterator[Row]:
    """What leaves a GPU waiting for Python: how many operators run, and how many are read back."""
    for name, config in MODELS.items():
        cfg, model = build(config, device, ROTATING, {"TEST.ADAPT.PRECISION": "fp32"})
        cfg.TEST.ADAPT.METHOD, cfg.TEST.ADAPT.LR, counts = "rotation", 0.0, {}  # the same boxes
        for steps in (0, 1, 2):
            cfg.TEST.ADAPT.STEPS = steps
            counts[steps] = count_operators(AdaptiveDetector(cfg, model), [picture(size=SIZE)])
        stock = count_operators(stock_twin(cfg, model), [picture(size=SIZE)])
        for what, own in (("none", counts[0]), ("one more step", counts[2] - counts[1])):
            for kind in ("operators", "waits"):
                share, both = f"{own[kind] / stock[kind]:.2f}x", f"{own[kind]} / {stock[kind]}"
                yield f"{name}: {kind} of {what}", "stock detection", share, both


def training_step(model: Any, batch: list[dict]) -> None:
    model.train().zero_grad()
    with EventStorage():
        sum(model(batch).values()).backward()


def meta(device: str, rounds: int) -> Iterator[Row]:
    cfg, second = build("full_oshot", device, META)
    _, first = build("full_oshot", device, META, {"META.SECOND_ORDER": False})
    view, plain = picture(size=SIZE, labelled=True), PlainOshot(cfg, second)
    view["image"] = view["image"].to(device)

    def plain_step() -> None:
        with EventStorage():
            plain.first_order_gradients(view, MetaPhase.from_config(cfg).inner_loop.plan(5, 0))

    jobs = {
        "second-order step": lambda: training_step(second, [view]),
        "first-order step": lambda: training_step(first, [view]),
        "Algorithm 1 as a plain loop": plain_step,
    }
    names = list(jobs)
    yield from compare(jobs, rounds, (names[0], names[1]), (names[1], names[2]))


def _peak_memory(device: str, inner_steps: int) -> float:
    """In GiB, of a fresh process that takes one second-order step with both views."""
    _, model = build("full_oshot", device, {"META.START": 0.0, "META.INNER_STEPS": inner_steps})
    training_step(model, [picture(size=SIZE, labelled=True)])
    if model.device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 2**30
    # Not getrusage, whose peak a process inherits from its parent.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def memory(device: str, rounds: int) -> Iterator[Row]:
    peaks = []
    for inner_steps in (5, 1):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peaks.append(process.submit(_peak_memory, device, inner_steps).result())
    both = f"{peaks[0]:.2f} / {peaks[1]:.2f} GiB"
    yield "peak memory, five inner steps", "one inner step", f"{peaks[0] / peaks[1]:.2f}x", both


def sga(device: str, rounds: int) -> Iterator[Row]:
    cfg, source_only = build("ablations/source_only", device)
    stock, (_, aligned) = stock_twin(cfg, source_only), build("sga", device)
    pair = picture(0, SIZE, labelled=True) | {"target": picture(1, SIZE)}

    def gated() -> None:
        """At the median, each step rejects one pair on average."""
        aligned.encode_pair(pair).stages.hardness.mean().item()
        training_step(aligned, [pair | {"encoded": aligned.encode_pair(pair)}])

    jobs = {
        "stock source-only step": lambda: training_step(stock, [pair]),
        "source-only step": lambda: training_step(source_only, [pair]),
        "SGA step": lambda: training_step(aligned, [pair]),
        "SGA step with the gate": gated,
        "rejected pair": lambda: aligned.encode_pair(pair),
        "two backbone passes": lambda: [aligned.extract([x]) for x in (pair, pair["target"])],
    }
    yield from compare(
        jobs,
        rounds,
        ("SGA step", "source-only step"),
        ("SGA step with the gate", "source-only step"),
        ("SGA step with the gate", "stock source-only step"),
        ("rejected pair", "two backbone passes"),
    )


def main() -> None:
    groups = {
        group.__name__: group
        for group in (detection, files, labelling, operators, meta, memory, sga)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="|".join(groups))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    rows = [row for name in args.groups or groups for row in groups[name](args.device, args.rounds)]
    print(f"{hardware(torch.device(args.device))}; median and range of {args.rounds} rounds\n")
    print(tabulate(rows, ["What", "Against", "Ratio", "Each"], "github"))


if __name__ == "__main__":
    main()
