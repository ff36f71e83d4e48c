import copy

import pytest
import torch
from torch import nn

from extract.views.onednn import OneDnnLinear, use_onednn


@pytest.fixture(params=[True, False], ids=["bias", "no bias"])
def layers(request):
    torch.manual_seed(0)
    stock = nn.Linear(24, 10, bias=request.param)
    use_onednn(ours := copy.deepcopy(stock))
    if not isinstance(ours, OneDnnLinear):
        pytest.skip("needs oneDNN on x86-64")
    return ours, stock


@pytest.mark.parametrize("shape", [(1,), (5,), (2, 7), (2, 3, 4)])
@torch.inference_mode()
def test_it_equals_linear(layers, shape):
    ours, stock = layers
    for inputs in (torch.randn(*shape, 24), torch.randn(24, *shape).movedim(0, -1)):
        torch.testing.assert_close(ours(inputs), stock(inputs))


def test_autocast_and_gradients_still_work(layers):
    ours, stock = layers
    inputs = torch.randn(3, 24)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(ours(inputs), stock(inputs))
    for layer in layers:
        layer(inputs).square().sum().backward()
    torch.testing.assert_close(ours.weight.grad, stock.weight.grad)
