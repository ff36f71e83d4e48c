"""The training and validation captions as flat arrays of word numbers, and their vocabulary."""

import hashlib
import logging
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Literal

import numpy as np

from caption import checks
from caption.data import CaptionedImage
from caption.text.scoring import tokenize
from caption.text.vocabulary import BOUNDARY, UNKNOWN, Vocabulary
from multiview_core.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WordConfig:
    min_count: int = 5
    """A word must be in the training captions this often."""
    embedding: Literal["random", "glove"] = "random"
    """`--glove` sets this to `glove`."""
    glove_words_only: bool = False
    """Leave out the words that GloVe lacks, instead of giving them random vectors."""
    tune_embedding: Literal["always", "self_critical", "never"] = "always"

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "min_count")


class Corpus:
    """The captions of some images. Words are numbered as they come, rare ones included."""

    def __init__(self, keys: Iterable[str], images: Mapping[str, CaptionedImage]) -> None:
        numbers: dict[str, int] = defaultdict(count().__next__)
        tokens, caption_ends, image_ends = array("i"), array("q", [0]), array("q", [0])
        self.keys: list[str] = []
        for key in keys:
            for text in images[key].captions:
                if words := tokenize(text):
                    tokens.extend(map(numbers.__getitem__, words))
                    caption_ends.append(len(tokens))
            if len(caption_ends) - 1 > image_ends[-1]:
                image_ends.append(len(caption_ends) - 1)
                self.keys.append(key)
            else:
                log.warning("Leaving out %s: its captions have no words.", key)
        if not self.keys:
            raise InputError("The captions of a whole split have no words.")
        self.words = list(numbers)
        self._tokens, self._caption_ends = np.array(tokens), np.array(caption_ends)
        self._image_ends = np.array(image_ends)

    def __len__(self) -> int:
        return len(self.keys)

    def frequent_words(self, min_count: int) -> list[str]:
        counts = np.bincount(self._tokens).tolist()
        ranked = sorted(zip(counts, self.words, strict=True), key=lambda pair: (-pair[0], pair[1]))
        return [word for times, word in ranked if times >= min_count]

    def numbered(self, vocabulary: Vocabulary) -> "NumberedCorpus":
        rare = count(len(vocabulary))
        table = np.array([vocabulary.numbers.get(w) or next(rare) for w in self.words], np.int32)
        return NumberedCorpus(
            self.keys, table[self._tokens], self._caption_ends, self._image_ends, len(vocabulary)
        )

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.keys, self.words)).encode())
        for part in (self._tokens, self._caption_ends, self._image_ends):
            digest.update(part.astype("<i8").tobytes())
        return digest.hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class NumberedCorpus:
    """Captions in a vocabulary's numbers. Each other word has its own number beyond them, so
    that metrics can tell such words apart."""

    keys: Sequence[str]
    tokens: np.ndarray
    caption_ends: np.ndarray
    image_ends: np.ndarray
    vocabulary_size: int

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def captions(self) -> int:
        return len(self.caption_ends) - 1

    def references(self, image: int) -> list[list[int]]:
        ends = self.caption_ends[self.image_ends[image] : self.image_ends[image + 1] + 1].tolist()
        return [self.tokens[start:end].tolist() for start, end in pairwise(ends)]

    def targets(self, image: int, max_length: int) -> list[list[int]]:
        """What to predict. A caption that is cut gets no end, which would teach stopping short."""
        known = self.vocabulary_size
        return [
            [word if word < known else UNKNOWN for word in words[:max_length]]
            + [BOUNDARY] * (len(words) <= max_length)
            for words in self.references(image)
        ]
