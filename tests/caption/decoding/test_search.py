import itertools
import math
from collections import Counter

import pytest
import torch

from caption.decoding.beam import beam_search, top
from caption.decoding.ensemble import EnsembleDecoder
from caption.decoding.rules import DecodingConfig
from caption.decoding.sampling import sample
from multiview_core.errors import JobError
from tests.caption.models.captioners import (
    BOUNDARY,
    FIRST_WORD,
    KINDS,
    UNKNOWN,
    WORDS,
    Case,
    made_up_words,
)

CPU = torch.device("cpu")


def search(case, images, config, count=1):
    decoder = case.network.start(case.encode(images), config.beam, config.steps(case.tokenizer))
    return beam_search(decoder, case.tokenizer, len(images), config, CPU, count)


def log_probabilities(case, image, captions):
    scores = case.teacher_forced([image], [captions])
    return [s[range(len(c)), c].sum().item() for s, c in zip(scores, captions, strict=True)]


def repeats(words, size):
    grams = [tuple(words[i : i + size]) for i in range(len(words) - size + 1)]
    return size > 0 and len(set(grams)) < len(grams)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "rules",
    [{}, {"length_penalty": 1.0}, {"min_length": 3, "no_repeat_ngram": 2}, {"no_repeat_ngram": 1}],
)
def test_a_wide_beam_equals_exhaustive_search(kind, rules):
    case = Case(kind, made_up_words(3))
    config = DecodingConfig(beam=3**4 * 2, max_length=4, **rules)
    images = [case.image() for _ in range(2)]
    every = [
        [*words, BOUNDARY]
        for length in range(config.min_length, 5)
        for words in itertools.product(range(FIRST_WORD, FIRST_WORD + 3), repeat=length)
        if not repeats(words, config.no_repeat_ngram)
    ]
    for image, found in zip(images, search(case, images, config, count=5), strict=True):
        scored = zip(every, log_probabilities(case, image, every), strict=True)
        best = sorted(scored, key=lambda p: -p[1] / len(p[0]) ** config.length_penalty)[:5]
        assert [[*h.tokens, BOUNDARY] for h in found] == [words for words, _ in best]
        assert [h.log_probability for h in found] == pytest.approx([p for _, p in best], abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_batch_mates_change_no_caption(kind):
    case, config = Case(kind), DecodingConfig(beam=3, max_length=8)
    images = [case.image() for _ in range(12)]
    for bias in range(-20, 20):  # until some captions end early, and so leave the batch
        case.network.output.bias[BOUNDARY] = bias / 2
        together = [found[0] for found in search(case, images, config)]
        if len({len(h.tokens) for h in together}) > 1:
            break
    alone = [search(case, [image], config)[0][0] for image in images]
    assert len({len(h.tokens) for h in together}) > 1
    assert [h.tokens for h in together] == [h.tokens for h in alone]
    expected = [h.log_probability for h in alone]
    assert [h.log_probability for h in together] == pytest.approx(expected, abs=1e-4)


def test_a_beam_of_one_is_greedy():
    case, config = Case("single", seed=1), DecodingConfig(beam=1, max_length=7)
    case.network.output.bias[BOUNDARY] += 2
    images = [case.image() for _ in range(8)]
    for image, (found,) in zip(images, search(case, images, config), strict=True):
        words = []
        while len(words) < 7:
            scores = case.teacher_forced([image], [[[*words, BOUNDARY]]])[0][-1]
            scores[[UNKNOWN] if words else [UNKNOWN, BOUNDARY]] = -math.inf
            if scores.argmax() == BOUNDARY:
                break
            words.append(int(scores.argmax()))
        assert found.tokens == words


def test_with_no_ending_the_best_unfinished_caption_is_returned():
    case = Case("single")
    case.network.output.bias[BOUNDARY] = -1e4
    image = case.image()
    ((found,),) = search(case, [image], DecodingConfig(max_length=5))
    assert len(found.tokens) == 5 and not found.finished
    assert [found.log_probability] == pytest.approx(log_probabilities(case, image, [found.tokens]))


def test_a_caption_has_a_word_and_never_the_unknown_one():
    case = Case("single")
    case.network.output.bias[[BOUNDARY, UNKNOWN]] = 50.0
    ((found,),) = search(case, [case.image()], DecodingConfig())
    assert len(found.tokens) == 1 and found.tokens[0] >= FIRST_WORD


def test_output_that_is_not_finite_is_an_error():
    case = Case("single")
    case.network.output.bias[3] = math.nan
    with pytest.raises(JobError, match="not finite"):
        search(case, [case.image()], DecodingConfig())


def test_an_ensemble_averages_probabilities_across_architectures():
    cases = [Case(kind, seed=seed) for seed, kind in enumerate(KINDS)]
    images, config = [[case.image() for _ in range(3)] for case in cases], DecodingConfig()
    pairs = list(zip(cases, images, strict=True))
    members = [case.network.start(case.encode(own), 3, 17) for case, own in pairs]
    for number, (found,) in enumerate(beam_search(EnsembleDecoder(members), WORDS, 3, config, CPU)):
        caption = found.tokens + [BOUNDARY] * found.finished
        each = [case.teacher_forced([own[number]], [[caption]])[0].exp() for case, own in pairs]
        expected = torch.stack(each).mean(0).log()[range(len(caption)), caption].sum()
        assert found.log_probability == pytest.approx(expected.item(), abs=1e-4)


def test_samples_follow_the_models_distribution_and_carry_its_scores():
    case, config, count = Case("single", made_up_words(3)), DecodingConfig(max_length=2), 500
    case.network.output.weight.div_(4)
    image = case.image()
    decoder = case.network.start(case.encode([image] * 4), count, 3)
    samples = [
        one
        for row in sample(decoder, case.tokenizer, torch.rand(4, count, 3), config)
        for one in row
    ]
    first = case.teacher_forced([image], [[[BOUNDARY]]])[0][0, FIRST_WORD:].softmax(-1)
    seen = Counter(one.tokens[0] for one in samples)
    shares = [seen[word] / len(samples) for word in range(FIRST_WORD, 5)]
    assert shares == pytest.approx(first.tolist(), abs=0.04)
    assert {one.finished for one in samples} == {True, False}
    captions = [one.tokens + [BOUNDARY] * one.finished for one in samples[:30]]
    expected = log_probabilities(case, image, captions)
    assert [one.log_probability for one in samples[:30]] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("top_p", [1e-6, 0.4, 0.7, 0.95])
def test_top_p_draws_the_tokens_that_transformers_keeps(top_p):
    from transformers import TopPLogitsWarper

    case, config, count = Case("single"), DecodingConfig(max_length=1), 400
    case.network.output.weight.div_(4)
    image = case.image()
    first = case.teacher_forced([image], [[[BOUNDARY]]])[0][:, FIRST_WORD:]
    expected = TopPLogitsWarper(top_p)(None, first).softmax(-1)[0].tolist()
    draws = (torch.arange(count) / count)[None, :, None].expand(1, count, 2)
    decoder = case.network.start(case.encode([image]), count, 2)
    seen = Counter(one.tokens[0] for one in sample(decoder, WORDS, draws, config, top_p=top_p)[0])
    shares = [seen[token] / count for token in range(FIRST_WORD, len(WORDS))]
    assert shares == pytest.approx(expected, abs=2 / count)


def test_the_greedy_sample_is_a_beam_of_one_and_changes_no_other():
    case, config = Case("single", seed=1), DecodingConfig(beam=1, max_length=7)
    case.network.output.bias[BOUNDARY] += 2
    images, draws = [case.image() for _ in range(8)], torch.rand(8, 3, 8)
    drawn, mixed = (
        sample(case.network.start(case.encode(images), 3, 8), WORDS, draws, config, greedy=greedy)
        for greedy in (False, True)
    )
    for alone, found, (best,) in zip(drawn, mixed, search(case, images, config), strict=True):
        assert [caption.tokens for caption in found] == [
            caption.tokens for caption in (*alone[:2], best)
        ]
        assert found[2].finished == best.finished


@pytest.mark.parametrize("width", [2, 100, 64 * 40, 64 * 40 + 9])
def test_top_equals_topk(width):
    torch.manual_seed(0)
    scores = torch.randn(20, width)
    scores[0, -3:] += 10  # all in one block, or after the last
    scores[1, : width // 2] = -math.inf
    assert all(map(torch.equal, top(scores, 3), scores.topk(min(3, width))))
