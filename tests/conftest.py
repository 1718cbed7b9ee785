from functools import cache

import pytest

from oshot_sga.checkpoint import save_checkpoint
from oshot_sga_cli import main
from tests.tiny import CLASSES, as_opts, tiny_config, tiny_model
from tests.trees import random_scenes, write_folder, write_voc


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """The settings that name a tiny source, target and test set, and three classes."""
    root = tmp_path_factory.mktemp("data")
    return {
        "DATASETS.TRAIN": (write_voc(root / "source", random_scenes(7), "train"),),
        "DATASETS.TARGET": (write_folder(root / "target", random_scenes(5, 1), (96, 128)),),
        "DATASETS.TEST": (write_voc(root / "test", random_scenes(5, 2)),),
        "MODEL.CLASS_NAMES": CLASSES,
    }


@pytest.fixture
def save_detector(tmp_path):
    """Saves a tiny detector that finds something in any picture, and gives its path."""

    def save(name="oshot", *settings, file="start/model.pth"):
        cfg = tiny_config(name, {"MODEL.CLASS_NAMES": CLASSES}, *settings)
        save_checkpoint(tmp_path / file, tiny_model(cfg).state_dict(), cfg)
        return str(tmp_path / file)

    return save


@pytest.fixture
def cli(capsys):
    """Runs a command in this process; settings may be dictionaries. Gives status, out and err."""

    def run(*words):
        settings = as_opts(*(word for word in words if isinstance(word, dict)))
        status = main([str(w) for w in (*words, *settings) if not isinstance(w, dict)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def hub_model(tmp_path_factory):
    """Gives the folder of a tiny Hugging Face detector of a family."""
    from tests.hub_models import save_hub_model  # importing transformers is slow

    return cache(lambda family: save_hub_model(family, tmp_path_factory.mktemp(family)))
