import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider

from caption.data import CaptionedImage
from caption.decoding.rules import Hypothesis
from caption.text.scoring import tokenize
from caption.text.subwords import Subwords
from caption.text.words import Words
from caption.training.corpus import Corpus
from caption.training.reward import Reward, count_faults

TEXTS = {
    "1": ("A dog runs.", "a dog, a zebra and a yak run"),
    "2": ("A cat sits", "the cat sits with a dog"),
    "3": ("The dog sits.",),
}


def encoded(kind, min_count=2):
    images = {key: CaptionedImage(key, key, texts, None) for key, texts in TEXTS.items()}
    corpus = Corpus(TEXTS, images, kind)
    return corpus.encoded(kind(kind.learn(corpus.counts, min_count)))


def test_words_are_kept_by_count():
    assert encoded(Words).tokenizer.vocabulary == ["a", "dog", "sits", "cat", "the"]


def test_rare_words_are_unknown_and_a_cut_caption_has_no_end():
    corpus = encoded(Words)
    a, dog = corpus.tokenizer.encode("a dog")
    assert corpus.targets(0, max_length=3) == [[a, dog, Words.unknown, Words.boundary], [a, dog, a]]


def test_subwords_are_cut_and_measured_by_words():
    corpus = encoded(Subwords)
    encode = corpus.tokenizer.encode
    assert corpus.lengths().tolist() == [3, 8, 3, 6, 3]
    assert corpus.targets(0, max_length=4) == [
        [*encode("A dog runs."), Subwords.boundary],
        encode("a dog, a zebra"),
    ]


@pytest.mark.parametrize("kind", [Words, Subwords])
def test_the_reward_is_pycocoevalcaps_cider_with_the_end_token(kind):
    corpus = encoded(kind)
    captions = [("a dog", True), ("the cat sits a", False), ("The dog sits.", True)]
    found = [[Hypothesis(corpus.tokenizer.encode(text), 0.0, ends)] for text, ends in captions]
    ours = Reward(corpus)(np.arange(3), found)

    def line(text, ends=True):
        return " ".join(tokenize(text) + ["END"] * ends)

    references = {key: list(map(line, texts)) for key, texts in TEXTS.items()}
    candidates = {key: [line(*caption)] for key, caption in zip(TEXTS, captions, strict=True)}
    assert ours[:, 0] == pytest.approx(Cider().compute_score(references, candidates)[1])
    assert ours.min() > 0


@pytest.mark.parametrize(
    "eroded", ["the dog sits.", "The Dog sits.", "The dog sits", "The dog sits .", "The dog, sits."]
)
def test_a_fault_that_cider_ignores_lowers_the_reward(eroded):
    corpus, right = encoded(Subwords), "The dog sits."
    assert tokenize(eroded) == tokenize(right)
    found = [Hypothesis(corpus.tokenizer.encode(text), 0.0, True) for text in (right, eroded)]
    ((whole, lowered),) = Reward(corpus)(np.array([2]), [found])
    assert lowered < 0.9 * whole


def test_only_places_that_a_reference_shares_can_have_faults():
    references = ["A red ball.", "A ball on  grass"]
    assert count_faults(["One big, Red toy.", "A ball on grass"], references) == [0, 0]
    assert count_faults(["小狗跑。", "小 狗 跑"], ["小狗跑。"]) == [0, 3]
