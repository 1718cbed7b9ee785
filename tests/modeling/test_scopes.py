import pytest
import torch

from oshot_sga.modeling.scopes import pyramid_down_to
from tests.tiny import FPN, tiny_config, tiny_model


@torch.no_grad()
@pytest.mark.parametrize(("level", "left"), [("p2", "23456"), ("p4", "456"), ("p6", "56")])
def test_a_shortened_pyramid_keeps_its_coarser_levels(level, left):
    backbone, x = tiny_model(tiny_config("baseline", FPN)).backbone, torch.randn(1, 3, 64, 96)
    with pyramid_down_to(backbone, level):
        found = backbone(x)
    whole = backbone(x)
    assert len(whole) == 5
    torch.testing.assert_close(found, {f"p{n}": whole[f"p{n}"] for n in left}, atol=0, rtol=0)
