"""Pointers in place of names, and names in place of pointers."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption.text.pointers import point, spell
from caption.text.subwords import Subwords


def learnt(text):
    return Subwords(Subwords.learn(Counter(Subwords.split(text)), 1), pointers=3)


ENGLISH = learnt("A hot dog and an egg on the dogs. An owl is a bird.")


def shown(tokens):
    first = len(ENGLISH)
    return "".join(f" <{t - first}>" if t >= first else ENGLISH.vocabulary[t - 258] for t in tokens)


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("A hot dog and a dog.", ["dog", "hot dog"], " A <1> and a <0>."),
        ("An owl on an egg.", ["egg", "owl"], " A <1> on a <0>."),
        ("A bird on the birds.", ["bird"], " A <0> on the birds."),
    ],
)
def test_a_pointer_replaces_whole_words_and_follows_a(text, names, expected):
    assert shown(point(ENGLISH, ENGLISH.encode(text), names)) == expected


@pytest.mark.parametrize(
    "phrase",
    [
        *("An ostrich", "A slug", "A unicycle", "A ukulele", "An umbrella", "An urn", "A ewe"),
        *("An hourglass", "An iPod", "An SUV", "An X-ray", "An éclair", "A 東京タワー"),
    ],
)
def test_a_name_is_written_as_typed_after_the_right_article(phrase):
    name = phrase.split()[1]
    tokens = spell(ENGLISH, [*ENGLISH.encode("A"), len(ENGLISH)], [name])
    assert ENGLISH.decode(tokens).replace(" ", "") == phrase.replace(" ", "")


@pytest.mark.parametrize(
    ("written", "spelt"),
    [("An dog on a egg.", "A dog on an egg."), ("An egg is A is a", "An egg is A is a")],
)
def test_plain_words_get_the_right_article_too(written, spelt):
    assert ENGLISH.decode(spell(ENGLISH, ENGLISH.encode(written), [])) == spelt


def test_other_languages_keep_their_a():
    portuguese = learnt("a escola e a praia")
    tokens = point(portuguese, portuguese.encode("a escola"), ["escola"])
    assert portuguese.decode(spell(portuguese, tokens, ["escola"])) == "a escola"


WORDS = st.sampled_from(["hot", "dog", "dogs", "the", "egg", "zèbre", "."])


@given(st.lists(WORDS, min_size=1), st.lists(st.lists(WORDS, min_size=1, max_size=2), max_size=3))
def test_spelling_undoes_pointing(words, names):
    tokens, names = ENGLISH.encode(" ".join(words)), [" ".join(name) for name in names]
    assert spell(ENGLISH, point(ENGLISH, tokens, names), names) == tokens
