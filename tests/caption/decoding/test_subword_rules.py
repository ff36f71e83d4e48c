"""The rules of decoding count words, however many tokens a word takes."""

import itertools
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caption.decoding.beam import beam_search
from caption.decoding.prefixes import Prefixes
from caption.decoding.rules import DecodingConfig
from caption.decoding.sampling import sample
from caption.text.subwords import Subwords
from tests.caption.models.captioners import Case

CPU = torch.device("cpu")
PIECES = Subwords([" a", " A", "a", "b", " ab", "ab", " b", ".", " (", " ", "狗", "猫"])
TOKENS = range(PIECES.first, len(PIECES))


def words_of(text):
    chunks = re.sub("[狗猫]", r" \g<0> ", text).split()
    return [word for chunk in chunks if (word := re.sub(r"[.(]", "", chunk).lower())]


def runs(words, size):
    return [words[at : at + size] for at in range(len(words) - size + 1)]


def ends_in_a_repeat(words, size):
    return words[-size:] in runs(words[:-1], size)


@given(st.lists(st.sampled_from(TOKENS), max_size=14), st.integers(1, 3))
def test_exactly_the_tokens_that_repeat_a_run_are_forbidden(tokens, size):
    prefixes = Prefixes(PIECES, DecodingConfig(no_repeat_ngram=size), (1, 1), CPU)
    for token in tokens:
        prefixes.append(torch.tensor([[token]]))
    before = words_of(PIECES.decode(tokens))
    assert prefixes.words.item() == len(before) == len(PIECES.word_starts(tokens))
    prefixes.forbid(scores := torch.zeros(1, 1, len(PIECES)))
    for token in TOKENS:
        after = words_of(PIECES.decode([*tokens, token]))
        assert scores[0, 0, token].isinf() == (after != before and ends_in_a_repeat(after, size))


@pytest.mark.parametrize("favourite", [" a", "b", ".", "狗"])
@pytest.mark.parametrize("sampled", [False, True])
def test_captions_keep_the_rules_whatever_the_model_prefers(favourite, sampled):
    case, config = Case("single", PIECES), DecodingConfig(3, 0.7, 3, 5, no_repeat_ngram=2)
    case.network.output.bias[PIECES.numbers[favourite]] += 8
    case.network.output.bias[PIECES.unwritten] += 20  # bytes, which could split a character
    steps = config.steps(PIECES)
    decoder = case.network.start(case.encode([case.image() for _ in range(6)]), 3, steps)
    if sampled:
        found = sample(decoder, PIECES, torch.rand(6, 3, steps), config)
    else:
        found = beam_search(decoder, PIECES, 6, config, CPU, 3)
    for caption in itertools.chain(*found):
        assert set(caption.tokens) <= set(TOKENS)
        words = words_of(PIECES.decode(caption.tokens))
        assert 3 <= len(words) <= 5
        assert len(set(map(tuple, runs(words, 2)))) == len(words) - 1


class Recital:
    """A decoder that is sure of one caption, and gives it a log-probability of -1 a token."""

    fixed = False

    def __init__(self, tokens):
        self.tokens = iter(tokens)

    def advance(self, words):
        scores = torch.full((*words.shape, len(PIECES)), -1e3)
        scores[..., next(self.tokens, PIECES.boundary)] = -1
        return scores

    def reorder(self, parents):
        pass


@pytest.mark.parametrize(
    ("limit", "expected"), [(1, "Abab."), (2, "Abab. abb"), (3, "Abab. abb狗.")]
)
def test_a_caption_is_cut_between_words(limit, expected):
    tokens, config = PIECES.encode("Abab. abb狗."), DecodingConfig(1, max_length=limit)
    draws = torch.full((1, 1, config.steps(PIECES)), 0.5)
    ((searched,),) = beam_search(Recital(tokens), PIECES, 1, config, CPU)
    assert [[searched]] == sample(Recital(tokens), PIECES, draws, config)
    assert (PIECES.decode(searched.tokens), searched.finished) == (expected, limit == 3)
    assert searched.log_probability == -len(searched.targets(PIECES))
