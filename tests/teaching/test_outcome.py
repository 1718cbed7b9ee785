"""Whether `adapt` really raises AP, and whether its verdict follows the truth."""

import pytest

from oshot_sga import Trainer, adapt, load_config, load_detector
from oshot_sga.data import load_dataset
from oshot_sga.data.scenes import write_scenes
from oshot_sga.evaluation import to_entries
from oshot_sga.evaluation.scoring import Scorer
from oshot_sga.teaching.labels import write_labels

pytestmark = pytest.mark.slow
SHORT = ["SOLVER.MAX_ITER", 200]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("scenes")


def trained(root, name, shifted, *settings):
    scenes = write_scenes(root / name, 200, seed=0, shifted=shifted)
    opts = ["DATASETS.TRAIN", [scenes], "DATASETS.TEST", [], "OUTPUT_DIR", root / name]
    Trainer(load_config("baseline", ["sizes/cpu", "sizes/demo"], [*opts, *settings])).train()
    return root / name / "model_final.pth"


@pytest.fixture(scope="module")
def weak(root):
    return trained(root, "clear", False, "SOLVER.MAX_ITER", 100)


@pytest.fixture(scope="module")
def strong(root):
    return trained(root, "hazy", True)


@pytest.fixture(scope="module")
def folder(root):
    return write_scenes(root / "folder", 200, seed=1, shifted=True)


@pytest.fixture(scope="module")
def true_ap50(root):
    dataset = load_dataset(write_scenes(root / "test", 60, seed=2, shifted=True))

    def score(weights):
        detector = load_detector(weights)
        names, scorer = detector.class_names, Scorer(dataset, detector.class_names)
        entries = [to_entries(detector(x["file_name"]), x, names) for x in dataset.records]
        found = scorer.detections(entries)
        return scorer.precision(found, scorer.match(found))["AP50"]

    return score


def test_a_better_teacher_raises_ap_and_the_agreement_says_so(
    weak, strong, folder, true_ap50, tmp_path
):
    results = adapt(weak, folder, tmp_path, teacher=strong, opts=["SOLVER.MAX_ITER", 700])
    assert (results["verdict"], results["basis"]) == ("helped", "agreement")
    assert true_ap50(results["model"]) > true_ap50(weak) + 10


def test_copying_a_models_bad_labels_is_not_called_help(strong, folder, true_ap50, tmp_path):
    dataset = load_dataset(folder)
    pictures = []
    for record in dataset.records:
        boxes = [
            {"bbox": [x0, y0, x1 - x0, y1 - y0], "category_name": dataset.classes[number - 1]}
            for (x0, y0, x1, y1), number in (
                (x["bbox"], x["category_id"]) for x in record["annotations"]
            )
        ]
        pictures.append(({k: record[k] for k in ("file_name", "width", "height")}, boxes))
    write_labels(
        file := tmp_path / "bad.json", pictures, dataset.classes, None, "a fool", "predict"
    )
    results = adapt(strong, folder, tmp_path / "out", teacher=file, opts=SHORT)
    assert true_ap50(tmp_path / "out/model_rejected.pth") < true_ap50(strong) - 10
    assert results["verdict"] != "helped"
