import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider

from caption.data import CaptionedImage
from caption.decoding.rules import Hypothesis
from caption.text.vocabulary import BOUNDARY, UNKNOWN, Vocabulary
from caption.training.corpus import Corpus
from caption.training.objectives import Reward

TEXTS = {
    "1": ("A dog runs.", "a dog, a zebra and a yak run"),
    "2": ("A cat sits", "the cat sits with a dog"),
    "3": ("The dog sits.",),
}
CORPUS = Corpus(TEXTS, {k: CaptionedImage(k, k, texts, None) for k, texts in TEXTS.items()})
VOCABULARY = Vocabulary(CORPUS.frequent_words(2))


def test_words_are_kept_by_count():
    assert VOCABULARY.words == ["a", "dog", "sits", "cat", "the"]


def test_rare_words_are_unknown_and_a_cut_caption_has_no_end():
    a, dog = VOCABULARY.encode(["a", "dog"])
    assert CORPUS.numbered(VOCABULARY).targets(0, max_length=3) == [
        [a, dog, UNKNOWN, BOUNDARY],
        [a, dog, a],
    ]


def test_the_reward_is_pycocoevalcaps_cider_with_the_end_token():
    from caption.text.scoring import tokenize

    captions = [("a dog", True), ("the cat sits a", False), ("the dog sits", True)]
    ours = Reward(CORPUS.numbered(VOCABULARY))(
        np.arange(3),
        [[Hypothesis(VOCABULARY.encode(text.split()), 0.0, ends)] for text, ends in captions],
    )
    references = {k: [" ".join([*tokenize(t), "END"]) for t in texts] for k, texts in TEXTS.items()}
    candidates = {k: [t + " END" * ends] for k, (t, ends) in zip(TEXTS, captions, strict=True)}
    assert ours[:, 0] == pytest.approx(Cider().compute_score(references, candidates)[1])
    assert ours.min() > 0
