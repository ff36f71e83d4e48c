"""Each fast path of the CPU, against the stock operators that it stands in for."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from caption.decoding.memory import Recycler
from caption.models import linear, onednn, transformer
from caption.models.attention import Sources, attend
from caption.models.dropout import dropout
from caption.models.freezing import freeze
from caption.models.linear import Int8Linear, Linear
from caption.precision import autocast
from multiview_core.errors import InputError
from tests.caption.models.captioners import KINDS, TRANSFORMERS, Case, caption_batch

CAPTIONS = caption_batch([[[2, 3, 4, 0]]] * 5)

needs_int8 = pytest.mark.skipif(not onednn.offers(torch.int8), reason="needs oneDNN's int8")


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
def test_a_frozen_copy_is_close_and_leaves_the_network_alone(kind, dtype, tolerance):
    case = Case(kind)
    views, names = case.views([case.image() for _ in range(5)]), list(case.network.state_dict())
    expected = scored_and_stepped(case.network, views)
    frozen = freeze(case.network, dtype)
    assert not any(isinstance(module, linear.Linear) for module in frozen.modules())
    assert_close(scored_and_stepped(frozen, views, dtype), expected, atol=tolerance, rtol=0)
    assert list(case.network.state_dict()) == names
    assert torch.equal(scored_and_stepped(case.network, views), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_without_the_private_operators_the_stock_ones_run(dtype, monkeypatch, caplog, request):
    case = Case("single")
    views = case.views([case.image() for _ in range(5)])
    expected = scored_and_stepped(case.network, views)
    monkeypatch.setattr(linear, "SMALLEST_FOR_ONEDNN", 0)
    for namespace in ("mkldnn", "onednn"):
        monkeypatch.setattr(torch.ops, namespace, object())
    onednn.offers.cache_clear()
    request.addfinalizer(onednn.offers.cache_clear)
    assert torch.equal(scored_and_stepped(case.network, views), expected)
    assert_close(scored_and_stepped(freeze(case.network, dtype), views, dtype), expected)
    assert ("runs in fp32" in caplog.text) == (dtype == torch.int8)


def test_int8_is_refused_off_the_cpu():
    with pytest.raises(InputError, match="int8 is for a CPU"):
        freeze(Case("single").network.to("meta"), torch.int8)


@needs_int8
@pytest.mark.parametrize("after_relu", [False, True])
def test_an_int8_row_is_close_and_ignores_the_other_rows(after_relu):
    layer = Linear(300, 70, after_relu=after_relu).requires_grad_(False)
    rows = torch.randn(6, 300) * torch.tensor([0, 1e-3, 1, 1, 30, 1e4])[:, None]
    rows = rows.relu() if after_relu else rows
    fast, expected = Int8Linear(layer), layer(rows)
    found = fast(rows.clone())
    assert ((found - expected).norm(dim=1) < 0.02 * expected.norm(dim=1)).all()
    assert torch.equal(found, torch.cat([fast(row[None].clone()) for row in rows]))


@needs_int8
def test_int8_does_not_overflow_without_vnni():
    program = """if True:
        import torch
        from caption.models.linear import Int8Linear, Linear
        layer = Linear.of(torch.ones(32, 64), torch.zeros(32))
        print(Int8Linear(layer)(torch.ones(8, 64)).mean().item())"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert float(printed) == pytest.approx(64, rel=1e-4)


@pytest.mark.parametrize("shape", [(7, 5), (3, 4, 5)])
def test_the_linear_layers_gradients_equal_torchs(shape, monkeypatch):
    monkeypatch.setattr(linear, "SMALLEST_FOR_ONEDNN", 0)
    layer, rows = Linear(5, 6, relu=True), torch.randn(shape, requires_grad=True)
    found, expected = layer(rows), F.linear(rows, layer.weight, layer.bias).relu()
    inputs, gradient = (rows, layer.weight, layer.bias), torch.randn_like(found)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(it, inputs, gradient) for it in (found, expected)))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.999999])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(share):
    values = torch.ones(50_001, 4, requires_grad=True)
    found = dropout(values, share)
    assert (found == 0).float().mean(dim=0).tolist() == pytest.approx([share] * 4, abs=0.01)
    assert share > 0.9 or found.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(torch.autograd.grad(found.sum(), values)[0], found)
    torch.manual_seed(0)
    assert torch.equal(dropout(values, share), found)
    assert dropout(torch.ones(3), share).shape == (3,)


def test_plain_attention_equals_the_fused_kernel():
    queries, (keys, values) = torch.randn(2, 3, 4, 8), torch.randn(2, 2, 3, 9, 8)
    mask = torch.rand(2, 1, 4, 9) < 0.7
    expected = F.scaled_dot_product_attention(queries, keys, values, mask)
    for gradients in (True, False):
        with torch.set_grad_enabled(gradients):
            assert_close(attend(queries, Sources(keys, values, mask), 0), expected)


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_encoding_in_groups_changes_nothing(kind, monkeypatch):
    case = Case(kind)
    views = case.views([case.image() for _ in range(5)])
    expected, frozen = scored_and_stepped(case.network, views), freeze(case.network, torch.float32)
    monkeypatch.setattr(transformer, "CACHED_VALUES", 2 * views[0].packing.slots * 16)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    groups = []
    frozen.encoder[0].register_forward_hook(lambda _, given, __: groups.append(given[1].images))
    for _ in range(2):  # the second time, in used memory
        assert_close(scored_and_stepped(frozen, views), expected)
    assert groups == [2, 2, 1] * 2


def test_dropping_images_leaves_their_encoding_alone():
    case = Case("single")
    encoded = [sources.dense() for sources in case.encode([case.image() for _ in range(5)])]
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
