import csv
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from PIL import Image

from oshot_sga.evaluation import write_results
from oshot_sga_cli import main
from tests.evaluation.cases import SIDE, A, dataset_of, evaluate_run, perfect, thing

ODD = r"=<img src=x onerror=alert(1)>|*a*_$\frac{$&%#"
RUN = {"method": "rotation", "device": "cpu"}
HOLLOW = {"format": 1, "name": "a", "checkpoints": {}, **RUN}
HOLLOW["datasets"] = {"toy": {"steps": {"0": {}}, "proposal_recall": {}}}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.sources, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.sources += [value for key, value in attributes if key == "src"]

    def handle_data(self, data):
        self.text += data


def write_run(folder, name, seed, hits, label="cat", dataset="toy", **options):
    """Ten pictures of one object: the first `hits` are found at 0 steps, and all at 5."""
    truth = [[thing(label, A)]] * 10
    by_steps = {0: perfect(truth[:hits]) + [[]] * (10 - hits), 5: perfect(truth)}
    evaluation = evaluate_run(dataset_of(truth, [label], dataset, folder.parent), by_steps)
    write_results(folder, name=name, seed=seed, datasets={dataset: evaluation}, **RUN, **options)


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
    assert r"full\_oshot & rotation & 0 steps & 40.0 $\pm$ 20.0" in read(tmp_path, "tables.tex")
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


def test_names_stay_text(odd_report):
    assert ODD in Page(read(odd_report, "index.html")).text
    line = next(csv.DictReader(read(odd_report, "tables.csv").splitlines()))
    assert line["run"] == line["dataset"] == f"'{ODD}"
    markdown = r"=&lt;img src=x onerror=alert(1)&gt;\|\*a\*\_\$\\frac{\$&amp;%#"
    assert markdown in read(odd_report, "tables.md")
    assert r"\textbar{}{*}a{*}\_\$\textbackslash{}frac\{\$\&\%\#" in read(odd_report, "tables.tex")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no results.json"),
        ('{"format": 1, "na', "not a run's results"),
        ("[]", "not a run's results"),
        ('{"format": 1}', "it has no 'name'"),
        ('{"format": 2}', "its format is 2"),
        ('{"format": 1, "name": NaN}', "it holds NaN"),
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


def test_a_file_that_does_not_say_whether_it_took_steps_joins_its_seeds(tmp_path, capsys):
    for seed, said in enumerate(({}, {"takes_steps": False})):
        write_run(tmp_path / f"runs/{seed}", "plain", seed, hits=1)
        file = tmp_path / f"runs/{seed}/results.json"
        results = json.loads(file.read_text()) | {"method": "views"}
        del results["datasets"]["toy"]["takes_steps"]
        results["datasets"]["toy"] |= said
        file.write_text(json.dumps(results))
    assert main(["report", str(tmp_path / "runs"), "--output", str(tmp_path)]) == 0
    assert "| views | adapted | 2 |" in re.sub(" +", " ", capsys.readouterr().out)
