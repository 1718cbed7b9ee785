import pytest
import torch
from detectron2.layers import ROIAlign
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes

from oshot_sga.modeling.pooling import BoxGrid, PyramidPooler


def random_boxes(count, width, height):
    corners = torch.rand(count, 2, 2) * torch.tensor([width, height])
    edge_cases = torch.tensor([[0, 0, width, height], [3, 3, 3.5, 4], [0, 0, 16, 16]])
    return torch.cat([torch.cat([corners.amin(1), corners.amax(1)], dim=1), edge_cases])


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize(("bins", "ratio"), [(14, 0), (7, 0), (2, 0), (7, 2)])
@pytest.mark.parametrize("cells", [(28, 43), (3, 2)])
def test_pooling_matches_torchvision(bins, ratio, aligned, cells):
    torch.manual_seed(0)
    features, boxes = torch.randn(1, 3, *cells), random_boxes(40, 16 * cells[1], 16 * cells[0])
    align = ROIAlign(bins, 1 / 16, ratio, aligned)
    expected = align(features, torch.nn.functional.pad(boxes, (1, 0)))
    grid = BoxGrid.of(boxes, features, align)
    torch.testing.assert_close(grid.pool(features), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(grid.pool(features, 2), expected[..., ::2, ::2], atol=1e-4, rtol=0)


def test_boxes_keep_their_precision_on_a_bf16_map():
    torch.manual_seed(0)
    features, boxes = torch.randn(1, 8, 38, 80), random_boxes(40, 1280, 608)
    align = ROIAlign(7, 1 / 16, 0)
    expected = align(features, torch.nn.functional.pad(boxes, (1, 0)))
    pooled = BoxGrid.of(boxes, features.bfloat16(), align).pool(features.bfloat16())
    assert (pooled - expected).norm() / expected.norm() < 0.01


@torch.no_grad()
@pytest.mark.parametrize("kind", ["ROIAlign", "ROIAlignV2"])
@pytest.mark.parametrize(("bins", "ratio", "count"), [(7, 0, 300), (14, 2, 40), (2, 0, 0)])
@pytest.mark.parametrize("size", [(416, 640), (32, 32)])
def test_a_pyramid_pools_as_detectron2_does(bins, ratio, count, kind, size):
    torch.manual_seed(0)
    strides, boxes = (4, 8, 16, 32), Boxes(random_boxes(count, size[1], size[0]))
    features = [torch.randn(1, 3, size[0] // x, size[1] // x) for x in strides]
    stock, ours = (
        x(bins, [1 / x for x in strides], ratio, kind) for x in (ROIPooler, PyramidPooler)
    )
    for some in (boxes, boxes[:0]):
        expected = stock(features, [some])
        torch.testing.assert_close(ours(features, [some]), expected, atol=1e-4, rtol=0)
