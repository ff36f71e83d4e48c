"""Each fast layer against torch's or torchvision's own."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from extract.detectors.roi_pool import roi_pool
from multiview_core.speed import convolution, onednn
from multiview_core.speed.convolution import Conv, Int8Conv, PackedConv
from multiview_core.speed.linear import Int8Linear, PackedLinear
from multiview_core.speed.onednn import float_type
from multiview_core.speed.winograd import WinogradConv

TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 1e-2, torch.int8: 3e-2}
ACTIVATIONS = {"none": torch.clone, "relu": F.relu, "gelu": F.gelu, "gelu_tanh": nn.GELU("tanh")}

needs_int8 = pytest.mark.skipif(not onednn.supports(torch.int8), reason="needs oneDNN's int8")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=TOLERANCES, ids=str)
def dtype(request):
    if not (onednn.has_int8() if request.param == torch.int8 else onednn.supports(request.param)):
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
    source = Conv(weight, bias, ((stride, stride), (gap, gap), (gap, gap), groups), relu)
    layer = Int8Conv(source) if dtype == torch.int8 else PackedConv(source, dtype)
    end = F.relu if relu else torch.clone
    for x in (torch.rand(2, 16, 9, 7), torch.rand(1, 16, 1, 1) * 50, torch.zeros(1, 16, 3, 20)):
        expected = F.conv2d(x, weight, bias, stride, gap, gap, groups)
        assert_near(layer(channels_last(x, dtype)), end(expected), dtype)
        onto = torch.randn_like(expected) * 5
        found = layer(channels_last(x, dtype), channels_last(onto.clone(), dtype))
        assert_near(found, end(expected + onto), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], indirect=True)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_linear_layer_on_any_shape_and_strides(dtype, bias, activation):
    plain = nn.Linear(24, 10, bias).requires_grad_(False)
    layer = PackedLinear(plain, dtype, activation, 64)
    for x in (torch.randn(24), torch.randn(2, 3, 24), torch.randn(24, 5).T, torch.randn(0, 24)):
        assert_near(layer(x), ACTIVATIONS[activation](plain(x)), dtype)


@needs_int8
@pytest.mark.parametrize("after_relu", [False, True])
def test_an_int8_row_is_close_and_ignores_the_other_rows(after_relu):
    layer = nn.Linear(300, 70).requires_grad_(False)
    rows = torch.randn(6, 300) * torch.tensor([0, 1e-3, 1, 1, 30, 1e4])[:, None]
    rows = rows.relu() if after_relu else rows
    fast, expected = Int8Linear(layer, torch.float32, 128, after_relu), layer(rows)
    found = fast(rows.clone())
    assert ((found - expected).norm(dim=1) < 0.02 * expected.norm(dim=1)).all()
    assert torch.equal(found, torch.cat([fast(row[None].clone()) for row in rows]))


@needs_int8
def test_int8_does_not_overflow_without_vnni():
    program = """if True:
        import torch
        from multiview_core.speed.convolution import Conv, Int8Conv
        from multiview_core.speed.linear import Int8Linear
        layer = torch.nn.Linear(64, 32, bias=False).requires_grad_(False)
        layer.weight.fill_(1)
        print(Int8Linear(layer, torch.float32, 8)(torch.ones(8, 64)).mean().item())
        conv = torch.nn.Conv2d(64, 32, 1, bias=False).requires_grad_(False)
        conv.weight.fill_(1)
        print(Int8Conv(Conv.of(conv))(torch.ones(1, 64, 4, 4)).float().mean().item())"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert list(map(float, printed.split())) == pytest.approx([64, 64], rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32], indirect=True)
@pytest.mark.parametrize("gap", [1, 2, 3])
def test_winograd_is_the_convolution(dtype, gap):
    weight, bias = torch.randn(8, 16, 3, 3), torch.randn(8)
    layer = WinogradConv(Conv(weight, bias, ((1, 1), (gap, gap), (gap, gap), 1), relu=gap > 1))
    for size in [(1, 1), (7, 7), (14, 14), (8, 21)]:
        expected = F.conv2d(x := torch.randn(2, 16, *size), weight, bias, 1, gap, gap)
        assert_near(layer(x), expected.relu() if gap > 1 else expected, dtype)


@pytest.mark.parametrize("size", [(38, 63), (2, 2)])
def test_roi_pool_equals_torchvisions_exactly(size):
    feature_map = torch.randn(1, 3, *size)
    anywhere = torch.rand(300, 4) * 1400 - 200  # inverted, and beyond the map too
    ordered = anywhere.view(-1, 2, 2).sort(dim=1).values.view(-1, 4)
    boxes = torch.cat([anywhere, ordered, (ordered / 8).round() * 8])  # on half a cell
    expected = torchvision.ops.roi_pool(feature_map, [boxes], 14, 1 / 16)
    assert torch.equal(roi_pool(feature_map, boxes, 14, 1 / 16), expected)


@pytest.mark.parametrize("dtype", [torch.float32], indirect=True)
def test_weights_are_laid_out_for_each_input_and_not_at_every_call(dtype, monkeypatch):
    weight, packings, honest = torch.randn(4 * 512, 512, 1, 1), [], onednn.pack_convolution
    monkeypatch.setattr(
        onednn, "pack_convolution", lambda *it: packings.append(it[2][3]) or honest(*it)
    )
    monkeypatch.setattr(convolution, "_layout", lambda *problem: str(problem[3]))  # all differ
    layer = PackedConv(Conv(weight, None, ((1, 1), (0, 0), (1, 1), 4)), dtype)
    for width in (64, 48, 64, 48, 4, 48, 64):
        x = channels_last(torch.randn(1, 4 * 512, 1, width), dtype)
        assert_near(layer(x), F.conv2d(x, weight, groups=4), dtype)
    assert packings == [64, 48, 4, 64] and len(layer.weights) == convolution.MOST_LAYOUTS
