from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from detectron2.evaluation import inference_on_dataset

from oshot_sga import ADAPTATION_REGISTRY, Adaptation, AdaptiveDetector, UserError
from oshot_sga.config import with_our_keys
from oshot_sga.config.stock import stock_config
from oshot_sga.modeling import InnerLoop
from tests.oracles import PlainOshot, stock_twin
from tests.tiny import (
    FPN,
    LITERAL,
    MASKS,
    VIT,
    assert_same_instances,
    assert_same_weights,
    picture,
    snapshot,
    tiny_config,
    tiny_model,
)

SHALLOW = {"MODEL.RESNETS.DEPTH": 18, "MODEL.RESNETS.RES2_OUT_CHANNELS": 64}
METHODS = sorted(name for name, _ in ADAPTATION_REGISTRY)


def adaptive(method, *settings, name="oshot"):
    cfg = tiny_config(name, {"TEST.ADAPT.METHOD": method, "TEST.ADAPT.STEPS": [0, 2]}, *settings)
    return AdaptiveDetector(cfg, tiny_model(cfg))


@pytest.mark.parametrize("backbone", [{}, FPN], ids=["C4", "FPN"])
@pytest.mark.parametrize("method", [*METHODS, "+".join(METHODS)])
def test_a_result_is_the_same_alone_and_after_other_pictures(method, backbone):
    detector, pictures = adaptive(method, backbone), [picture(0), picture(1, (80, 64)), picture(2)]
    weights, random_state = snapshot(detector), torch.get_rng_state()
    alone = detector([pictures[2]])[0]
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.manual_seed(99)
    assert_same_instances(detector(pictures)[2]["instances"], alone["instances"])
    assert not torch.equal(alone["trajectory"][0].scores, alone["instances"].scores)
    assert_same_weights(detector.state_dict(), weights)
    assert all(p.grad is None for p in detector.parameters())
    assert not any(module.training for module in detector.modules())


def test_rotation_matches_algorithm_2_as_a_plain_loop(monkeypatch):
    detector, image = adaptive("rotation", LITERAL, {"TEST.ADAPT.STEPS": 5}), picture()["image"]
    plan = detector.inner_loop.plan(5, seed=7)
    monkeypatch.setattr(InnerLoop, "plan", lambda *_: plan)
    expected = PlainOshot(detector.cfg, detector.model).adapted(image, plan).detect(image)
    assert_same_instances(detector([{"image": image}])[0]["instances"], expected, atol=1e-4)


def test_steps_on_a_smaller_picture_serve_the_whole_one(monkeypatch):
    detector = adaptive("rotation", LITERAL, {"TEST.ADAPT.STEP_SCALE": 0.5})
    image, plan = picture(size=(128, 160))["image"].float(), detector.inner_loop.plan(2, seed=7)
    monkeypatch.setattr(InnerLoop, "plan", lambda *_: plan)
    small = F.interpolate(image[None], (64, 80), mode="bilinear", antialias=True)[0]
    expected = PlainOshot(detector.cfg, detector.model).adapted(small, plan).detect(image)
    assert_same_instances(detector([{"image": image}])[0]["instances"], expected, atol=1e-4)


@pytest.mark.parametrize("method", ["rotation", "statistics+rotation+views"])
def test_a_trajectory_holds_what_each_step_count_gives_alone(method):
    together = adaptive(method, {"TEST.ADAPT.STEPS": [3, 0, 1]})([picture()])[0]
    assert list(together["trajectory"]) == [0, 1, 3]
    for count, found in together["trajectory"].items():
        alone = adaptive(method, {"TEST.ADAPT.STEPS": count})([picture()])[0]
        assert_same_instances(found, alone["instances"])


@pytest.mark.parametrize("backbone", [{}, FPN], ids=["C4", "FPN"])
def test_a_stock_model_adapts_as_ours_does_and_stays_stock(backbone):
    method = "statistics+views"
    ours = adaptive(method, backbone, name="baseline")
    stock, inputs = stock_twin(ours.cfg, ours.model), [picture() | {"height": 128, "width": 160}]
    layers = [type(module) for module in stock.modules()]
    output = AdaptiveDetector(ours.cfg, stock)(inputs)[0]
    with torch.no_grad():
        assert_same_instances(output["trajectory"][0], stock(inputs)[0]["instances"], atol=1e-5)
    assert_same_instances(output["instances"], ours(inputs)[0]["instances"], atol=1e-4)
    assert [type(module) for module in stock.modules()] == layers


@pytest.mark.parametrize("backbone", [{}, FPN], ids=["C4", "FPN"])
def test_masks_come_through_every_method(backbone):
    found = adaptive("+".join(METHODS), backbone, MASKS)([picture()])[0]["instances"]
    assert found.pred_masks.shape == (len(found), 64, 80)
    assert found.pred_masks.any()


