"""Timing several jobs in turns, so that a busy machine slows them all alike."""

import os
import platform
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    threads = torch.get_num_threads()
    timed = "CPU time on one thread" if threads == 1 else f"{threads} threads"
    return f"{name[1] if name else platform.processor()}, {timed}, torch {torch.__version__}"


def clock() -> float:
    """Seconds. On one thread they are CPU time, which hardly depends on what else is running."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        times = os.times()
        return time.process_time() + times.children_user + times.children_system
    return time.perf_counter()


def interleave(
    jobs: Mapping[str, Callable[[], object]], rounds: int, warm_up: bool = True
) -> dict[str, list[float]]:
    """Each job's seconds in each round."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + warm_up):
        for name, job in jobs.items():
            start = clock()
            job()
            seconds[name].append(clock() - start)
    return {name: values[-rounds:] for name, values in seconds.items()}


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their range."""
    ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}x{spread}"


def count_operators(job: Callable, *inputs: Any) -> Counter:
    """Those that compute, each a launch or more on a GPU, and those that make its host wait."""
    counts: Counter = Counter()
    reading = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = func.__name__.partition(".")[0]
            waits = bool(reading & set(func.tags)) or name == "nms"
            if name == "index":  # only a mask's result has an unknown size
                waits = any(x is not None and x.dtype == torch.bool for x in args[1])
            counts.update(operators=int(not func.is_view and "empty" not in name), waits=int(waits))
            return func(*args, **kwargs or {})

    with patch.object(torch.Tensor, "is_cpu", False), torch.no_grad(), Counting():  # as on a GPU
        job(*inputs)
    return counts
