import copy

import pytest
import torch
from detectron2.layers import ShapeSpec
from torch import nn

from oshot_sga.modeling.acceleration import prefer_onednn
from oshot_sga.modeling.discriminators import DeepDiscriminator
from tests.tiny import tiny_config, tiny_model


def strided_convolution(owner):
    if owner == "discriminator":
        return DeepDiscriminator(ShapeSpec(4, stride=4))[3]
    wide = {"MODEL.RESNETS.NORM": owner, "MODEL.RESNETS.WIDTH_PER_GROUP": 32}
    wide |= {"MODEL.RESNETS.STEM_OUT_CHANNELS": 32, "MODEL.RESNETS.RES2_OUT_CHANNELS": 32}
    return tiny_model(tiny_config("baseline", wide)).backbone.res4[0].conv2


@pytest.mark.parametrize("owner", ["discriminator", "FrozenBN", "BN", "GN"])
@pytest.mark.parametrize("size", [(1, 1), (3, 1), (1, 3)])
def test_a_map_one_cell_wide_has_the_right_gradient_in_bf16(owner, size):
    torch.manual_seed(0)
    conv = strided_convolution(owner)
    x = torch.randn(1, conv.weight.shape[1], *size)
    plain = torch.conv2d(x, conv.weight, None, 2, 1)
    plain = getattr(conv, "norm", torch.nn.Identity())(plain)
    direction = torch.randn_like(plain)
    (expected,) = torch.autograd.grad(plain, conv.weight, direction)
    for _ in range(3):
        torch.full_like(conv.weight, torch.nan)  # for the allocator to hand out again
        with torch.autocast("cpu", torch.bfloat16):
            (found,) = torch.autograd.grad(conv(x).float(), conv.weight, direction)
        assert (found - expected).norm() < 0.05 * expected.norm()


@torch.no_grad()
def test_layers_give_the_same_through_onednn():
    torch.manual_seed(0)
    stock = nn.Sequential(nn.Conv2d(3, 40, 1, stride=2), nn.Conv2d(40, 50, 1), nn.Linear(6, 5))
    x = torch.randn(2, 3, 9, 11)
    ours = prefer_onednn(copy.deepcopy(stock))
    assert type(ours[2]) is not nn.Linear
    torch.testing.assert_close(ours(x), stock(x))
