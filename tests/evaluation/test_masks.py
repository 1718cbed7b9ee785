import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from pycocotools import mask

from oshot_sga.data import load_dataset
from oshot_sga.evaluation import CrossDomainEvaluator, RunEvaluator
from oshot_sga_cli import main
from tests.evaluation.cases import (
    SIDE,
    A,
    B,
    corners,
    found,
    outputs_of,
    pycocotools_ap,
    random_case,
    thing,
    write_coco,
)


def diamond(box):
    x, y, w, h = box
    return [x + w / 2, y, x + w, y + h / 2, x + w / 2, y + h, x, y + h / 2]


def pixels_of(box):
    image = Image.new("1", (SIDE, SIDE))
    ImageDraw.Draw(image).polygon(diamond(box), fill=1)
    return np.array(image)


def write_masked(folder, truth, without=()):
    """Objects are diamonds, and crowds are uncompressed run lengths, as in COCO itself."""
    spec, file = write_coco(folder, truth, ids=(5, 2, 9)), folder / "labels.json"
    coco = json.loads(file.read_text())
    for each in coco["annotations"]:
        each["segmentation"] = [] if each["bbox"] in without else [diamond(each["bbox"])]
        if each["iscrowd"]:
            edges = np.flatnonzero(np.diff(pixels_of(each["bbox"]).ravel("F"))) + 1
            counts = np.diff([0, *edges, SIDE**2]).tolist()
            each["segmentation"] = {"size": [SIDE, SIDE], "counts": counts}
    file.write_text(json.dumps(coco))
    return spec


def evaluate(evaluator, entries):
    outputs = outputs_of({0: entries})
    for output, own in zip(outputs, entries, strict=True):
        output["instances"].pred_masks = torch.tensor(np.array([pixels_of(e["bbox"]) for e in own]))
    evaluator.process(evaluator.dataset.records, outputs)
    return evaluator.evaluate()


@pytest.fixture
def score(tmp_path, capsys):
    def run(spec, *files, options=("--json",), status=0):
        paths = [tmp_path / f"{i}.json" for i in range(len(files))]
        for path, entries in zip(paths, files, strict=True):
            path.write_text(json.dumps([{"image_id": 0} | each for each in entries]))
        capsys.readouterr()
        assert main(["score", spec, *map(str, paths), *options]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if options else printed.out

    return run


@pytest.mark.parametrize("seed", range(2))
def test_mask_ap_matches_pycocotools_wherever_it_is_given(tmp_path, score, seed):
    truth, entries = random_case(seed, pictures=12, crowd=0.2)
    spec = write_masked(tmp_path, truth)
    results = evaluate(CrossDomainEvaluator(spec, output_dir=tmp_path), entries)
    (file,) = tmp_path.glob("*/predictions.json")
    ap, ap50 = pycocotools_ap(tmp_path / "labels.json", file, "segm")
    assert 0 < ap != pytest.approx(results["bbox"]["AP"])
    assert results["segm"] == pytest.approx({"AP": ap, "AP50": ap50})

    written = json.loads(file.read_text())
    needed = ("image_id", "category_id", "segmentation", "score")
    for scores in (
        evaluate(RunEvaluator(load_dataset(spec, masks=True)), entries)["steps"]["0"],
        score(spec, written),
        score(spec, [{key: each[key] for key in needed} for each in written]),
    ):
        assert [scores["mask_AP"], scores["mask_AP50"]] == pytest.approx([ap, ap50])


def test_mask_ap_needs_masks_on_both_sides(tmp_path, score):
    truth, plain = [[thing("cat", A)]], [found("cat", A)]
    masked = [found("cat", A) | {"segmentation": [diamond(A)]}]
    assert "mask_AP" not in score(write_coco(tmp_path, truth), masked)
    spec = write_masked(tmp_path, truth)
    assert "mask_AP" not in score(spec, plain)
    rows = [line.split() for line in score(spec, plain, masked, options=()).splitlines()]
    assert ["Mask", "AP", "(COCO)", "-", "100.0"] in rows


def test_an_object_without_a_mask_counts_neither_way(tmp_path, score):
    spec = write_masked(tmp_path, [[thing("cat", A), thing("cat", B)]], without=[B])
    on_a, on_b = (found("cat", box) | {"segmentation": [diamond(box)]} for box in (A, B))
    assert [score(spec, entries)["mask_AP"] for entries in ([on_a], [on_b, on_a])] == [100, 100]


@pytest.mark.parametrize(
    "damaged",
    [
        "mask.png",
        [corners(A)[:3]],
        [[0, 0, 1e12, 0, 5, 5]],
        {"size": [SIDE, SIDE]},
        {"size": [SIDE, SIDE], "counts": "0o"},
        {"size": [SIDE, SIDE], "counts": [5, 5]},
        {"size": [9, 9], "counts": mask.encode(np.ones((9, 9), np.uint8, "F"))["counts"].decode()},
    ],
)
def test_a_damaged_mask_is_refused(tmp_path, score, damaged):
    spec = write_masked(tmp_path, [[thing("cat", A)]])
    message = score(spec, [found("cat", A) | {"segmentation": damaged}], status=2)
    assert "0.json: a mask on" in message and "0.png" in message
