from functools import partial

import numpy as np
import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.utils.events import EventStorage

from oshot_sga import StageAligner
from oshot_sga.modeling.alignment import SOURCE, TARGET, focal_domain_loss
from oshot_sga.modeling.discriminators import DISCRIMINATORS
from oshot_sga.modeling.hardness import joint_hardness, separate_hardness
from tests.tiny import FPN, picture, tiny_config, tiny_model

STAGES = {
    "res2": ShapeSpec(4, stride=4),
    "res3": ShapeSpec(6, stride=8),
    "res4": ShapeSpec(8, stride=16),
}


def numpy_hardness(source, target, bandwidth=None):
    """Eq. 3 with its three sums, for one sample of each domain. No bandwidth: the authors'."""
    maps = [x.detach().double().numpy()[0].reshape(x.shape[1], -1).T for x in (source, target)]
    scopes = [np.concatenate(maps)] * 2 if bandwidth else maps
    a, b = (
        np.maximum((x - scope.mean(0)) / np.sqrt(scope.var(0) + 1e-5), 0).mean(0)
        for x, scope in zip(maps, scopes, strict=True)
    )
    variance = bandwidth**2 * len(a) if bandwidth else 81

    def kernel(x, y):
        return np.exp(-np.sum((x - y) ** 2) / (2 * variance))

    return kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)


def numpy_focal(logits, domain, exponent):
    odds = np.exp(logits.detach().double().numpy())
    p = odds[:, domain] / odds.sum(1)
    return np.mean(-((1 - p) ** np.asarray(exponent)) * np.log(p))


def random_maps(seed, shift=0.0, side=20):
    torch.manual_seed(seed)
    return {
        n: (torch.randn(1, s.channels, side, side) + shift).requires_grad_()
        for n, s in STAGES.items()
    }


@pytest.mark.parametrize("size", [(4, 3), (1, 2), (1, 1)])
def test_hardness_is_equation_3(size):
    torch.manual_seed(0)
    source, target = torch.randn(1, 5, 7, 9), 2 * torch.rand(1, 5, *size)
    found = joint_hardness(source, target, 0.3), separate_hardness(source, target)
    expected = numpy_hardness(source, target, 0.3), numpy_hardness(source, target)
    assert [x.item() for x in found] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("hardness", [separate_hardness, partial(joint_hardness, bandwidth=0.3)])
def test_hardness_ignores_a_common_scale_and_has_a_gradient_at_zero(hardness):
    torch.manual_seed(0)
    source, target = torch.rand(1, 5, 7, 9, requires_grad=True), torch.rand(1, 5, 7, 9) ** 2
    torch.testing.assert_close(
        hardness(30 * source, 30 * target), hardness(source, target), atol=0, rtol=0.01
    )
    same = hardness(source, source.detach())
    assert same == 0
    assert torch.autograd.grad(same, source)[0].isfinite().all()


@pytest.mark.parametrize("domain", [SOURCE, TARGET])
def test_the_focal_loss_is_equation_4(domain):
    torch.manual_seed(0)
    logits, exponent = 3 * torch.randn(4, 2), torch.tensor([0.0, 0.3, 4, 6])
    assert focal_domain_loss(logits, domain, exponent).item() == pytest.approx(
        numpy_focal(logits, domain, exponent), rel=1e-5
    )


def test_the_focal_loss_has_a_finite_gradient_when_the_discriminator_is_certain():
    logits = torch.tensor([[-80.0, 80.0]], requires_grad=True)
    exponent = torch.tensor([0.1], requires_grad=True)
    focal_domain_loss(logits, SOURCE, exponent).backward()
    assert logits.grad.isfinite().all()
    assert exponent.grad is None


@pytest.mark.parametrize("focal", ["scaled", "raw", "fixed"])
@pytest.mark.parametrize(
    ("discriminator", "hardness"), [("shallow", "joint"), ("deep", "separate")]
)
def test_the_losses_are_equations_5_and_6(focal, discriminator, hardness):
    aligner = StageAligner(
        stages=STAGES, focal=focal, discriminator=discriminator, hardness=hardness
    )
    bandwidth = 0.25 if hardness == "joint" else None
    maps = [(random_maps(i), random_maps(i + 9, shift)) for i, shift in enumerate([0.1, 0.3, 0.8])]
    with EventStorage():
        losses = aligner([aligner.compare(*pair) for pair in maps])
    hard = {n: np.array([numpy_hardness(s[n], t[n], bandwidth) for s, t in maps]) for n in STAGES}
    for name, values in hard.items():
        scaled = 4 + 2 * (values - values.min()) / np.ptp(values)
        exponent = {"scaled": scaled, "raw": values, "fixed": [5] * 3}[focal]
        judge = aligner.discriminators[name]
        expected = np.mean(
            [
                numpy_focal(judge(pair[side][name]), domain, own)
                for pair, own in zip(maps, exponent, strict=True)
                for side, domain in enumerate([1, 0])
            ]
        )
        assert losses[f"loss_domain_{name}"].item() == pytest.approx(expected, rel=1e-3)
    assert losses["loss_hardness"].item() == pytest.approx(
        0.25 * np.mean(list(hard.values())), rel=1e-4
    )


