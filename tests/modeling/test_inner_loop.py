import pytest
import torch
from detectron2.utils.events import EventStorage

from oshot_sga.modeling import InnerLoop, MetaPhase, PseudoBoxes
from oshot_sga.modeling.scopes import trainable, with_weights
from tests.oracles import PlainOshot
from tests.tiny import (
    FPN,
    LITERAL,
    VIT,
    assert_same_weights,
    picture,
    snapshot,
    tiny_config,
    tiny_model,
)


def descend(cfg, model, image, steps=5):
    loop = InnerLoop.from_config(cfg)
    plan, loss = loop.plan(steps, 3), PseudoBoxes.from_config(cfg).rotation_loss(model, image)
    *_, weights = loop.descend(model, trainable(model, "backbone", "rotation_head"), loss, plan)
    return plan, weights


def flat_update(weights, start):
    return torch.cat([(weights[name] - start[name]).flatten() for name in sorted(weights)])


def weights_of(plain):
    named = {f"backbone.{n}": p for n, p in plain.detector.backbone.named_parameters()}
    named |= {f"rotation_head.{n}": p for n, p in plain.named_parameters() if "detector" not in n}
    return {name: p.detach() for name, p in named.items() if p.requires_grad}


@pytest.mark.parametrize("refresh", [True, False])
def test_the_inner_loop_matches_deepcopy_and_sgd(refresh):
    settings = {"TEST.ADAPT.REFRESH_BOXES": refresh, "TEST.ADAPT.WEIGHT_DECAY": 0.01}
    cfg = tiny_config("oshot", LITERAL, settings)
    model, image = tiny_model(cfg), picture()["image"]
    before = snapshot(model)
    plan, weights = descend(cfg, model, image)
    expected = flat_update(weights_of(PlainOshot(cfg, model).adapted(image, plan, refresh)), before)
    assert expected.norm() > 1e-2
    assert (flat_update(weights, before) - expected).norm() < 1e-3 * expected.norm()
    assert_same_weights(model.state_dict(), before)


def test_without_a_detection_there_is_no_update():
    cfg = tiny_config("oshot", {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 1.0})
    model = tiny_model(cfg)
    assert not flat_update(descend(cfg, model, picture()["image"])[1], snapshot(model)).any()


def test_a_longer_plan_begins_with_the_shorter_one_and_draws_every_turn():
    short, long = InnerLoop().plan(5, seed=1), InnerLoop().plan(80, seed=1)
    assert long[:5] == short
    assert len({(step.quarters, step.flip) for step in long}) == 8
    assert not any(step.flip for step in InnerLoop(flip=False).plan(80, seed=1))


@pytest.mark.parametrize("backbone", [{}, FPN, VIT], ids=["C4", "FPN", "ViT"])
def test_the_meta_gradient_matches_finite_differences(backbone):
    model = tiny_model(tiny_config("full_oshot", backbone)).double()
    if backbone is VIT:  # as in a backbone of a user's own, whose attention trains
        model.backbone.transformer.blocks[1].requires_grad_()
    image, boxes = picture()["image"], torch.tensor([[5.0, 7, 50, 44], [30, 20, 75, 60]]).double()
    loop = InnerLoop(lr=0.05, momentum=0.9, weight_decay=0.05)
    base, outer = trainable(model, "backbone", "rotation_head"), list(trainable(model, "backbone"))

    def inner_loss(step):
        losses = model.rotation_losses(image, boxes, step.quarters, step.generator())
        return None if step.index == 1 else losses.mean()

    def objective(weights, second_order=True):
        adapted = loop.adapt(
            model, weights, inner_loss, loop.plan(4, 0), outer=outer, second_order=second_order
        )
        features = with_weights(model, adapted, model.extract, [{"image": image}])
        return sum(x.square().mean() for x in features.values())

    direction = {name: torch.randn_like(base[name]) for name in outer}

    def slope(second_order):
        gradients = torch.autograd.grad(objective(base, second_order), [base[n] for n in outer])
        return sum((g * direction[n]).sum() for n, g in zip(outer, gradients, strict=True)).item()

    def moved(amount):
        return objective(base | {n: base[n] + amount * d for n, d in direction.items()}).item()

    expected = (moved(1e-8) - moved(-1e-8)) / 2e-8
    assert slope(second_order=True) == pytest.approx(expected, rel=1e-5)
    assert slope(second_order=False) != pytest.approx(expected, rel=1e-3)


def test_a_first_order_step_matches_algorithm_1_as_a_plain_loop():
    # Every anchor and proposal is used, so that the loss does not depend on their sampling.
    everything = {
        "MODEL.RPN.BATCH_SIZE_PER_IMAGE": 999,
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 999,
    }
    cfg = tiny_config("full_oshot", LITERAL, everything, {"META.SECOND_ORDER": False})
    model, view, phase = tiny_model(cfg).train(), picture(labelled=True), MetaPhase.from_config(cfg)
    with EventStorage():
        torch.manual_seed(5)
        plan = phase.inner_loop.plan(5, int(torch.randint(2**31, ())))
        expected = PlainOshot(cfg, model).first_order_gradients(view, plan)
        torch.manual_seed(5)
        sum(phase.adapted_losses(model, view).values()).backward()
    found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_the_shortcuts_move_the_weights_the_way_that_the_literal_algorithm_does():
    cfg, image = tiny_config("oshot", {"TEST.ADAPT.PROPOSALS": 8}), picture()["image"]
    model = tiny_model(cfg)
    plan, fast = descend(cfg, model, image)
    literal = weights_of(PlainOshot(tiny_config("oshot", LITERAL), model).adapted(image, plan))
    updates = [flat_update(weights, snapshot(model)) for weights in (fast, literal)]
    assert torch.cosine_similarity(*updates, dim=0) > 0.9
    assert 0.5 < updates[0].norm() / updates[1].norm() < 2
