"""The path that a GPU takes, against the CPU's: with mock graphs, and on a GPU if there is one."""

from itertools import count

import pytest
import torch

from caption.decoding import early_stopping
from caption.decoding.beam import beam_search
from caption.decoding.ensemble import EnsembleDecoder
from caption.decoding.rules import DecodingConfig
from caption.decoding.sampling import sample
from caption.models import graphs
from caption.models.batches import to_device
from caption.speed.inference import fast_copy
from multiview_core.speed.hardware import autocast
from tests.caption.models import mock_cuda
from tests.caption.models.captioners import (
    BOUNDARY,
    KINDS,
    TRANSFORMERS,
    WORDS,
    Case,
)

CPU, GPU = torch.device("cpu"), torch.device("cuda")
CONFIG = DecodingConfig(beam=3, max_length=7, no_repeat_ngram=2, length_penalty=0.5)
DRAWS = torch.rand(6, 3, 8, generator=torch.Generator().manual_seed(0))

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def write(networks, views, device=CPU):
    """Searched and then sampled captions."""

    def start():
        encoded = [network.encode(to_device(views, device)) for network in networks]
        members = [n.start(own, 3, 8) for n, own in zip(networks, encoded, strict=True)]
        return members[0] if len(members) == 1 else EnsembleDecoder(members)

    with torch.no_grad():
        found = beam_search(start(), WORDS, 6, CONFIG, device, 2)
        found += sample(start(), WORDS, to_device(DRAWS, device), CONFIG, greedy=True)
    return [caption for image in found for caption in image]


def assert_same(found, expected):
    assert [(caption.tokens, caption.finished) for caption in found] == [
        (caption.tokens, caption.finished) for caption in expected
    ]
    scores = [caption.log_probability for caption in expected]
    assert [caption.log_probability for caption in found] == pytest.approx(scores, abs=1e-3)


def setting(kind, members=1):
    cases = [Case(kind, seed=seed) for seed in range(members)]
    for case in cases:
        case.network.output.bias[BOUNDARY] += 2
    return [case.network for case in cases], cases[0].views([cases[0].image() for _ in range(6)])


@pytest.mark.parametrize(
    ("kind", "members"), [*((kind, 1) for kind in TRANSFORMERS), ("single", 2)]
)
def test_replayed_steps_write_the_same_captions(kind, members, monkeypatch):
    networks, views = setting(kind, members)
    expected = write(networks, views)
    assert len({len(caption.tokens) for caption in expected}) > 2
    mock_cuda.install(monkeypatch)
    assert_same(
        write([fast_copy(network, KINDS[kind][1], torch.float32) for network in networks], views),
        expected,
    )
    assert mock_cuda.Graph.replays > 4


def test_the_loops_never_wait_for_a_device_that_lags(monkeypatch):
    networks, views = setting("single")
    with mock_cuda.Operators() as waiting:
        expected = write(networks, views)
    mock_cuda.install(monkeypatch)
    monkeypatch.setattr(early_stopping, "send_to_host", lambda value: (value, lambda: False))
    with mock_cuda.Operators() as free:
        found = write(networks, views)
    assert waiting.among(mock_cuda.WAITS) and not free.among(mock_cuda.WAITS)
    assert_same(found, expected)


def test_a_late_answer_still_ends_the_search(monkeypatch):
    (network,), views = setting("single")
    network.output.bias[BOUNDARY] = 50
    mock_cuda.install(monkeypatch)

    def late(value):
        asked = count()
        return value, lambda: next(asked) > 0

    monkeypatch.setattr(early_stopping, "send_to_host", late)
    decoder = network.start(network.encode(views), 3, 41)
    found = beam_search(decoder, WORDS, 6, DecodingConfig(max_length=40), CPU)
    assert {len(best.tokens) for (best,) in found} == {1}
    assert 2 < decoder.position < 6


def test_graphs_are_for_a_gpu_and_can_be_switched_off(monkeypatch):
    monkeypatch.delenv(graphs.SWITCH, raising=False)
    assert graphs.uses_graphs(GPU) and not graphs.uses_graphs(CPU)
    monkeypatch.setenv(graphs.SWITCH, "0")
    assert not graphs.uses_graphs(GPU)


@needs_gpu
@pytest.mark.parametrize("switch", "01")
@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_writes_the_same_captions_batch_after_batch(kind, switch, monkeypatch):
    monkeypatch.setenv(graphs.SWITCH, switch)
    networks, views = setting(kind, members=2)
    expected = write(networks, views)
    fast = [fast_copy(network.to(GPU), KINDS[kind][1], torch.float32) for network in networks]
    for _ in range(3):
        assert_same(write(fast, views, GPU), expected)


@needs_gpu
def test_a_gpu_takes_steps_in_half_precision_without_waiting():
    (network,), views = setting("single")
    words = torch.full((6, 3), 2)
    reference = network.start(network.encode(views), 3, 4)
    expected = [reference.advance(words) for _ in range(4)]
    fast, words = fast_copy(network.to(GPU), KINDS["single"][1], torch.float16), words.to(GPU)
    with torch.inference_mode(), autocast(GPU, torch.float16):
        decoder = fast.start(fast.encode(to_device(views, GPU)), 3, 4)
        found = [decoder.advance(words)]
        torch.cuda.set_sync_debug_mode("error")
        try:
            found += [decoder.advance(words) for _ in range(3)]
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(torch.stack(found).cpu(), torch.stack(expected), atol=0.1, rtol=0)
