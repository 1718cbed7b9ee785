import pytest

from oshot_sga import load_detector
from oshot_sga.data import load_dataset
from oshot_sga.teaching.cache import DetectionCache
from oshot_sga.teaching.panel import Panel
from oshot_sga.teaching.prompts import fit_queries, with_queries
from tests.trees import random_scenes, write_voc


@pytest.mark.parametrize("family", ["owlvit", "owlv2"])
def test_a_fitted_prompt_gives_a_labelled_box_its_class(family, hub_model, tmp_path):
    opts = ["TEST.ADAPT.PRECISION", "fp32", "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0]
    teacher = load_detector(hub_model(family), classes=["car", "person"], opts=opts)
    (record,) = load_dataset(write_voc(tmp_path, random_scenes(1))).records
    before = teacher(record["file_name"])[0]
    box, other = before.pred_boxes.tensor[0], 1 - int(before.pred_classes)
    labels = [{"bbox": box.tolist(), "category_id": other}]
    fitted = with_queries(teacher, fit_queries(teacher, [record | {"annotations": labels}]))
    after = fitted(record["file_name"])
    same_box = after[(after.pred_boxes.tensor == box).all(1)]
    assert same_box.pred_classes.tolist() == [other] and fitted.digest != teacher.digest


def test_every_source_both_fits_and_measures_and_no_picture_does_both(save_detector, tmp_path):
    sources = [[{"id": (name, n)} for n in range(size)] for name, size in (("a", 1000), ("b", 20))]
    panel = Panel(load_detector(save_detector()), DetectionCache(tmp_path), sources)
    fitted, measured = ({x["id"] for x in part} for part in (panel._fitted_on, panel._measured_on))
    assert {name for name, _ in fitted} == {name for name, _ in measured} == {"a", "b"}
    assert not fitted & measured
