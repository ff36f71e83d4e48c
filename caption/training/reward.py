"""The reward of self-critical training. Shapes: B images, K captions of each."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
import regex

from caption.decoding.rules import Hypothesis
from caption.metrics.cider import CiderD
from caption.text.scoring import tokenize
from caption.text.scripts import LETTERS, normalize
from caption.training.corpus import EncodedCorpus

END = ""
"""The end of a caption, as a word that no text has."""
FAULT_FACTOR = 0.8
"""What is left of a reward after each fault of form."""

_WORD = regex.compile(f"({LETTERS.pattern})", regex.V1)
_ASCII_WORD = re.compile("([A-Za-z0-9]+)")  # the same on ASCII, and several times as fast


class Reward:
    """CIDEr-D of the decoded text, with the training set's document frequencies.

    The end counts as a word, or else captions would learn to stop on "a" or "with". CIDEr ignores
    capitals, spacing and punctuation, so a model that writes those also pays for their faults.
    """

    def __init__(self, corpus: EncodedCorpus) -> None:
        self._corpus = corpus
        self._cider = CiderD(
            [[[*words, END] for words in corpus.references(i)] for i in range(len(corpus))]
        )

    def __call__(self, images: np.ndarray, captions: Sequence[Sequence[Hypothesis]]) -> np.ndarray:
        """Return the rewards [B, K]."""
        tokenizer, words, faults = self._corpus.tokenizer, [], []
        for image, group in zip(images, captions, strict=True):
            texts = [tokenizer.decode(caption.tokens) for caption in group]
            pairs = zip(texts, group, strict=True)
            words += [tokenize(text) + [END] * caption.finished for text, caption in pairs]
            if tokenizer.lossless:
                faults.append(count_faults(texts, self._corpus.captions(image)))
        scores = self._cider.score(words, images.repeat(len(captions[0])))
        return scores.reshape(len(images), -1) * FAULT_FACTOR ** np.array(faults or 0)


def count_faults(texts: Sequence[str], references: Sequence[str]) -> list[int]:
    """Count the places that each text shares with some reference, and writes as none of them does.

    A place is the start, the end, or two neighbouring words.
    """
    accepted = {form for reference in references for form in _forms(normalize(reference))}
    shared = {place for place, _ in accepted}
    return [
        sum(form[0] in shared for form in _forms(text) if form not in accepted) for text in texts
    ]


def _forms(text: str) -> list[tuple[Hashable, Hashable]]:
    """Return each place of a text, with the capitals, spaces and punctuation that it has there."""
    parts = (_ASCII_WORD if text.isascii() else _WORD).split(text)
    gaps, words = parts[::2], parts[1::2]
    neighbours = pairwise(map(str.casefold, words))
    return [
        ("start", (gaps[0], "".join(words)[:1].islower())),
        *zip(neighbours, zip(gaps[1:-1], words[1:], strict=True), strict=True),
        ("end", gaps[-1]),
    ]
