import json
import sys

import pytest
from detectron2.data import DatasetCatalog
from PIL import Image

from oshot_sga.data import load_dataset
from oshot_sga_cli import main
from tests.evaluation.cases import (
    FAR,
    A,
    B,
    evaluate_run,
    found,
    perfect,
    random_case,
    thing,
    write_coco,
)
from tests.trees import write_voc

TRUTH = [[thing("cat", A), thing("dog", FAR)]] * 24
NAMES = [f"{'day' if i < 12 else 'night'}/{i % 12}.png" for i in range(24)]
GOOD = {"image_id": 0, **found("cat", A)}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("data"), TRUTH, NAMES)


@pytest.fixture
def score(tmp_path, capsys):
    """Runs the command on lists of each picture's entries, and returns what it printed."""

    def run(dataset, *files, options=("--json",)):
        paths = [tmp_path / f"{i}.json" for i in range(len(files))]
        for path, pictures in zip(paths, files, strict=True):
            entries = [{"image_id": i, **each} for i, own in enumerate(pictures) for each in own]
            path.write_text(json.dumps(entries))
        assert main(["score", dataset, *map(str, paths), *options]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in options else printed

    return run


@pytest.mark.parametrize("subset", ["", "#tune", "#5"])
def test_perfect_predictions_score_100(score, spec, subset):
    scores = score(spec + subset, perfect(TRUTH))
    assert scores["AP50"] == 100 and scores["per_class"] == {"cat": 100, "dog": 100}


def test_a_subset_in_which_nothing_was_found_scores_0(score, spec):
    tuning = {record["image_id"] for record in load_dataset(f"{spec}#tune").records}
    entries = [own if i in tuning else [] for i, own in enumerate(perfect(TRUTH))]
    assert [score(spec + half, entries)["AP50"] for half in ("#tune", "#report")] == [100, 0]


def test_a_class_that_is_never_detected_counts_as_0(score, spec):
    assert score(spec, [[found("Cat", A)]] * 24)["per_class"] == {"cat": 100, "dog": 0}
    assert score(spec, [])["TIDE"]["Miss"] == 100


def test_synonyms_join_classes(score, spec):
    options = ("--json", "--synonyms", "kitten,cat")
    assert score(spec, [[found("kitten", A)]] * 24, options=options)["AP50"] == 50


@pytest.mark.parametrize("command", ["score", "inspect"])
def test_an_import_registers_a_name(spec, tmp_path, capsys, monkeypatch, command):
    monkeypatch.setattr(sys, "path", list(sys.path))
    name, (labels, folder) = f"pets_to_{command}", spec.split("@")
    (tmp_path / f"{name}.py").write_text(
        "from detectron2.data.datasets import register_coco_instances\n"
        f"register_coco_instances({name!r}, {{}}, {labels!r}, {folder!r})"
    )
    (tmp_path / "p.json").write_text(json.dumps([GOOD]))
    files = [str(tmp_path / "p.json")] if command == "score" else []
    assert main([command, name, *files, "--json", "--import", f"{tmp_path / name}.py"]) == 0
    DatasetCatalog.remove(name)
    printed = json.loads(capsys.readouterr().out)
    assert printed["pictures" if command == "score" else "images"] == 24


def numbered(ids):
    """Perfect detections as other tools write them, with no class names."""
    boxes = zip(ids, (A, FAR, B), strict=False)
    return [[{"category_id": i, "bbox": box, "score": 1} for i, box in boxes]] * 24


@pytest.fixture(scope="module")
def from_one(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("from_one"), TRUTH, ids=(2, 1, 3))


@pytest.mark.parametrize("ids", [(2, 1), (2.0, "1"), (2, 1, 17)])
def test_the_data_set_names_the_category_ids(score, from_one, ids):
    scores = score(from_one, numbered(ids))
    assert scores["per_class"] == {"cat": 100, "dog": 100}
    assert scores["unmatched_classes"]["model"] == [f"category {i}" for i in ids[2:]]


def test_a_name_decides_over_a_models_index(score, from_one):
    entries = [found("dog", FAR) | {"category_id": 2}, found("cat", A) | {"category_id": 1}]
    assert score(from_one, [entries] * 24)["AP50"] == 100


@pytest.mark.parametrize(
    ("own", "ids"), [((1, 2, 3), (0, 1)), ((0, 1, 2), (1, 3)), ((1, 2, 3), (8, 9))]
)
def test_classes_numbered_in_another_way_are_refused(tmp_path, capsys, own, ids):
    spec = write_coco(tmp_path, TRUTH[:1], ids=own)
    (tmp_path / "p.json").write_text(json.dumps([{"image_id": 0} | e for e in numbered(ids)[0]]))
    assert main(["score", spec, str(tmp_path / "p.json")]) == 2
    assert "number the classes in another way" in capsys.readouterr().err


def test_category_ids_alone_are_refused_where_the_data_set_has_none(tmp_path, capsys):
    spec = str(write_voc(tmp_path))
    (tmp_path / "p.json").write_text(json.dumps([{"image_id": 0} | numbered([1])[0][0]]))
    assert main(["score", spec, str(tmp_path / "p.json")]) == 2
    assert "Give each entry a category_name" in capsys.readouterr().err


@pytest.mark.parametrize("image_id", [7, 7.0, "0007"])
def test_a_number_finds_the_picture_of_that_name(score, tmp_path, image_id):
    Image.new("RGB", (100, 100)).save(tmp_path / "0007.jpg")
    (tmp_path / "0007.txt").write_text("0 0.3 0.3 0.4 0.4")
    (tmp_path / "data.yaml").write_text("train: .\nnames: [cat]")
    entry = {"image_id": image_id, "category_id": 0, "bbox": A, "score": 1}
    assert score(f"{tmp_path}/data.yaml@train", [[entry]])["AP50"] == 100


def test_a_namesake_outside_a_subset_does_not_pass_for_its_picture(score, spec):
    (inside,) = load_dataset(f"{spec}#1").records
    namesake = NAMES[(inside["image_id"] + 12) % 24]
    entry = found("cat", A) | {"image_id": "loose", "file_name": namesake}
    assert score(f"{spec}#1", [[entry]])["AP50"] == 0


def test_a_predictions_file_over_the_size_limit_is_refused(spec, tmp_path, capsys):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(2**31 + 1)
    assert main(["score", spec, str(tmp_path / "large.json")]) == 2
    assert "large.json: larger than the limit of 2048 MB" in capsys.readouterr().err


def test_a_runs_predictions_score_as_the_run_did(tmp_path, capsys):
    truth, entries = random_case(0, pictures=12)
    spec = write_coco(tmp_path, truth)
    run = evaluate_run(load_dataset(spec), {0: entries}, output_dir=tmp_path / "run")
    (file,) = tmp_path.glob("run/*/predictions_0_steps.json")
    assert main(["score", spec, str(file), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    for key in ("AP50", "AP50_11point", "AP", "per_class", "TIDE", "top_detections"):
        assert scores[key] == run["steps"]["0"][key]


def test_verdicts_find_a_planted_gain_and_where_it_is(score, spec):
    base = perfect(TRUTH[:12]) + [[found("dog", FAR)]] * 12
    _, same, better, worse = score(spec, base, base, perfect(TRUTH), [])["files"]
    assert same["comparison"]["verdict"] == "cannot tell"
    assert worse["comparison"]["verdict"] == "harmed"
    gain = better["comparison"]
    assert gain["verdict"] == "helped" and gain["difference"] == 25
    verdicts = {
        name: each["verdict"] for name, each in (gain["per_class"] | gain["per_folder"]).items()
    }
    assert verdicts == {
        "cat": "helped",
        "dog": "cannot tell",
        "day": "cannot tell",
        "night": "helped",
    }
    assert {"night" in each["file_name"] for each in gain["most_helped"]} == {True}
    assert gain["most_harmed"] == []


def test_the_text_names_each_kind_of_ap_and_the_verdict(score, spec):
    text = score(spec, [], perfect(TRUTH), options=())
    for part in ("AP50 (all-point)", "AP50 (11-point)", "AP (COCO)", "Dupe", "helped (+100.0 AP50"):
        assert part in text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"image_id": 0, "bb', "not valid JSON"),
        (b"\x80\x02pickle", "not UTF-8"),
        ({"annotations": []}, "not a list of detections"),
        ([GOOD, 7], "entry 2 is not an object"),
        (b"[" * 100_000, "not valid JSON"),
        ([{"image_id": 0, "bbox": A, "score": 1}], "has no category_id"),
        ([{"image_id": 0, "category_id": [1], "bbox": A, "score": 1}], "has the category_id [1]"),
        ([{"image_id": 0, "category_id": 1, "score": 1, "segmentation": 7}], "has no bbox"),
        ([GOOD | {"file_name": "other.png"}], "image_id 0 is other.png, but the data set's is"),
        ([GOOD | {"image_id": "x", "file_name": ["\0"]}], "file_names such as"),
        ([GOOD | {"score": float("nan")}], "entry 1 has the score NaN"),
        ([GOOD | {"score": "0.9"}], "a finite number"),
        ([GOOD | {"bbox": [1, 2, 3]}], "has the bbox [1, 2, 3]"),
        ([GOOD | {"bbox": [1, 2, -3, 4]}], "no negative size"),
        ([GOOD | {"image_id": None}], "has the image_id null"),
        ([GOOD | {"image_id": "elsewhere"}], "ids such as 'elsewhere'"),
        ([GOOD | {"category_name": "horse"}], "no class in common"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_gets_one_message_that_names_it(spec, tmp_path, capsys, content, message):
    path = tmp_path / "bad.json"
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    assert main(["score", spec, str(path)]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert message in printed.err and "bad.json" in printed.err.splitlines()[-1]
