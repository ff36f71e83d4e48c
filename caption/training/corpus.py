"""The training and validation captions as flat arrays of numbers."""

import hashlib
import logging
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import Literal

import numpy as np

from caption.data import CaptionedImage
from caption.text.scoring import tokenize
from caption.text.tokenizer import Tokenizer
from multiview_core.errors import InputError
from multiview_core.settings import checks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WordConfig:
    tokenizer: Literal["words", "subwords"] = "words"
    min_count: int = 5
    """A word must be in the training captions this often to be a token of its own."""
    embedding: Literal["random", "glove"] = "random"
    """`--glove` sets this to `glove`."""
    glove_words_only: bool = False
    """Leave out the words that GloVe lacks, instead of giving them random vectors."""
    tune_embedding: Literal["always", "self_critical", "never"] = "always"
    move_names: bool = False
    """Before training, move the names of each photo's first caption toward that photo."""

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "min_count")


class Corpus:
    """The captions of some images, split into chunks, which are numbered as they come."""

    def __init__(
        self, keys: Iterable[str], images: Mapping[str, CaptionedImage], kind: type[Tokenizer]
    ) -> None:
        numbers: dict[str, int] = defaultdict(count().__next__)
        chunks, caption_ends, image_ends = array("i"), array("q", [0]), array("q", [0])
        self.keys: list[str] = []
        self.texts: list[str] = []
        for key in keys:
            for text in images[key].captions:
                if found := kind.split(text):
                    chunks.extend(map(numbers.__getitem__, found))
                    caption_ends.append(len(chunks))
                    self.texts.append(text)
            if len(self.texts) > image_ends[-1]:
                image_ends.append(len(self.texts))
                self.keys.append(key)
            else:
                log.warning("Leaving out %s: its captions have no words.", key)
        if not self.keys:
            raise InputError("The captions of a whole split have no words.")
        self._chunks, self._caption_ends = np.array(chunks), np.array(caption_ends)
        self._image_ends = np.array(image_ends)
        self.counts = dict(zip(numbers, np.bincount(self._chunks).tolist(), strict=True))
        """How often each chunk occurs, in the order of their numbers."""

    def __len__(self) -> int:
        return len(self.keys)

    def encoded(self, tokenizer: Tokenizer) -> "EncodedCorpus":
        table = list(map(tokenizer.encode_chunk, self.counts))
        tokens = np.fromiter(chain.from_iterable(map(table.__getitem__, self._chunks)), np.int32)
        chunk_ends = np.append(0, np.array(list(map(len, table)))[self._chunks].cumsum())
        ends = chunk_ends[self._caption_ends], self._image_ends
        return EncodedCorpus(self.keys, self.texts, tokenizer, tokens, *ends)

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.keys, list(self.counts))).encode())
        for part in (self._chunks, self._caption_ends, self._image_ends):
            digest.update(part.astype("<i8").tobytes())
        return digest.hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class EncodedCorpus:
    """The captions of some images, as text for the scores and as tokens for a model."""

    keys: Sequence[str]
    texts: Sequence[str]
    tokenizer: Tokenizer
    tokens: np.ndarray
    caption_ends: np.ndarray
    image_ends: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def captions(self, image: int) -> Sequence[str]:
        return self.texts[self.image_ends[image] : self.image_ends[image + 1]]

    def references(self, image: int) -> list[list[str]]:
        """Return the words of an image's captions, as the scores see them."""
        return [list(map(sys.intern, tokenize(text))) for text in self.captions(image)]

    def lengths(self) -> np.ndarray:
        """Return each caption's length, as `max_length` counts it."""
        return np.fromiter(map(self.tokenizer.length, self._between(self.caption_ends)), np.int64)

    def targets(self, image: int, max_length: int) -> list[list[int]]:
        """Return what to predict. A cut caption gets no end, which would teach stopping short."""
        ends = self.caption_ends[self.image_ends[image] : self.image_ends[image + 1] + 1]
        targets = []
        for tokens in self._between(ends):
            kept = self.tokenizer.cut(tokens, max_length)
            targets.append(kept + [self.tokenizer.boundary] * (kept == tokens))
        return targets

    def _between(self, ends: np.ndarray) -> Iterator[list[int]]:
        return (self.tokens[start:end].tolist() for start, end in pairwise(ends.tolist()))
