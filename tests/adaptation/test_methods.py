import pytest
import torch
from detectron2.layers import FrozenBatchNorm2d

from oshot_sga import AdaptiveDetector
from oshot_sga.adaptation.statistics import norms_with_statistics
from oshot_sga.adaptation.views import Views
from oshot_sga.detectors import Detectron2Detector
from tests.oracles import stock_twin
from tests.tiny import assert_same_instances, detections, picture, tiny_config, tiny_model


@torch.no_grad()
def test_statistics_match_a_plain_layer_by_layer_mix_from_their_distance_on():
    cfg = tiny_config("baseline", {"TEST.ADAPT.STATISTICS_MIX": 0.3})
    model, inputs = tiny_model(cfg), picture()
    stock, distances = stock_twin(cfg, model), []
    unadapted = stock([inputs])[0]["instances"]

    def mix(norm, args):
        variance, mean = torch.var_mean(args[0], dim=(0, 2, 3), correction=0)
        distances.append(((variance + 1e-5) / (norm.running_var + 1e-5)).log().abs().median())
        norm.running_mean = 0.7 * norm.running_mean + 0.3 * mean
        norm.running_var = 0.7 * norm.running_var + 0.3 * variance

    for module in stock.backbone.modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.register_forward_pre_hook(mix)
    mixed, distance = stock([inputs])[0]["instances"], float(sum(distances) / len(distances))
    assert not torch.equal(mixed.scores, unadapted.scores)
    cfg.TEST.ADAPT.METHOD = "statistics"
    for least, expected in ((0, mixed), (0.99 * distance, mixed), (1.01 * distance, unadapted)):
        cfg.TEST.ADAPT.STATISTICS_FROM = least
        found = AdaptiveDetector(cfg, model)([inputs])[0]["instances"]
        assert_same_instances(found, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_views_lower_no_score_and_remove_no_detection(seed):
    torch.manual_seed(seed)
    cfg, image, said = tiny_config("baseline"), torch.zeros(3, 100, 100), []

    def at_random(view):
        corner, size = 30 * torch.rand(8, 2), 20 + 10 * torch.rand(8, 2)
        rest = 0.1 + 0.9 * torch.rand(8, 1), torch.randint(2, (8, 1))
        rows = torch.cat([corner, corner + size, *rest], 1).tolist()
        said.append(detections(*rows, size=view.shape[1:]))
        return said[-1]

    found = Views(cfg, Detectron2Detector(cfg, tiny_model(cfg)), image).detect(image, at_random)
    for number in (0, 1):
        before, after = (x.scores[x.pred_classes == number] for x in (said[0], found))
        assert (after[: len(before)] >= before.sort(descending=True).values).all()


def test_views_keep_what_only_the_plain_one_sees_and_add_what_two_others_do():
    cfg, image = tiny_config("baseline", {"TEST.ADAPT.VIEW_SCALES": (1, 1)}), torch.zeros(3, 9, 100)
    seen, missed = (0, 0, 10, 9, 0.97, 0), (40, 0, 60, 9)
    said = iter([seen, (*missed, 0.8, 0), (*missed, 0.6, 0)])
    views = Views(cfg, Detectron2Detector(cfg, tiny_model(cfg)), image)
    found = views.detect(image, lambda _: detections(next(said), size=(9, 100)))
    assert found.scores.tolist() == pytest.approx([0.97, 0.7])


def test_views_filter_as_the_model_does_whatever_the_config_says():
    cfg = tiny_config("baseline", {"TEST.ADAPT.METHOD": "views"})
    model = tiny_model(tiny_config("baseline", {"TEST.DETECTIONS_PER_IMAGE": 3}))
    assert len(AdaptiveDetector(cfg, model)([picture()])[0]["instances"]) == 3


def test_statistics_take_the_norms_that_hold_some():
    cfg = tiny_config("baseline")
    detector = Detectron2Detector(cfg, tiny_model(cfg))
    live = set(norms_with_statistics(detector))
    detector.backbone.stem.conv1.norm.running_mean.zero_()
    assert live - set(norms_with_statistics(detector)) == {"backbone.stem.conv1.norm"}


def test_every_view_maps_back_onto_the_object():
    cfg = tiny_config("baseline", {"TEST.ADAPT.VIEW_SCALES": (1.0, 0.5, 2.0)})
    image = torch.zeros(3, 40, 60, dtype=torch.uint8)
    image[:, 10:20, 4:24] = 255

    def bright_box(view):
        rows, columns = (view[0] > 127).nonzero().T
        box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        return detections((*box, 0.8, 0), size=view.shape[1:])

    found = Views(cfg, Detectron2Detector(cfg, tiny_model(cfg)), image).detect(image, bright_box)
    assert found.pred_boxes.tensor.tolist() == [pytest.approx([4, 10, 24, 20])]
    assert found.scores.tolist() == pytest.approx([0.8])
