import pickle

import pytest
import torch

from oshot_sga.checkpoint import Checkpoint
from oshot_sga.checkpoint.export import save_like
from tests.tiny import assert_same_weights, read_checkpoint

OLD = {"a.weight": torch.ones(2, 3), "cls_score.bias": torch.ones(2), "unused": torch.ones(1)}
NEW = {"a.weight": torch.full((2, 3), 2.0), "cls_score.bias": torch.full((2,), 2.0)}


def under(prefix, weights):
    return {prefix + name: x for name, x in weights.items()}


LAYOUTS = {
    "bare.pth": OLD,
    "ddp.pth": {"model": under("module.", OLD), "optimizer": {}},
    "half.pth": {"model": {name: x.half() for name, x in OLD.items()}},
    "teacher.pth": {"model": under("modelTeacher.", OLD) | under("modelStudent.", OLD)},
    "aldi.pth": {"model": {k: 0 * x for k, x in OLD.items()}, "ema": under("model.", OLD)},
    "zoo.pkl": {"model": {name: x.numpy() for name, x in OLD.items()}, "__author__": "zoo"},
}


@pytest.mark.parametrize("new", [NEW, None])
@pytest.mark.parametrize("name", LAYOUTS)
def test_new_weights_take_the_names_shapes_and_types_of_the_old(name, new, tmp_path):
    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)(LAYOUTS[name], file)
    save_like(Checkpoint.read(tmp_path / name), new, tmp_path / "new.pth")
    old, saved = LAYOUTS[name].get("model", OLD), read_checkpoint(tmp_path / "new.pth")
    forms = [
        {k: (x.shape, torch.as_tensor(x).dtype) for k, x in y.items()}
        for y in (old, saved["model"])
    ]
    assert forms[0] == forms[1] and not saved.keys() & {"optimizer", "ema"}
    found = Checkpoint.read(tmp_path / "new.pth").weights
    assert_same_weights({name: x.float() for name, x in found.items()}, OLD | (new or {}))
