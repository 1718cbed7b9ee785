"""Inside somebody's service, the library leaves everything but its own results alone."""

import copy
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from oshot_sga import Adaptation, AdaptiveDetector, AdaptivePredictor, UserError, load_detector
from tests.oracles import stock_twin
from tests.tiny import assert_same_instances, picture, tiny_config, tiny_model
from tests.trees import random_scenes, write_picture

EVERYTHING = {"TEST.ADAPT.METHOD": "statistics+rotation+views", "MODEL.ROTATION.TURNS": "box"}


def random_states():
    return random.getstate(), np.random.get_state()[1:3], torch.get_rng_state()


def during_adaptation(detector, action):
    """Have `action` run in another thread at each backbone pass. Gives the list of its results."""
    results = []

    def wait_for_it(*_):
        with ThreadPoolExecutor(1) as pool:
            results.append(pool.submit(action).result(timeout=60))

    detector.model.backbone.register_forward_pre_hook(wait_for_it)
    return results


def test_the_hosts_generators_and_warning_filters_are_never_touched(save_detector, tmp_path):
    predictor = AdaptivePredictor.from_checkpoint(
        save_detector("oshot", EVERYTHING), ["TEST.ADAPT.METHOD", EVERYTHING["TEST.ADAPT.METHOD"]]
    )
    file = write_picture(tmp_path / "a.png", random_scenes(1)["000001"])
    before, filters = random_states(), list(warnings.filters)
    seen = during_adaptation(predictor.model, lambda: (random_states(), list(warnings.filters)))
    predictor(file)
    assert len(seen) > 5
    for states, active in [*seen, (random_states(), warnings.filters)]:
        np.testing.assert_equal(states[:2], before[:2])
        assert torch.equal(states[2], before[2]) and active == filters


def test_the_hosts_draws_do_not_change_the_result():
    cfg = tiny_config("oshot", EVERYTHING)
    detector = AdaptiveDetector(cfg, tiny_model(cfg))
    expected = detector([picture()])[0]["instances"]
    draws = during_adaptation(detector, lambda: (random.random(), torch.rand(()).item()))
    for _ in range(2):
        assert_same_instances(detector([picture()])[0]["instances"], expected)
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize("stock", [False, True])
def test_the_callers_model_and_other_detectors_work_meanwhile(stock):
    cfg = tiny_config("oshot", {"TEST.ADAPT.METHOD": "statistics" + "+rotation" * (not stock)})
    model = stock_twin(cfg, tiny_model(cfg)) if stock else tiny_model(cfg)
    layers = [(type(x), len(x._forward_hooks), len(x._forward_pre_hooks)) for x in model.modules()]
    busy, other = AdaptiveDetector(cfg, model), AdaptiveDetector(cfg, model)

    @torch.no_grad()
    def both():
        return [each([picture(1)])[0]["instances"] for each in (model, other)]

    expected, results = both(), during_adaptation(busy, both)
    busy([picture()])
    assert len(results) > 1
    for found in results:
        assert_same_instances(found[0], expected[0])
        assert_same_instances(found[1], expected[1])
    now = [(type(x), len(x._forward_hooks), len(x._forward_pre_hooks)) for x in model.modules()]
    assert now == layers


def test_one_detector_serves_several_threads(save_detector):
    detector = load_detector(save_detector())
    pictures = [picture(seed)["image"].permute(1, 2, 0).numpy() for seed in range(6)]
    start = threading.Barrier(3)

    def detect(pixels):
        start.wait(60)
        return detector(pixels)

    with ThreadPoolExecutor(3) as pool:
        for found, pixels in zip(pool.map(detect, pictures), pictures, strict=True):
            assert_same_instances(found, detector(pixels))


def test_it_follows_weights_that_are_loaded_later_and_can_be_copied():
    cfg = tiny_config("baseline", {"TEST.ADAPT.METHOD": "statistics"})
    model, trained = tiny_model(cfg), tiny_model(cfg, seed=1)
    detector = AdaptiveDetector(cfg, model)
    model.load_state_dict(trained.state_dict())
    expected = AdaptiveDetector(cfg, trained)([picture()])[0]["instances"]
    for each in (detector, copy.deepcopy(detector)):
        assert_same_instances(each([picture()])[0]["instances"], expected)


def test_a_methods_generator_depends_on_the_picture_and_the_seed_alone():
    def draw(seed, number):
        cfg = tiny_config("baseline", {"SEED": seed})
        return torch.rand((), generator=Adaptation(cfg, None, picture(number)["image"]).generator)

    assert draw(0, 0) == draw(0, 0)
    assert len({draw(0, 0).item(), draw(1, 0).item(), draw(0, 1).item()}) == 3


@pytest.mark.parametrize(
    "pixels",
    [np.zeros((0, 0, 3), np.uint8), np.ones((8, 8, 3)) / 2, np.zeros((8, 8), np.uint8), [[1]]],
)
def test_what_is_no_picture_is_refused(pixels, save_detector):
    predictor = AdaptivePredictor(detector := load_detector(save_detector()))
    for call in (predictor, predictor.detect_rgb, detector, detector.detect_rgb):
        with pytest.raises(UserError, match="Expected"):
            call(pixels)
