import csv
import json
import os
import re
import shutil
import subprocess

import pytest
from PIL import Image

from oshot_sga.evaluation.report.rows import training_curves
from oshot_sga.evaluation.report.runs import read_runs
from oshot_sga_cli import main
from tests.evaluation.cases import SIDE
from tests.evaluation.pages import ODD, RUN, Page, write_run
from tests.tiny import TINY

HOLLOW = {"format": 1, "name": "a", "checkpoints": {}, **RUN}
HOLLOW["datasets"] = {"toy": {"steps": {"0": {}}, "proposal_recall": {}}}


def read(folder, name):
    return (folder / name).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def odd_report(tmp_path_factory):
    """An SGA run, killed in mid-line once, in which every name is markup of some kind."""
    root = tmp_path_factory.mktemp("odd")
    Image.new("RGB", (SIDE, SIDE), "tan").save(root / "9.png")
    write_run(root / "run", ODD, 0, hits=8, label=ODD, dataset=ODD)
    lines = [json.dumps({"iteration": i, "sga/hardness": 1 / i}) for i in (19, 39)]
    (root / "run/metrics.json").write_text("\n".join([*lines, '{"iteration": 5']))
    assert main(["report", str(root / "run"), "--output", str(root / "report")]) == 0
    return root / "report"


def test_seeds_become_a_mean_and_a_deviation(tmp_path, capsys):
    history = [
        {"iteration": at, "AP50": {"toy": {5: ap}}, "AP50_11point": {"toy": {5: ap}}}
        for at, ap in {1: 70.0, 2: 50.0}.items()
    ]
    for seed, hits in enumerate([2, 4, 6]):
        write_run(tmp_path / f"runs/full/{seed}", "full_oshot", seed, hits)
    write_run(tmp_path / "runs/sga", "sga", 0, hits=1, history=history)
    runs = [str(tmp_path / "runs"), str(tmp_path / "runs/full/0")]  # one of them twice
    assert main(["report", *runs, "--output", str(tmp_path)]) == 0

    printed = re.sub(" +", " ", capsys.readouterr().out)
    assert "| toy | full_oshot | rotation | 0 steps | 3 | cpu | 40.0 ± 20.0 |" in printed
    assert re.search(r"\| sga \| rotation \| 0 steps \| 1 \| cpu \| 10\.0 \|.* 0\.250 \|", printed)
    assert r"full\_oshot & 0 steps & 40.0 $\pm$ 20.0" in read(tmp_path, "tables.tex")
    cells = {
        (line["run"], line["steps"], line["column"]): (line["mean"], line["deviation"])
        for line in csv.DictReader(read(tmp_path, "tables.csv").splitlines())
    }
    assert cells["full_oshot", "0", "AP50 (all-point)"] == ("40.0", "20.0")
    assert cells["sga", "5", "Mean over the window"] == ("60.0", "")
    assert cells["sga", "5", "Best (chosen on the test set)"] == ("70.0", "")


def test_the_page_holds_its_plots_and_the_pictures_that_still_exist(odd_report):
    page = Page(read(odd_report, "index.html"))
    kinds = [source.partition(";")[0] for source in page.sources]
    assert sorted(kinds) == ["data:image/jpeg"] * 2 + ["data:image/png"] * 5
    assert "Hardness" in page.text and "no longer where the run found it" in page.text


def edited_page(folder, edit, **options):
    """The page of a run whose results on its data set `edit` has changed."""
    Image.new("RGB", (SIDE, SIDE), "tan").save(folder / "2.png")
    write_run(folder / "run", "ours", 0, hits=2, **options)
    results = json.loads(read(folder, "run/results.json"))
    edit(results["datasets"]["toy"])
    (folder / "run/results.json").write_text(json.dumps(results))
    assert main(["report", str(folder / "run"), "--output", str(folder / "report")]) == 0
    return Page(read(folder, "report/index.html"))


def test_the_page_leads_with_the_interval_and_plots_no_steps_that_were_not_taken(tmp_path):
    settings = {"SELF_TRAINING.ENABLED": True, "DATASETS.TRAIN": ["a"], "DATASETS.TARGET": ["toy"]}
    text = edited_page(tmp_path, lambda x: x.update(takes_steps=False), settings=settings).text
    lead = text.partition("Accuracy and time")[0]
    assert "Helped: +80.0 (+50.0 to +100.0)" in lead and "Recall 20% → 100%" in lead
    assert "saw 10 of the 10 test pictures, without their labels" in lead
    assert "self-trained" in text and "unadapted" not in text and "adaptation steps" not in text


def test_results_without_a_threshold_or_reference_boxes_still_show_their_pictures(tmp_path):
    def as_first_released(evaluation):
        del evaluation["threshold"]
        for scores in evaluation["steps"].values():
            del scores["precision"], scores["recall"], scores["AP50_interval"]
        for example in evaluation["examples"]:
            del example["reference"], example["before"]["hits"], example["after"]["hits"]

    page = edited_page(tmp_path, as_first_released)
    assert sum("image/jpeg" in source for source in page.sources) == 2
    assert all(x in page.text for x in ("Helped: +80.0", "cat 0.90", "boxes of any score"))


