import pytest
import torch
from detectron2.layers import FrozenBatchNorm2d

from oshot_sga.adaptation.statistics import Statistics
from oshot_sga.adaptation.views import Views
from oshot_sga.detectors import Detectron2Detector
from tests.oracles import stock_twin
from tests.tiny import detections, picture, tiny_config, tiny_model


@torch.no_grad()
def test_statistics_match_a_plain_layer_by_layer_mix():
    cfg = tiny_config("baseline", {"TEST.ADAPT.STATISTICS_MIX": 0.3})
    model, inputs = tiny_model(cfg), picture()
    stock = stock_twin(cfg, model)

    def mix(norm, args):
        variance, mean = torch.var_mean(args[0], dim=(0, 2, 3), correction=0)
        norm.running_mean = 0.7 * norm.running_mean + 0.3 * mean
        norm.running_var = 0.7 * norm.running_var + 0.3 * variance

    for module in stock.backbone.modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.register_forward_pre_hook(mix)
    stock([inputs])
    expected = {n: b for n, b in stock.backbone.named_buffers("backbone") if "running" in n}
    torch.testing.assert_close(
        Statistics(cfg, Detectron2Detector(cfg, model), inputs["image"]).prepare(), expected
    )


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
