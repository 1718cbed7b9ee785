"""Which runs a report takes for seeds of one row."""

import pytest
import yaml

from oshot_sga.evaluation import write_results
from oshot_sga.evaluation.diagnostics import DETECTION_KINDS
from oshot_sga.evaluation.report.rows import group_rows
from oshot_sga.evaluation.report.runs import read_runs
from oshot_sga.evaluation.tide import ERRORS

TRAINED = [{"iteration": 1, "AP50": {}, "AP50_11point": {}}]


@pytest.fixture
def run(tmp_path):
    """Writes a run. With `config` it is one that has no settings, and was made in another place."""

    def write(folder, seed, ap, config=None, name="x", datasets=("toy",), steps=(0,), **options):
        scores = {
            "AP50": ap,
            "seconds_per_picture": len(folder),
            "TIDE": dict.fromkeys(ERRORS, 0),
            "top_detections": dict.fromkeys(DETECTION_KINDS, 0),
        }
        result = {"steps": dict.fromkeys(steps, scores), "proposal_recall": {}, "takes_steps": True}
        options |= {"name": name, "seed": seed, "method": "none", "device": "cpu"}
        write_results(tmp_path / folder, datasets=dict.fromkeys(datasets, result), **options)
        if config is not None:
            config = {"RUN_NAME": name, "SEED": seed, "OUTPUT_DIR": f"out/{folder}", **config}
            (tmp_path / folder / "config.yaml").write_text(yaml.safe_dump(config))

    return write


@pytest.fixture
def rows(tmp_path):
    """Each row's name, with the AP50 of each of its seeds."""

    def read(dataset="toy", steps=0):
        return {
            row.setting.name: [sample.numbers["AP50",] for sample in row.samples]
            for row in group_rows(read_runs([tmp_path]))
            if (row.setting.dataset, row.setting.steps) == (dataset, steps)
        }

    return read


def test_a_label_says_what_differs_only_among_namesakes(run, rows):
    run("a", 0, 75, settings={"DATASETS.TRAIN": ["voc"], "LR": 1})
    run("b", 1, 77, settings={"LR": 1, "DATASETS.TRAIN": ["voc"]})
    run("c", 2, 63, settings={"DATASETS.TRAIN": [], "LR": 1})
    run("d", 3, 50, settings={"LR": 2}, name="y")
    assert rows() == {
        "x [DATASETS.TRAIN=[voc]]": [75, 77],
        "x [DATASETS.TRAIN=[]]": [63],
        "y": [50],
    }


def test_a_label_is_brief_however_much_differs(run, rows):
    for seed in (0, 1):
        many = {f"KEY{n}": seed for n in range(30)}
        run(str(seed), seed, seed, settings=many | {"MODEL.WEIGHTS": f"w{seed}"})
    assert rows()["x [MODEL.WEIGHTS=w1, KEY0=1, and 29 more]"] == [1]


@pytest.mark.parametrize(
    "settings",
    [
        [{"A": 1}, {"A": "1"}, {"A": "unset"}, {"B": 1}, {"A": ""}, {"A": "none"}, {}],
        [{"A": start + "z" * 99} for start in "ab"],
        [{key: key == own for key in "ABCDE"} for own in "ABCDE"],
    ],
)
def test_different_settings_never_share_a_label(settings, run, rows):
    for seed, each in enumerate(settings):
        run(str(seed), seed, seed, settings=each)
    assert sorted(rows().values()) == [[seed] for seed in range(len(settings))]


def test_a_data_sets_pictures_concern_only_its_own_rows(run, rows):
    both = ("toy", "art")
    run("a", 0, 1, datasets=both, settings={"pictures of toy": "t", "pictures of art": "old"})
    run("b", 1, 2, datasets=both, settings={"pictures of toy": "t", "pictures of art": "new"})
    run("c", 2, 3, settings={"pictures of toy": "t"})
    assert rows() == {"x": [1, 2, 3]}
    assert rows("art") == {"x [pictures of art=old]": [1], "x [pictures of art=new]": [2]}


