"""Each fast path of the CPU, against the stock operators that it stands in for."""

import platform
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from caption.models.attention import KeyValues
from caption.speed import training
from caption.speed.inference import fast_copy
from caption.speed.memory import Recycler
from caption.speed.training import CpuAttention, CpuLinear, drop, speed_up_training
from multiview_core.speed import onednn
from multiview_core.speed.hardware import autocast
from tests.caption.models.captioners import KINDS, Case, caption_batch

CAPTIONS = caption_batch([[[2, 3, 4, 0]]] * 5)

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.inference_mode()
def scored_and_stepped(network, views, dtype=torch.float32):
    with autocast(torch.device("cpu"), dtype):
        encoded = network.encode(views)
        decoder = network.start(encoded, 1, 4)
        steps = torch.cat([decoder.advance(words[:, None]) for words in CAPTIONS.inputs.T], dim=1)
        logits = network.score(encoded, CAPTIONS).logits
    return torch.stack([logits.float().log_softmax(-1), steps.flatten(0, 1)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-4), (torch.float16, 0.05), (torch.bfloat16, 0.3), (torch.int8, 0.3)],
)
def test_a_fast_copy_is_close_and_leaves_the_network_alone(kind, dtype, tolerance):
    if dtype == torch.int8 and platform.machine() != "x86_64":
        pytest.skip("needs an x86 CPU")
    case = Case(kind)
    views, names = case.views([case.image() for _ in range(5)]), list(case.network.state_dict())
    expected = scored_and_stepped(case.network, views)
    fast = fast_copy(case.network, case.widths, dtype)
    assert fast is not case.network
    assert_close(scored_and_stepped(fast, views, dtype), expected, atol=tolerance, rtol=0)
    assert list(case.network.state_dict()) == names
    assert torch.equal(scored_and_stepped(case.network, views), expected)


@on_x86
def test_a_fast_transformer_runs_no_stock_product(monkeypatch):
    case = Case("umv")
    fast, views = (
        fast_copy(case.network, case.widths, torch.float32),
        case.views([case.image()] * 5),
    )
    expected = scored_and_stepped(case.network, views)
    products, honest = [], onednn.linear
    monkeypatch.setattr(onednn, "linear", lambda *it: products.append(it[3]) or honest(*it))
    monkeypatch.setattr(F, "linear", None)
    assert_close(scored_and_stepped(fast, views), expected, atol=1e-4, rtol=0)
    assert set(products) == {"none", "relu"}


@on_x86
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8, "training"])
def test_without_the_private_operators_the_plain_model_runs(dtype, monkeypatch, caplog):
    case = Case("single")
    network, views = case.network, case.views([case.image() for _ in range(5)])
    expected = scored_and_stepped(network, views)
    monkeypatch.setattr(training, "SMALLEST_FOR_ONEDNN", 0)
    for namespace in ("mkldnn", "onednn"):
        monkeypatch.setattr(torch.ops, namespace, object())
    if dtype == "training":
        speed_up_training(network)
    else:
        network = fast_copy(network, case.widths, dtype)
    assert_close(scored_and_stepped(network, views), expected)
    (line,) = caplog.messages
    assert "plain, slower" in line and "AttributeError" in line


@on_x86
@pytest.mark.parametrize("shape", [(7, 5), (3, 4, 5)])
@pytest.mark.parametrize("bias", [True, False])
def test_the_linear_layers_gradients_equal_torchs(shape, bias, monkeypatch):
    monkeypatch.setattr(training, "SMALLEST_FOR_ONEDNN", 0)
    layer, rows = nn.Linear(5, 6, bias), torch.randn(shape, requires_grad=True)
    speed_up_training(layer)
    assert type(layer) is CpuLinear
    found, expected = layer(rows), F.linear(rows, layer.weight, layer.bias)
    inputs, gradient = (rows, *layer.parameters()), torch.randn_like(found)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(it, inputs, gradient) for it in (found, expected)))


@on_x86
def test_training_meets_few_shapes_and_pads_little(monkeypatch):
    monkeypatch.setattr(training, "SMALLEST_FOR_ONEDNN", 0)
    layer, shapes, honest = nn.Linear(5, 6), set(), training._linear
    speed_up_training(layer)
    monkeypatch.setattr(training, "_linear", lambda *a: shapes.add(a[0].shape) or honest(*a))
    for count in range(513, 1025):
        layer(torch.ones(count, 5)).sum().backward()
        assert count <= training.bucket(count) < 1.125 * count
    assert len(shapes) == 2 * 8  # the rows, and the transposed gradient


@pytest.mark.parametrize("share", [0.1, 0.5, 0.999999])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(share):
    values = torch.ones(50_001, 4, requires_grad=True)
    found = drop(values, share)
    assert (found == 0).float().mean(dim=0).tolist() == pytest.approx([share] * 4, abs=0.01)
    assert share > 0.9 or found.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(torch.autograd.grad(found.sum(), values)[0], found)
    torch.manual_seed(0)
    assert torch.equal(drop(values, share), found)
    assert drop(torch.ones(3), share).shape == (3,)


def test_plain_attention_equals_the_fused_kernel():
    queries, (keys, values) = torch.randn(2, 3, 4, 8), torch.randn(2, 2, 3, 9, 8)
    mask = torch.rand(2, 1, 4, 9) < 0.7
    expected = F.scaled_dot_product_attention(queries, keys, values, mask)
    for gradients in (True, False):
        with torch.set_grad_enabled(gradients):
            assert_close(
                CpuAttention(8, 1, 0, ()).attend(queries, KeyValues(keys, values, mask), 0),
                expected,
            )


def test_dropping_images_leaves_their_encoding_alone():
    case = Case("single")
    encoded = {
        label: replace(x, keys=x.keys.contiguous(), values=x.values.contiguous())
        for label, x in case.encode([case.image() for _ in range(5)]).items()
    }
    before, words = case.network.score(encoded, CAPTIONS).logits, torch.full((5, 2), 2)
    whole, cut = (case.network.start(encoded, 2, 20) for _ in range(2))
    images = torch.arange(5)
    for kept in map(torch.tensor, ([0, 4, 2, 3], [3, 1, 2], [2, 0])):
        cut.keep(kept)
        images = images[kept]
        for _ in range(6):  # the cache grows meanwhile
            assert_close(cut.advance(words[images]), whole.advance(words)[images])
    assert torch.equal(case.network.score(encoded, CAPTIONS).logits, before)


def test_memory_is_used_again_only_once_no_view_of_it_is_left():
    allocate, like = Recycler(), torch.ones(1)
    first = allocate(like, (4, 100))
    address, view = first.data_ptr(), first[2:]
    del first
    second = allocate(like, (4, 100))
    assert second.data_ptr() != address
    del view
    assert allocate(like, (3, 100)).data_ptr() == address
    for size in range(500, 1000, 100):
        allocate(like, (size,))
    assert len(allocate._spare) == 1
