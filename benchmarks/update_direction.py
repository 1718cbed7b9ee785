"""Whether the default shortcuts move the weights the way that Algorithm 2 as published does.

    python -m benchmarks.update_direction model_final.pth 'voc5_fog_val#tune#20'

An update that did nothing would keep the AP too, so this compares the updates themselves.
"""

import argparse
from typing import Any

import torch
from torch import Tensor

from oshot_sga import AdaptivePredictor
from oshot_sga.data import load_dataset, read_record
from oshot_sga.modeling import PseudoBoxes
from oshot_sga.modeling.layers import bf16
from oshot_sga.modeling.scopes import trainable

LITERAL = PseudoBoxes(max_boxes=None, proposals=None, refresh=True)


def update(predictor: AdaptivePredictor, image: Tensor, seed: int, literal: bool) -> Tensor:
    """The backbone's change after five steps, flattened. Dropout is off, so that only the boxes
    and the precision differ."""
    adaptive = predictor.model
    model: Any = adaptive.model
    model.rotation_head.dropout = 0
    boxes = LITERAL if literal else PseudoBoxes.from_config(predictor.cfg)
    in_bf16 = adaptive.detector.in_bf16 and not literal
    loss = bf16(model.device, in_bf16)(boxes.rotation_loss(model, image))
    loop, start = adaptive.inner_loop, trainable(model, "backbone", "rotation_head")
    *_, end = loop.descend(model, start, loss, loop.plan(5, seed))
    return torch.cat([(end[n] - start[n].detach()).flatten() for n in trainable(model, "backbone")])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("dataset")
    args = parser.parse_args()
    predictor = AdaptivePredictor.from_checkpoint(args.weights, ["TEST.ADAPT.METHOD", "rotation"])
    detector, rows = predictor.model.detector, []
    for seed, record in enumerate(load_dataset(args.dataset).records):
        image = detector.prepare(read_record(record)).to(detector.device)
        fast, literal = (update(predictor, image, seed, each) for each in (False, True))
        if literal.any():
            rows.append([torch.cosine_similarity(fast, literal, 0), fast.norm() / literal.norm()])
    for name, values in zip(("cosine", "length ratio"), torch.tensor(rows).T, strict=True):
        low, high = values.aminmax()
        print(f"{name} of {len(values)}: median {values.median():.2f} ({low:.2f} to {high:.2f})")