@pytest.mark.parametrize("settings", [{"LR": 1}, {}])
def test_the_same_result_twice_counts_once(settings, run, rows):
    run("a", 0, 10, settings=settings)
    run("a/eval_1", 0, 10, settings=settings, steps=(0, 3))
    run("b", 1, 20, settings=settings)
    assert (rows(), rows(steps=3)) == ({"x": [10, 20]}, {"x": [10]})


def test_of_a_repeat_the_training_runs_result_is_kept(run, tmp_path):
    history = [{"iteration": n, "AP50": {"toy": {0: n}}, "AP50_11point": {}} for n in (1, 2)]
    run("a", 0, 2, history=history)
    run("a/eval_1", 0, 2)
    (row,) = group_rows(read_runs([tmp_path]))
    assert row.spread("checkpoints", "AP50", "window_mean") == (1.5, None, 1)


def test_two_results_of_one_seed_are_named_by_their_folders(run, rows):
    for folder, seed, ap in [("a", 0, 10), ("a/eval_1", 0, 11), ("b", 1, 20), ("c", 2, 30)]:
        run(folder, seed, ap, settings={"LR": 1})
    assert rows() == {"x [a]": [10], "x [a/eval_1]": [11], "x": [20, 30]}


def test_with_nothing_to_tell_by_a_repeated_seed_stops_all_averaging(run, rows, tmp_path):
    for ap, seed in enumerate([-1, -1, 1, 2]):
        run(f"run{ap}", seed, ap)
    (tmp_path / "run0/config.yaml").write_text("[")
    assert rows() == {f"x [run{ap}]": [ap] for ap in range(4)}


def test_without_settings_the_saved_config_tells(run, rows):
    for seed, (weights, device) in enumerate([("a.pkl", "cpu"), ("a.pkl", "cuda"), ("b.pkl", "")]):
        config = {
            "MODEL": {"WEIGHTS": weights, "DEVICE": device},
            "DATASETS": {"TEST": ["toy"] * seed},
            "DATALOADER": {"NUM_WORKERS": seed},
        }
        run(str(seed), seed, seed, config)
    assert rows() == {"x [MODEL.WEIGHTS=a.pkl]": [0, 1], "x [MODEL.WEIGHTS=b.pkl]": [2]}


def test_a_saved_config_ties_an_evaluation_to_the_run_that_trained_its_weights(run, rows):
    def config(weights, rate, size):
        return {"MODEL": {"WEIGHTS": weights}, "SOLVER": {"LR": rate}, "INPUT": {"SIZE": size}}

    run("a", 0, 10, config("imagenet.pkl", 0.5, 600), history=TRAINED)
    run("a/eval_1", 0, 10, config("out/a/model_final.pth", 0.1, 600))
    run("a/eval_2", 0, 7, config("out/a/model_final.pth", 0.1, 300))
    assert rows() == {"x [INPUT.SIZE=600]": [10], "x [INPUT.SIZE=300]": [7]}


def test_seeds_of_a_first_stage_give_seeds_of_the_second(run, rows):
    for seed, rate in enumerate([1, 1, 2]):
        run(f"first{seed}", seed, 0, {"LR": rate}, "first", ["other"], history=TRAINED)
        start = {"MODEL": {"WEIGHTS": f"out/first{seed}/model_final.pth"}}
        run(f"second{seed}", seed, seed, start, history=TRAINED)
    assert sorted(rows().values()) == [[0, 1], [2]]


def test_weights_that_lie_in_their_own_evaluations_folder_keep_their_path(run, rows):
    for seed, folder in enumerate("ab"):
        run(folder, seed, seed, {"MODEL": {"WEIGHTS": f"out/{folder}/model_final.pth"}})
    assert rows()["x [MODEL.WEIGHTS=out/b/model_final.pth]"] == [1]
