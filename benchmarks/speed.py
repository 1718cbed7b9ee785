"""What adaptation and training cost at the papers' size, as ratios within one run.

    python -m benchmarks.speed [inference] [meta] [memory] [sga] [--rounds 3] [--device cuda]

ResNet-50 C4 (ResNet-101 for SGA), 600x800, 300 proposals, five steps on ten pseudo-boxes. The
weights are random, which does not change the time. The plain loops are the tests' oracles.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import torch
from detectron2.utils.events import EventStorage
from tabulate import tabulate
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import hardware, interleave, ratio
from oshot_sga import AdaptiveDetector, load_config
from oshot_sga.modeling import InnerLoop, MetaPhase, PseudoBoxes
from oshot_sga.modeling.layers import bf16, bf16_is_faster
from tests.oracles import PlainOshot, stock_twin
from tests.tiny import as_opts, picture, tiny_model

Row = tuple[str, str, str, str]
SIZE = (600, 800)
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


def inference(device: str, rounds: int) -> Iterator[Row]:
    cfg, model = build("oshot", device)
    inputs, plain = picture(size=SIZE), PlainOshot(cfg, model)
    image, plan = inputs["image"].to(device), InnerLoop().plan(5, seed=0)
    with torch.no_grad():
        unadapted = AdaptiveDetector(build("baseline", device)[0], model)([inputs])[0]
        assert len(unadapted["proposals"]) == 300
        assert len(PseudoBoxes.from_config(cfg).find(model, image)) == 10

    def adaptive(method: str, precision: str) -> Callable:
        own = cfg.clone()
        own.TEST.ADAPT.METHOD, own.TEST.ADAPT.PRECISION = method, precision
        detector = AdaptiveDetector(own, model)
        return lambda: detector([inputs])

    def stock(reduced: bool) -> None:
        with bf16(model.device, reduced):
            plain.detect(inputs["image"])

    jobs = {
        "stock detection, fp32": lambda: stock(False),
        "our detection, fp32": adaptive("none", "fp32"),
        "adapt and detect, fp32": adaptive("rotation", "fp32"),
        "Algorithm 2 as a plain loop": lambda: plain.adapted(image, plan).detect(image),
    }
    if bf16_is_faster(model.device):
        jobs["stock detection, bf16"] = lambda: stock(True)
        jobs["adapt and detect, bf16"] = adaptive("rotation", "bf16")
    yield from compare(
        jobs,
        rounds,
        ("adapt and detect, bf16", "stock detection, fp32"),
        ("adapt and detect, bf16", "stock detection, bf16"),
        ("adapt and detect, fp32", "stock detection, fp32"),
        ("our detection, fp32", "stock detection, fp32"),
        ("adapt and detect, bf16", "Algorithm 2 as a plain loop"),
        ("adapt and detect, fp32", "Algorithm 2 as a plain loop"),
    )
    for precision, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        if job := jobs.get(f"adapt and detect, {precision}"):
            yield _share_of_peak(f"adapt and detect, {precision}", job, device, dtype)


def _share_of_peak(name: str, job: Callable, device: str, dtype: torch.dtype) -> Row:
    """The job's arithmetic rate against that of one large convolution."""
    x, kernel = (
        torch.randn(shape, device=device).to(dtype, memory_format=torch.channels_last)
        for shape in ((8, 256, 96, 96), (256, 256, 3, 3))
    )
    jobs = {name: job, "peak": lambda: torch.conv2d(x, kernel)}
    rates = []
    for each, seconds in zip(jobs.values(), interleave(jobs, 2).values(), strict=True):
        with FlopCounterMode(display=False) as counter:
            each()
        rates.append(counter.get_total_flops() / min(seconds) / 1e9)
    both = f"{rates[0]:.0f} / {rates[1]:.0f} GFLOP/s"
    return (
        f"arithmetic rate of {name}",
        "one large convolution",
        f"{rates[0] / rates[1]:.2f}x",
        both,
    )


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
    groups = {group.__name__: group for group in (inference, meta, memory, sga)}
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
