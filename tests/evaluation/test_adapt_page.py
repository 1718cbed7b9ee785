import json

import pytest
from PIL import Image

from oshot_sga.evaluation.before_after import before_and_after
from oshot_sga.evaluation.report import write_report
from oshot_sga.evaluation.report.adapt_page import is_adapt_page, write_adapt_page
from oshot_sga.evaluation.scoring import Scorer
from oshot_sga.utils.errors import UserError
from tests.evaluation.cases import SIDE, A, B, dataset_of, found, thing
from tests.evaluation.pages import ODD, Page, write_run

TRUTH = [[thing("cat", A), thing("dog", B)]] * 10


def taught(name, labels=0):
    teachers = [{"name": f"teacher of {name}", "weight": 1}]
    return {"name": name, "labels": labels, "labelled_by": teachers, "why": "It knows the name."}


def results_of(folder, truth=TRUTH, **changes):
    """Cats are found in two pictures before and in all after. Dogs never are."""
    Image.new("RGB", (SIDE, SIDE), "tan").save(folder / "2.png")
    scorer = Scorer(dataset_of(truth, folder=folder), ["Cat", "hound"], [("dog", "hound")])
    sides = [[found("Cat", A)]] * 2 + [[]] * 8, [[found("Cat", A)]] * 10
    comparison = before_and_after(scorer, *(scorer.match(scorer.detections(x)) for x in sides), 0.3)
    return {
        "adapt_format": 1,
        "verdict": comparison["gain"]["verdict"],
        "kept": True,
        "basis": "agreement",
        "check": None,
        **dict.fromkeys(["summary", "advice", "weights", "model"], ODD),
        **dict.fromkeys(["seed", "steps", "seconds"], 7),
        "pictures": {"trained": 40, "held_out": 10, "source": 0},
        "classes": [taught("Cat", 30), taught("hound", 5), taught(ODD, 1), taught("kite")],
        "comparison": comparison,
    } | changes


def page_of(folder, **changes):
    write_adapt_page(results_of(folder, **changes), folder / "index.html")
    return Page((folder / "index.html").read_text("utf-8"))


def test_the_page_leads_with_the_verdict_and_never_calls_agreement_accuracy(tmp_path):
    page = page_of(tmp_path)
    low, high = results_of(tmp_path)["comparison"]["gain"]["interval"]
    order = ["Adapting helped", "from 10.0 to 50.0", f"+{low:.1f} to +{high:.1f}", "score 0.3 or"]
    order += ["Before 10% After 50%", "teacher of Cat", "0 of 2 found", "1 of 2 found"]
    places = [page.text.index(each) for each in order]
    assert places == sorted(places) and "accura" not in page.text.lower()
    assert [source[:15] for source in page.sources] == ["data:image/jpeg"] * 2
    assert ODD in page.text


def test_real_labels_are_named_and_a_rejection_is_said(tmp_path):
    text = page_of(tmp_path, basis="labels", check="my/voc@val", verdict="harmed", kept=False).text
    assert "did harm" in text and "the old weights" in text and "my/voc@val" in text
    assert "agree" not in text.lower()


def test_classes_join_by_case_and_synonym_and_none_is_lost(tmp_path):
    text = page_of(tmp_path).text
    assert "cat 30 boxes" in text and "dog As “hound”: 5 boxes" in text
    assert f"{ODD} 1 box " in text and "1 more class has" in text and "teacher of kite" not in text
    assert "dog Agreement 0.0" in page_of(tmp_path, classes=[]).text


def test_boxes_of_a_class_without_objects_are_owned_up_to(tmp_path):
    text = page_of(tmp_path, truth=[[thing("dog", B)]] * 10).text
    assert text.count("lowers their precision: cat.") == 2


def test_a_figure_that_was_overruled_claims_nothing(tmp_path):
    assert "Helped: +80.0" in page_of(tmp_path).text
    text = page_of(tmp_path, verdict="cannot tell").text
    assert "did not decide" in text and "Change: +80.0" in text and "Helped" not in text


def test_a_box_is_drawn_where_it_lies(tmp_path):
    page_of(tmp_path)  # B is 40 pixels square, at x 100 and y 10 of 200
    assert "inset: 5.0% 30.0% 75.0% 50.0%" in (tmp_path / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"comparison": None}, "too few pictures"), ({"truth": [[]] * 10}, "no labelled object")],
)
def test_without_a_comparison_no_figure_is_given(tmp_path, changes, reason):
    text = page_of(tmp_path, verdict="cannot tell", **changes).text
    assert reason in text and "interval" not in text and "teacher of Cat" in text


def test_adapt_and_report_leave_each_others_files_alone(tmp_path):
    page_of(tmp_path, verdict="<title>oshot-sga report</title>")
    (tmp_path / "results.json").write_text(json.dumps(results_of(tmp_path)))
    write_run(tmp_path / "run", "ours", 0, hits=1)
    with pytest.raises(UserError, match=r"holds index\.html"):
        write_report([tmp_path], tmp_path)
    assert "ours" in write_report([tmp_path], tmp_path / "report")
    paths = ["index.html", "report/index.html", "report", "absent"]
    assert [is_adapt_page(tmp_path / path) for path in paths] == [True, False, False, False]
