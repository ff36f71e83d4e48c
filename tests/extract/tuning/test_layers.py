"""Each fast layer against torch's or torchvision's own."""

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import roi_pool

from extract.detectors.roi_pool import roi_pool_cells
from extract.tuning import packed
from extract.tuning.int8 import Int8Conv
from extract.tuning.packed import Filter, PackedConv, PackedLinear
from extract.tuning.processor import can_pack, float_type
from extract.tuning.winograd import WinogradConv

TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 1e-2, torch.int8: 3e-2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=TOLERANCES, ids=str)
def dtype(request):
    if not can_pack(request.param):
        pytest.skip(f"needs oneDNN with {request.param}")
    return request.param


def assert_near(found, expected, dtype):
    assert found.shape == expected.shape and found.dtype == float_type(dtype)
    assert (found - expected).norm() <= TOLERANCES[dtype] * expected.norm()


def channels_last(tensor, dtype):
    return tensor.to(float_type(dtype)).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("stride", "gap", "groups"), [(1, 1, 1), (2, 1, 1), (1, 2, 4)])
@pytest.mark.parametrize("relu", [True, False])
def test_a_convolution_at_changing_shapes_and_onto_a_residual(dtype, stride, gap, groups, relu):
    weight, bias = torch.randn(24, 16 // groups, 3, 3), torch.randn(24)
    source = Filter(weight, bias, (gap, gap), (stride, stride), (gap, gap), groups, relu)
    layer = Int8Conv(source) if dtype == torch.int8 else PackedConv(source, dtype)
    end = F.relu if relu else torch.clone
    for x in (torch.rand(2, 16, 9, 7), torch.rand(1, 16, 1, 1) * 50, torch.zeros(1, 16, 3, 20)):
        expected = F.conv2d(x, weight, bias, stride, gap, gap, groups)
        assert_near(layer(channels_last(x, dtype)), end(expected), dtype)
        onto = torch.randn_like(expected) * 5
        found = layer(channels_last(x, dtype), channels_last(onto.clone(), dtype))
        assert_near(found, end(expected + onto), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], indirect=True)
@pytest.mark.parametrize(
    ("bias", "gelu"), [(None, None), (None, "tanh"), (torch.arange(10.0), "none")]
)
def test_a_linear_layer_on_any_shape_and_strides(dtype, bias, gelu):
    layer = PackedLinear(weight := torch.randn(10, 24), bias, dtype, gelu)
    for x in (torch.randn(24), torch.randn(2, 3, 24), torch.randn(24, 5).T, torch.randn(0, 24)):
        expected = F.linear(x, weight, bias)
        assert_near(layer(x), F.gelu(expected, approximate=gelu) if gelu else expected, dtype)


@pytest.mark.parametrize("dtype", [torch.float32], indirect=True)
@pytest.mark.parametrize("gap", [1, 2, 3])
def test_winograd_is_the_convolution(dtype, gap):
    weight, bias = torch.randn(8, 16, 3, 3), torch.randn(8)
    layer = WinogradConv(Filter(weight, bias, (gap, gap), (1, 1), (gap, gap), relu=gap > 1))
    for size in [(1, 1), (7, 7), (14, 14), (8, 21)]:
        expected = F.conv2d(x := torch.randn(2, 16, *size), weight, bias, 1, gap, gap)
        assert_near(layer(x), expected.relu() if gap > 1 else expected, dtype)


@pytest.mark.parametrize("size", [(38, 63), (2, 2)])
def test_roi_pool_equals_torchvisions_exactly(size):
    feature_map = torch.randn(1, 3, *size)
    anywhere = torch.rand(300, 4) * 1400 - 200  # inverted, and beyond the map too
    ordered = anywhere.view(-1, 2, 2).sort(dim=1).values.view(-1, 4)
    boxes = torch.cat([anywhere, ordered, (ordered / 8).round() * 8])  # on half a cell
    expected = roi_pool(feature_map, [boxes], 14, 1 / 16)
    assert torch.equal(roi_pool_cells(feature_map, boxes, 14, 1 / 16), expected)


@pytest.mark.parametrize("dtype", [torch.float32], indirect=True)
def test_weights_are_laid_out_for_each_input_and_not_at_every_call(dtype, monkeypatch):
    weight, packings, honest = torch.randn(4 * 512, 512, 1, 1), [], packed._pack
    monkeypatch.setattr(packed, "_pack", lambda *it: packings.append(it[4][3]) or honest(*it))
    monkeypatch.setattr(packed, "_layout", lambda *problem: str(problem[3]))  # as if all differ
    layer = PackedConv(Filter(weight, None, groups=4), dtype)
    for width in (64, 48, 64, 48, 4, 48, 64):
        x = channels_last(torch.randn(1, 4 * 512, 1, width), dtype)
        assert_near(layer(x), F.conv2d(x, weight, groups=4), dtype)
    assert packings == [64, 48, 4, 64] and len(layer.weights) == packed.MOST_LAYOUTS
