import numpy as np
import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.utils.events import EventStorage

from oshot_sga import StageAligner
from oshot_sga.modeling.alignment import SOURCE, TARGET, Discriminator, focal_domain_loss, hardness
from tests.tiny import FPN, picture, tiny_config, tiny_model

STAGES = {
    "res2": ShapeSpec(4, stride=4),
    "res3": ShapeSpec(6, stride=8),
    "res4": ShapeSpec(8, stride=16),
}


def numpy_hardness(source, target, bandwidth):
    """Eq. 3 with its three sums, for one sample of each domain."""
    source, target = (
        x.detach().double().numpy()[0].reshape(x.shape[1], -1).T for x in (source, target)
    )
    both = np.concatenate([source, target])
    mean, variance = both.mean(0), both.var(0)
    a, b = (np.maximum((x - mean) / np.sqrt(variance + 1e-5), 0).mean(0) for x in (source, target))

    def kernel(x, y):
        return np.exp(-np.mean((x - y) ** 2) / (2 * bandwidth**2))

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


@pytest.mark.parametrize("seed", range(3))
def test_hardness_is_equation_3(seed):
    torch.manual_seed(seed)
    source, target = torch.randn(1, 5, 7, 9), 2 * torch.rand(1, 5, 4, 3)
    assert hardness(source, target, 0.3).item() == pytest.approx(
        numpy_hardness(source, target, 0.3), rel=1e-4
    )


def test_hardness_ignores_a_common_scale_and_has_a_gradient_at_zero():
    source, target = torch.rand(1, 5, 7, 9, requires_grad=True), torch.rand(1, 5, 7, 9) + 0.2
    torch.testing.assert_close(
        hardness(30 * source, 30 * target, 0.3), hardness(source, target, 0.3), atol=1e-3, rtol=0
    )
    same = hardness(source, source.detach(), 0.3)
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
def test_the_losses_are_equations_5_and_6(focal):
    aligner = StageAligner(stages=STAGES, focal=focal)
    maps = [(random_maps(i), random_maps(i + 9, shift)) for i, shift in enumerate([0.1, 0.3, 0.8])]
    with EventStorage():
        losses = aligner([aligner.compare(*pair) for pair in maps])
    hard = {n: np.array([numpy_hardness(s[n], t[n], 0.25) for s, t in maps]) for n in STAGES}
    for name, values in hard.items():
        scaled = 4 + 2 * (values - values.min()) / np.ptp(values)
        exponent = {"scaled": scaled, "raw": values, "fixed": 5}[focal]
        judge = aligner.discriminators[name]
        expected = sum(
            0.5
            * numpy_focal(judge(torch.cat([pair[side][name] for pair in maps])), domain, exponent)
            for side, domain in enumerate([1, 0])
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
def test_the_backbone_climbs_the_loss_that_the_discriminator_descends(stage):
    aligner = StageAligner(stages=STAGES, focal="fixed", focal_exponent=0, hardness_weight=0)
    source, target, judge = random_maps(0), random_maps(1, 0.5), aligner.discriminators[stage]
    inputs = [source[stage], target[stage], judge[0].weight]
    logits = torch.cat([judge(source[stage]), judge(target[stage])])
    plain = torch.autograd.grad(
        torch.nn.functional.cross_entropy(logits, torch.tensor([1, 0])), inputs
    )
    with EventStorage():
        losses = aligner([aligner.compare(source, target)])
    found = torch.autograd.grad(sum(losses.values()), inputs)
    for gradient, expected, sign in zip(found, plain, [-1, -1, 1], strict=True):
        assert (gradient - sign * expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("side", [1, 3, 16])
def test_a_discriminator_still_sees_a_small_map(side):
    judge = Discriminator(STAGES["res2"])
    assert not torch.allclose(*judge(torch.randn(2, 4, side, side)))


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