def test_the_exponent_follows_the_running_range():
    aligner = StageAligner(stages={"res4": STAGES["res4"]})
    exponents = [aligner._exponents(torch.tensor([[h]])).item() for h in (0.4, 0.8, 0.5, 0.0, 0.6)]
    assert exponents == pytest.approx([5, 6, 4.5, 4, 5.5])


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("kind", DISCRIMINATORS)
def test_the_backbone_climbs_the_loss_that_the_discriminator_descends(stage, kind):
    plain_loss = {"focal": "fixed", "focal_exponent": 0, "hardness_weight": 0}
    gradients = {"discriminator_rate": 7, "reversal": 2, "overshoot": True}
    aligner = StageAligner(stages=STAGES, discriminator=kind, **gradients, **plain_loss)
    source, target, judge = random_maps(0), random_maps(1, 0.5), aligner.discriminators[stage]
    inputs = [source[stage], target[stage], next(judge.parameters())]
    logits = torch.cat([judge(source[stage]), judge(target[stage])])
    domains = torch.tensor([1, 0]).repeat_interleave(len(logits) // 2)
    plain = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, domains), inputs)
    with EventStorage():
        losses = aligner([aligner.compare(source, target)])
    found = torch.autograd.grad(sum(losses.values()), inputs)
    for gradient, expected, factor in zip(found, plain, [-2, -2, 7], strict=True):
        assert (gradient / factor - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("believed", [SOURCE, TARGET])
def test_a_misjudged_map_is_pushed_no_further(believed):
    aligner = StageAligner(stages={"res4": STAGES["res4"]}, focal="fixed", hardness_weight=0)
    bias = aligner.discriminators["res4"].classifier.bias
    bias.data[believed] = 3
    maps = {SOURCE: random_maps(0), TARGET: random_maps(1)}
    inputs = [maps[believed]["res4"], maps[1 - believed]["res4"], bias]
    found = {}
    for overshoot in (True, False):
        aligner.overshoot = overshoot
        with EventStorage():
            losses = aligner([aligner.compare(maps[SOURCE], maps[TARGET])])
        found[overshoot] = torch.autograd.grad(sum(losses.values()), inputs)
    right, wrong, own = found[True]
    assert right.any()
    assert wrong.any()
    torch.testing.assert_close(found[False], (right, 0 * wrong, own), atol=0, rtol=1e-6)


@pytest.mark.parametrize("side", [1, 3, 16])
@pytest.mark.parametrize("kind", DISCRIMINATORS)
def test_a_discriminator_still_sees_a_small_map(side, kind):
    judge = DISCRIMINATORS[kind](STAGES["res2"])
    assert not torch.allclose(*(judge(torch.randn(1, 4, side, side)) for _ in range(2)))


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (16, 22), (38, 50)])
def test_the_default_discriminator_learns_the_domains_at_any_size(size):
    """On fixed features whose channels' means differ, at the papers' rate, judged on new maps."""
    torch.manual_seed(0)
    aligner = StageAligner(stages={"res4": ShapeSpec(32, stride=16)})
    shift, optimizer = 0.7 * torch.randn(32, 1, 1), torch.optim.SGD(aligner.parameters(), 1e-3, 0.9)

    def maps(offset):
        content = 0.5 * torch.randn(1, 32, 1, 1) + 0.5 * torch.randn(1, 32, *size)
        return {"res4": (content + offset).relu()}

    with EventStorage() as storage:
        for _ in range(150):
            optimizer.zero_grad()
            sum(aligner([aligner.compare(maps(0), maps(shift))]).values()).backward()
            optimizer.step()
    assert storage.history("sga/discriminator_accuracy").avg(50) > 0.8


def test_padding_does_not_change_hardness():
    model = tiny_model(tiny_config("sga", FPN))
    pair = picture(0, (70, 70), labelled=True) | {"target": picture(1, (40, 100))}
    clean = model.encode_pair(pair).stages
    assert [x.shape[2:] for x in clean.target.values()] == [(10, 25), (5, 13), (3, 7)]

    # Neither what the padding holds, nor a larger picture in the batch, has any say.
    def spoil(_, args, output):
        rows, columns = (5, 5) if output.shape[2:] == (6, 6) else (3, 7)
        output[..., rows:, :], output[..., columns:] = 99, 99

    model.backbone.bottom_up.res4.register_forward_hook(spoil)
    assert torch.equal(model.encode_pair(pair).stages.hardness, clean.hardness)
    seen = []
    model.aligner.register_forward_pre_hook(lambda _, args: seen.extend(args[0]))
    with EventStorage():
        model.train()(
            [pair, picture(2, (192, 192), labelled=True) | {"target": picture(3, (192, 192))}]
        )
    assert torch.equal(seen[0].hardness, clean.hardness)


def test_inference_runs_nothing_of_the_aligner_and_no_hook_stays_behind():
    model = tiny_model(tiny_config("sga"))
    model.encode_pair(picture(0) | {"target": picture(1)})
    assert not any(module._forward_hooks for module in model.modules())
    calls = []
    for module in model.aligner.modules():
        module.register_forward_hook(lambda *_: calls.append(1))
    assert len(model([picture()])[0]["instances"]) > 0
    assert not calls
