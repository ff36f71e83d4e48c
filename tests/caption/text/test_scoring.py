import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption.text import treebank
from caption.text.scoring import tokenize
from caption.text.treebank import detokenize
from tests.caption.coco_oracle import ptb, real_captions

EXAMPLES = {
    "A dog, a cat; and a bird.": "a dog a cat and a bird",
    "The dog's bowl isn't the dogs' bowl": "the dog 's bowl is n't the dogs bowl",
    "He can't, won't, cannot, is gonna": "he ca n't wo n't can not is gon na",
    "They shouldn't've": "they should n't 've",
    "A sign says \"STOP\" or 'go' -- wait...": "a sign says stop or go wait",
    "A “red” dog’s toy — it isn’t…": "a red dog 's toy it is n't",
    "A (red) [big] {old} bus": "a -lrb- red -rrb- -lsb- big -rsb- -lcb- old -rcb- bus",
    "A red-and-white T-shirt, b/w and/or w/ dots": "a red-and-white t-shirt b/w and/or w / dots",
    "At 10:30am, 1,000 3.5-inch disks cost $5.": "at 10:30 am 1,000 3.5-inch disks cost $ 5",
    "Mr. Lee on Main St. in the U.S.": "mr. lee on main st. in the u.s.",
    "Bus No. 5 says no.": "bus no. 5 says no",
    "Gate B. The car wash. John F. Kennedy": "gate b the car wash john f. kennedy",
    "A park.A dog,a cat": "a park.a dog a cat",
    "Rock 'n' roll at five o'clock in the '90s": "rock 'n' roll at five o'clock in the '90s",
    "AT&T, b&w &amp; #1 at 50%": "at&t b & w & # 1 at 50 %",
    "Wow!! Why? :)": "wow !! why :-rrb-",
    "See www.example.com or a@example.org.": "see www.example.com or a@example.org",
    "Ein Café, Straße. Собака, हिन्दी.": "ein café straße собака हिन्दी",
    "A ta\xadble 😀 for £5 • see § 2": "a table for # 5 • see § 2",
    "...": "",
    "x": "x",
}
# Each text with its words in the scores, and in PTB.
DEPARTURES = {
    "A cafe\u0301": ("a café", "a cafe\u0301"),
    "¿Qué? दौड़ता। أسود، يركض": ("qué दौड़ता أسود يركض", "¿ qué दौड़ता । أسود ، يركض"),
    "小狗。": ("小 狗", "小狗 。"),
    "コーヒー2杯とTea": ("コ ー ヒ ー 2 杯 と tea", "コーヒー2杯とtea"),
    "สุนัขวิ่ง": ("สุ นั ข วิ่ ง", "สุนัขวิ่ง"),
    "İki": ("iki", "i\u0307ki"),
}
VOCABULARY = """
    a dog man is ca do it 's n't 're 've 'll 'd 'm -lrb- -rrb- -lsb- -rsb- t-shirt o'clock u.s. st.
    5 10:30 3.5 & # / black/white 'n' café собака can not
"""


@pytest.mark.parametrize(("text", "expected"), EXAMPLES.items())
def test_examples(text, expected):
    assert tokenize(text) == expected.split()


def test_words_with_digits_skip_the_slow_rules(monkeypatch):
    text = "Bus 42 on the A1 passes a 4x4 at 5pm on the 2nd"
    monkeypatch.delattr(treebank, "_cut")
    assert tokenize(text) == text.lower().split()


def test_the_examples_are_what_ptb_gives():
    assert ptb(list(EXAMPLES)) == [expected.split() for expected in EXAMPLES.values()]


def test_scores_depart_from_ptb_outside_english_and_the_words_tokenizer_does_not():
    for (text, (ours, theirs)), found in zip(
        DEPARTURES.items(), ptb(list(DEPARTURES)), strict=True
    ):
        assert tokenize(text) == ours.split()
        assert treebank.tokenize(text) == theirs.split() == found


@pytest.mark.parametrize("gap", ["\r", "\n", "\v", "\f", "\x85", "\u2028", "\u2029", "\0", "\xa0"])
def test_line_breaks_and_control_characters_only_separate_words(gap):
    assert tokenize(f"a{gap}dog.{gap}") == ["a", "dog"]


@given(st.text() | st.text("aAnst.,'’-/()@&:1 é\udc80"))
def test_any_text_gives_whole_words(text):
    words = tokenize(text)
    assert " ".join(words).split() == words
    assert all(word == word.lower() for word in words)


@given(st.text(st.characters(categories=["Ll", "Lo"]), min_size=1))
def test_letters_of_any_script_survive(word):
    assert "".join(tokenize(f"{word}, ")) == unicodedata.normalize("NFC", word).lower()


def test_detokenize_reads_naturally():
    words = tokenize("The dog's (red) ball isn't here")
    assert detokenize(words) == "the dog's (red) ball isn't here"
    assert detokenize([]) == ""


@given(st.lists(st.sampled_from(VOCABULARY.split()), max_size=12))
def test_detokenize_loses_nothing(words):
    assert tokenize(detokenize(words)) == words


@pytest.mark.parametrize(("name", "size"), [("coco", 25_014), ("flickr8k", 40_005)])
def test_agrees_with_ptb_on_real_captions(shared, name, size):
    written = [caption for image in real_captions(shared, name).values() for caption in image]
    assert len(written) == size
    words = [tokenize(caption) for caption in written]
    assert [tokenize(detokenize(line)) for line in words] == words
    for captions in (written, [" ".join(line) for line in words]):
        pairs = zip(captions, ptb(captions), strict=True)
        differing = [caption for caption, expected in pairs if tokenize(caption) != expected]
        print(f"{name}: {len(differing)} of {size} differ")
        assert len(differing) <= size / 1000, differing