@pytest.mark.parametrize("method", METHODS)
def test_a_picture_without_detections_is_no_error(method):
    detector = adaptive(method, MASKS, {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 1.0})
    assert len(detector([picture()])[0]["instances"]) == 0


def test_it_works_inside_inference_mode_threads_and_inference_on_dataset():
    detector = adaptive("statistics+rotation")
    with torch.inference_mode():
        detector.model([picture()])
        found = detector([picture()])[0]["instances"]
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda seed: detector([picture(seed)]), [1, 0, 2]))
    assert_same_instances(outputs[1][0]["instances"], found)
    detector.train()
    assert inference_on_dataset(detector, [[picture()]], None) == {}
    assert detector.model.training


@pytest.mark.parametrize("steps", [1, 5])
def test_a_diverging_step_falls_back_to_the_unadapted_result(steps):
    detector = adaptive("rotation", {"TEST.ADAPT.LR": 1e30, "TEST.ADAPT.STEPS": steps})
    output = detector([picture()])[0]
    assert output["fell_back"]
    assert_same_instances(output["instances"], adaptive("none")([picture()])[0]["instances"])


def test_what_cannot_apply_is_refused_with_what_can():
    with pytest.raises(UserError, match=r"no trained rotation head.*What works.*statistics"):
        adaptive("rotation", name="baseline")
    with pytest.raises(UserError, match=r"no batch norm.*What works.*rotation"):
        adaptive("statistics", VIT)
    with pytest.raises(UserError, match="frozen"):
        adaptive("rotation", {"MODEL.BACKBONE.FREEZE_AT": 5})
    with pytest.raises(UserError, match="unknown"):
        adaptive("rotation+magic")

    folded = adaptive("statistics")
    for name, buffer in folded.model.named_buffers():
        if name.endswith("running_mean"):
            buffer.zero_()
    with pytest.raises(UserError, match="folded away"):
        AdaptiveDetector(folded.cfg, folded.model)


@pytest.mark.parametrize(
    ("settings", "method", "reason"),
    [
        ({}, "views", "as deep as this"),
        (VIT, "views", "no batch norm"),
        (SHALLOW, "statistics+views", "shallow"),
    ],
)
def test_auto_says_what_it_chose_and_why(settings, method, reason):
    detector = adaptive("auto", settings)
    assert detector.method == method
    assert method in detector.describe() and reason in detector.describe()


def test_diverging_heads_fall_back_too():
    class Ruin(Adaptation):
        trains = ("roi_heads",)

        def loss(self, step):
            return self.model.roi_heads.res5[0].conv2.weight.sum() * -1e38

    detector = adaptive("rotation", {"TEST.ADAPT.LR": 1, "TEST.ADAPT.STEPS": 1})
    detector.model.roi_heads.res5[0].conv2.weight.data.zero_()
    detector.methods = [Ruin]
    output = detector([picture()])[0]
    assert output["fell_back"]
    assert len(output["instances"]) > 0


def test_a_subclass_adapts_through_its_own_input_and_inference():
    ours = adaptive("statistics+views", name="baseline")
    stock = stock_twin(ours.cfg, ours.model)

    class Custom(type(stock)):
        def preprocess_image(self, inputs):
            return super().preprocess_image([x | {"image": 255 - x["image"]} for x in inputs])

        def inference(self, inputs):
            found = [x["instances"] for x in super().inference(inputs)]
            for each in found:
                each.tag = each.pred_classes + 10
            return [{"instances": each[each.pred_classes != 0]} for each in found]

    stock.__class__ = Custom
    cfg = with_our_keys(stock_config(ours.cfg))
    cfg.TEST.ADAPT.METHOD, cfg.TEST.ADAPT.PRECISION = "statistics", "fp32"
    negative = {"image": 255 - picture()["image"]}
    expected = AdaptiveDetector(cfg, ours.model)([picture()])[0]["instances"]
    found = AdaptiveDetector(cfg, stock)([negative])[0]["instances"]
    assert_same_instances(found, expected[expected.pred_classes != 0], atol=1e-4)
    found = AdaptiveDetector(stock_config(ours.cfg), stock)([negative])[0]["instances"]
    assert len(found) and found.pred_classes.all()
    assert torch.equal(found.tag, found.pred_classes + 10)


@pytest.mark.parametrize("backbone", [{}, FPN], ids=["C4", "FPN"])
def test_no_step_reads_a_value_back_from_the_device(backbone):
    def reads(steps):
        detector = adaptive("rotation", backbone, {"TEST.ADAPT.STEPS": steps, "TEST.ADAPT.LR": 0.0})
        with torch.profiler.profile() as profile:
            detector([picture()])
        return sum(x.name in ("aten::is_nonzero", "aten::nonzero") for x in profile.events())

    assert reads(3) == reads(1) > 0
