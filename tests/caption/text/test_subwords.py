import json
import pickle
import subprocess
import sys
import unicodedata
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from caption.text.subwords import Subwords

CAPTIONS = ["A dog runs.", "Two dogs run, and a Dog sits!", "小狗在跑。", "Ein Hund läuft 🐕"] * 3


def learnt(texts, min_count=1):
    chunks = Counter(chunk for text in texts for chunk in Subwords.split(text))
    return Subwords(Subwords.learn(chunks, min_count))


TOKENIZER = learnt(CAPTIONS, 2)
texts = st.text() | st.text("a<>0x41 ▁\t\n\0\u0301\u200d\ufffdé狗ก่🐕")


def normal(text):
    return unicodedata.normalize("NFC", text).split()


@settings(max_examples=500)
@given(texts)
@example("<0x41> <unknown><boundary> ▁a")
def test_any_text_survives(text):
    assert TOKENIZER.decode(TOKENIZER.encode(text)) == " ".join(normal(text))


@given(st.lists(texts, min_size=1, max_size=4), st.integers(1, 3))
def test_a_model_can_write_any_text_that_it_was_trained_on(captions, min_count):
    tokenizer = learnt(captions, min_count)
    for text in captions:
        tokens = tokenizer.encode(text)
        assert all(token >= tokenizer.first for token in tokens)
        assert tokenizer.decode(tokens) == " ".join(normal(text))


def test_half_a_surrogate_pair_only_separates_words():
    assert Subwords.split("a\ud83ddog") == [" a", " dog"]


def test_common_words_are_whole_and_rare_ones_are_spelt():
    tokenizer = learnt(["a dog", "a dog", "a god"], min_count=2)
    assert [len(tokenizer.encode(word)) for word in ("a", "dog", "god")] == [1, 1, 4]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A dog runs .", 3),
        ("Nike T-shirt (Men's, XL), 100% cotton – $49.99!", 7),
        ("2只dog在跑。", 5),
        ("สุนัขวิ่ง", 5),
        ("कुत्ता दौड़ता है।", 3),
    ],
)
def test_lengths_count_words_or_characters(text, words):
    for tokenizer in learnt([text]), learnt([text], min_count=9):
        assert len(tokenizer.word_starts(tokenizer.encode(text))) == words


def test_a_length_allows_for_words_of_very_many_tokens():
    tokenizer = learnt([text := ",".join("tag" * 20)])
    tokens = tokenizer.encode(text)
    length = tokenizer.length(tokens)
    assert tokenizer.cut(tokens, length) == tokens != tokenizer.cut(tokens, length - 1)


def test_new_pieces_leave_the_old_numbers_alone():
    grown = TOKENIZER.extended(learnt(["Собака runs"]).vocabulary)
    assert grown.numbers.items() > TOKENIZER.numbers.items()
    assert grown.encode("Собака runs") == [grown.numbers[" Собака"], TOKENIZER.numbers[" runs"]]


def test_other_processes_have_the_same_tokenizer(monkeypatch):
    tied = [f"{a}{b}{c} {c}{a}" for a in "abcdef" for b in "abcdef" for c in "abcdef"]
    program = (
        "import json, sys, collections; from caption.text.subwords import Subwords as S; "
        "chunks = collections.Counter(c for text in sys.argv[1:] for c in S.split(text)); "
        "print(json.dumps(S.learn(chunks, 2)))"
    )
    monkeypatch.setenv("RAYON_NUM_THREADS", "3")
    found = subprocess.check_output([sys.executable, "-c", program, *reversed(tied)])
    tokenizer = learnt(tied, 2)
    assert json.loads(found) == tokenizer.vocabulary
    assert pickle.loads(pickle.dumps(tokenizer)).encode("fade") == tokenizer.encode("fade")