def test_test_pictures_that_were_trained_on_are_counted_on_the_page(cli, data, tmp_path):
    seen = f"{data['DATASETS.TRAIN'][0]}#2"
    settings = {"DATASETS.TRAIN": (seen,), "DATASETS.TEST": data["DATASETS.TRAIN"]}
    run = {"OUTPUT_DIR": tmp_path / "run"}
    _, out, _ = cli("train", "--config-file", "baseline", TINY, settings, run)
    cli("report", tmp_path / "run", "--output", tmp_path / "report")
    for text in (out, Page(read(tmp_path, "report/index.html")).text):
        assert "saw 2 of the 7 test pictures, with their labels" in text


def test_names_stay_text(odd_report):
    assert ODD in Page(read(odd_report, "index.html")).text
    line = next(csv.DictReader(read(odd_report, "tables.csv").splitlines()))
    assert line["run"] == line["dataset"] == f"'{ODD}"
    markdown = r"=&lt;img src=x onerror=alert(1)&gt;\|\*a\*\_\$\\frac{\$&amp;%#"
    assert markdown in read(odd_report, "tables.md")
    latex = read(odd_report, "tables.tex")
    assert r"\textbar{}{*}a{*}\_" in latex and r"\$\textbackslash{}frac\{\$\&\%\#" in latex


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no results.json"),
        ('{"format": 1, "na', "not a run's results"),
        ("[]", "not a run's results"),
        ('{"format": 1, "datasets": {}}', "it has no 'name'"),
        ('{"format": 2, "datasets": {}}', "its format is 2"),
        ('{"format": 1, "datasets": NaN}', "it holds NaN"),
        (json.dumps(HOLLOW), "it has no 'AP50'"),
    ],
)
def test_a_bad_folder_gets_one_message(tmp_path, capsys, content, message):
    if content:
        (tmp_path / "results.json").write_text(content)
    assert main(["report", str(tmp_path), "--output", str(tmp_path / "report")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and str(tmp_path) in line
    assert not (tmp_path / "report").exists()


@pytest.mark.slow
def test_a_browser_shows_every_picture_and_no_sideways_scrolling(odd_report, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not browser:
        pytest.skip("needs chromium or google-chrome on the PATH")
    # The page forbids scripts, so one outside it does the measuring.
    frame = tmp_path / "frame.html"
    frame.write_text(
        f"""<iframe width="400" src="{(odd_report / "index.html").as_uri()}"></iframe><script>
        onload = () => {{
          const page = frames[0].document, root = page.documentElement;
          document.title = JSON.stringify([[...page.images].map(image => image.naturalWidth > 0),
                                           root.scrollWidth <= root.clientWidth]);
        }}</script>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --allow-file-access-from-files" + " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", frame.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert json.loads(re.search("<title>(.*)</title>", shown)[1]) == [[True] * 7, True]


def test_a_report_replaces_an_earlier_report(odd_report, tmp_path):
    shutil.copytree(odd_report, tmp_path / "report")
    write_run(tmp_path / "run", "newer", 0, hits=1)
    assert main(["report", str(tmp_path / "run"), "--output", str(tmp_path / "report")]) == 0
    assert all("newer" in file.read_text("utf-8") for file in (tmp_path / "report").iterdir())


@pytest.mark.parametrize("name", ["index.html", "tables.csv", "tables.md", "tables.tex"])
def test_a_users_own_file_is_refused_and_nothing_is_written(name, odd_report, tmp_path, capsys):
    (tmp_path / name).write_text("% Needs \\usepackage{booktabs}.\nmine")
    assert main(["report", str(odd_report.parent), "--output", str(tmp_path)]) == 2
    assert name in capsys.readouterr().err
    assert [file.read_text()[-4:] for file in tmp_path.iterdir()] == ["mine"]


def test_another_programs_results_are_named_and_left_out(tmp_path, capsys):
    write_run(tmp_path / "run", "ours", 0, hits=1)
    (tmp_path / "results.json").write_text('{"loss": NaN, "format": "coco"}')
    assert main(["report", str(tmp_path), "--output", str(tmp_path / "report")]) == 0
    out, err = capsys.readouterr()
    assert "ours" in out and f"{tmp_path / 'results.json'} is not a run's results" in err


def test_different_experiments_are_apart_in_every_file_and_curve(tmp_path):
    for folder, (seed, rate, hardness) in enumerate([(0, 0.1, 1), (1, 0.1, 3), (2, 0.2, 7)]):
        run = tmp_path / str(folder)
        write_run(run, "sga", seed, hits=hardness, settings={"LR": rate, "pictures of toy": "a"})
        (run / "metrics.json").write_text(json.dumps({"iteration": 9, "sga/hardness": hardness}))
    shutil.copytree(tmp_path / "1", tmp_path / "copy")
    assert main(["report", str(tmp_path), "--output", str(tmp_path / "report")]) == 0
    for file in (tmp_path / "report").iterdir():
        assert "LR=0.1" in file.read_text("utf-8") and "LR=0.2" in file.read_text("utf-8")
    assert "changed most: sga [LR=0.2]" in read(tmp_path / "report", "index.html")
    assert training_curves(read_runs([tmp_path]), ["sga/hardness"]) == {
        "sga/hardness": {"sga [LR=0.1]": {9: 2}, "sga [LR=0.2]": {9: 7}}
    }
