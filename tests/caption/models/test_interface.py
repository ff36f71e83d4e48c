"""What every captioner must do."""

import pytest
import torch
from torch.testing import assert_close

from caption.models.interface import WINDOW
from tests.caption.models.captioners import (
    BOUNDARY,
    KINDS,
    TRANSFORMERS,
    UNALIGNED,
    Case,
    caption_batch,
)


@pytest.fixture(params=KINDS)
def case(request):
    return Case(request.param)


def test_cached_decoding_equals_teacher_forcing_through_reorders_and_drops(case):
    images, width, steps = [case.image() for _ in range(4)], 3, 6
    decoder = case.network.start(case.encode(images), width, steps)
    prefixes = [[[]] for _ in images]
    latest = torch.full((len(images), 1), BOUNDARY)
    for step in range(steps):
        cached = decoder.advance(latest)
        whole = case.teacher_forced(images, [[[*p, BOUNDARY] for p in row] for row in prefixes])
        assert_close(cached.flatten(0, 1), torch.stack([scores[-1] for scores in whole]))

        parents = torch.randint(latest.shape[1], (len(images), width))
        latest = torch.randint(1, len(case.tokenizer), parents.shape)
        decoder.reorder(parents)
        prefixes = [
            [[*row[parent], word] for parent, word in zip(above, words, strict=True)]
            for row, above, words in zip(prefixes, parents.tolist(), latest.tolist(), strict=True)
        ]
        if step == 2:
            decoder.keep(torch.tensor([1, 3]))
            images, prefixes, latest = images[1::2], prefixes[1::2], latest[1::2]


def test_padding_and_batch_mates_change_nothing(case):
    images = [case.image() for _ in range(5)]
    captions = [[[2, 3, 0]], [[4, 0], [5, 6, 7, 8, 2, 0], [3]], [[8] * 9], [[2, 0]] * 2, [[1, 0]]]
    assert case.views(images)[0].packing.mask is not None
    alone = [
        case.teacher_forced([image], [[caption]])[0]
        for image, own in zip(images, captions, strict=True)
        for caption in own
    ]
    assert_close(case.teacher_forced(images, captions), alone)


def test_region_order_changes_nothing(case):
    images = [case.image() for _ in range(4)]
    shuffled = []
    for image in images:
        orders = [case.generator.permutation(len(features)) for features, _ in image]
        orders = orders if case.kind in UNALIGNED else orders[:1] * len(orders)
        shuffled.append([(x[o], boxes[o]) for (x, boxes), o in zip(image, orders, strict=True)])
    captions = [[[2, 3, 4, 0]]] * 4
    assert_close(case.teacher_forced(shuffled, captions), case.teacher_forced(images, captions))


def test_a_later_word_changes_no_earlier_prediction(case):
    first, second = case.teacher_forced([case.image()], [[[2, 3, 4, 5], [2, 3, 8, 5]]])
    assert_close(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3], atol=1e-4)


def test_every_view_matters(case):
    image = case.image()
    (before,) = case.teacher_forced([image], [[[2, 0]]])
    for number, (features, boxes) in enumerate(image):
        changed = [*image[:number], (-features, boxes), *image[number + 1 :]]
        assert not torch.allclose(case.teacher_forced([changed], [[[2, 0]]])[0], before, atol=1e-4)


@pytest.mark.parametrize("training", [True, False], ids=["cross-entropy", "self-critical"])
def test_every_parameter_gets_a_finite_gradient(case, training):
    network = case.network.train(training).requires_grad_(True)
    captions = caption_batch([[[2, 3, 0]], [[4, 0], [5, 6, 7, 0]], [[8, 0]]])
    scored = network.score(case.encode([case.image() for _ in range(3)]), captions)
    loss = torch.nn.functional.cross_entropy(scored.logits, captions.targets)
    sum(scored.losses.values(), loss).backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name


def test_attention_maps_are_distributions_over_real_regions(case):
    views, maps = case.views([case.image() for _ in range(3)]), {}
    encoded = case.network.encode(views, maps)
    case.network.score(encoded, caption_batch([[[2, 3, 0]]] * 3), maps)
    maps.pop((WINDOW, 0), None)
    if case.kind in TRANSFORMERS:
        encoder = {"view:1", "view:2"} if case.kind == "umv" else {"regions"}
        encoder |= {"added:1", "added:2"} if case.kind == "added" else set()
        assert set(maps) == {(kind, n) for kind in encoder | {"words", "guided"} for n in range(2)}
        assert not maps["words", 0].triu(1).any()
    for weights in maps.values():
        assert_close(weights.sum(-1), torch.ones(weights.shape[:-1]))
        assert weights.min() >= 0
    assert not maps["guided", 0].masked_select(~views[0].packing.mask).any()
