"""Export a run's detector as a stock checkpoint whose norms are folded, as the model zoo's are.

    python -m benchmarks.fold runs/fpn

writes `folded.pth` into the run's folder, to go with its `stock_config.yaml`. It detects what the
run's model does, but its norms hold no statistics.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor

from oshot_sga.checkpoint import Checkpoint

EPSILON = 1e-5  # of Detectron2's FrozenBatchNorm2d


def folded(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = dict(weights)
    for norm in [name.removesuffix("running_var") for name in weights if "running_var" in name]:
        mean, variance = weights[f"{norm}running_mean"], weights[f"{norm}running_var"]
        scale = weights[f"{norm}weight"] * (variance + EPSILON).rsqrt()
        weights[f"{norm}weight"] = scale
        weights[f"{norm}bias"] = weights[f"{norm}bias"] - mean * scale
        weights[f"{norm}running_mean"] = torch.zeros_like(mean)
        weights[f"{norm}running_var"] = torch.full_like(variance, 1 - EPSILON)
    return weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    torch.save(
        {"model": folded(Checkpoint.read(run / "model_final.pth").weights)}, run / "folded.pth"
    )
