"""CIDEr-D (Vedantam et al., 2015) in numpy, equal to pycocoevalcap's `Cider`.

Sentences lie end to end in flat arrays. A *gram* is the number of an n-gram among those of its
length, and its *key* packs the gram of its first n - 1 words with its last word. A *bag* holds
each sentence's distinct grams with their counts. A *pair* is a candidate and one of its references.
"""

import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

log = logging.getLogger(__name__)

Sentence = Sequence[Hashable]

ORDERS = 4
SIGMA = 6.0  # of the penalty on a difference in length, in words
_CHUNK = 1024  # candidates scored at once, which bounds the working memory
_LOW = 2**32 - 1


@dataclass(frozen=True)
class _Order:
    """What the references hold of the n-grams of one length."""

    keys: np.ndarray  # [grams], sorted
    idf: np.ndarray  # [grams + 1]; the last is for any n-gram that no reference has
    starts: np.ndarray  # [references + 1], into the next two
    grams: np.ndarray
    counts: np.ndarray
    norms: np.ndarray  # [references]


class CiderD:
    """Scores captions of the images whose references it was built from.

    `references[i]` are image i's sentences, as words or as word numbers. Document frequencies come
    from all of them, so a candidate's score does not depend on the others in its batch.
    """

    def __init__(self, references: Sequence[Sequence[Sentence]]) -> None:
        per_image = _lengths(references)
        if len(per_image) == 1:
            log.warning(
                "CIDEr is always 0 for a single image, since it weighs words by how rare they are "
                "among the images scored. Score more images."
            )
        sentences = list(chain.from_iterable(references))
        self._image_starts = np.concatenate([[0], per_image.cumsum()])
        self._lengths = _lengths(sentences)
        numbers: dict[Hashable, int] = defaultdict(count().__next__)
        words = np.fromiter(map(numbers.__getitem__, chain(*sentences)), np.int32)
        self._numbers = dict(numbers)

        image_of = np.arange(len(per_image)).repeat(per_image)
        window = _Window(words, self._lengths)
        self._orders = []
        for _ in range(ORDERS):
            keys, window.grams = np.unique(window.widen(), return_inverse=True)
            owners, grams, counts = _bag(window.owners, window.grams)
            frequency = np.bincount(_bag(image_of[owners], grams)[1], minlength=len(keys))
            idf = np.log(len(per_image)) - np.log(np.append(frequency, 1))
            order = _Order(
                keys=keys,
                idf=idf,
                starts=owners.searchsorted(np.arange(len(sentences) + 1)),
                grams=grams.astype(np.int32),
                counts=counts.astype(np.min_scalar_type(counts.max(initial=0))),
                norms=_norms(owners, counts * idf[grams], len(sentences)),
            )
            self._orders.append(order)

    def score(
        self, candidates: Sequence[Sentence], image_indices: Sequence[int] | np.ndarray
    ) -> np.ndarray:
        """Score each candidate against its image's references, 0 to 10. Papers print this ×100."""
        images = np.asarray(image_indices, np.int64)
        scores = np.empty(len(images))
        for start in range(0, len(images), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            scores[chunk] = self._score(candidates[chunk], images[chunk])
        return scores

    def _score(self, candidates: Sequence[Sentence], images: np.ndarray) -> np.ndarray:
        lengths = _lengths(candidates)
        known, new = self._numbers, defaultdict[Hashable, int](count(len(self._numbers)).__next__)
        words = [known[token] if token in known else new[token] for token in chain(*candidates)]
        window = _Window(np.array(words, np.int32), lengths)

        candidate, reference = _expand(self._image_starts, images)  # [pairs]
        similarity = np.zeros(len(candidate))
        for order in self._orders:
            window.grams = _look_up(order.keys, window.widen())
            owners, grams, counts = _bag(window.owners, window.grams)
            idf = order.idf.take(grams, mode="clip")
            pair, entry = _expand(order.starts, reference)
            found, place = _find(_pack(owners, grams), _pack(candidate[pair], order.grams[entry]))
            pair, theirs, place = pair[found], order.counts[entry[found]], place[found]
            clipped = np.minimum(counts[place], theirs) * theirs * idf[place] ** 2
            norms = _norms(owners, counts * idf, len(images))[candidate] * order.norms[reference]
            similarity += np.bincount(pair, clipped, len(candidate)) / norms

        # pycocoevalcap measures length in bigrams, so none and one word are equally long.
        gap = np.maximum(lengths[candidate], 1) - np.maximum(self._lengths[reference], 1)
        similarity *= np.exp(-(gap**2) / (2 * SIGMA**2))
        return 10 / ORDERS * np.bincount(candidate, similarity) / np.bincount(candidate)


class _Window:
    """Every n-gram of some sentences, for n = 1, 2, ... The caller numbers them in `grams`."""

    def __init__(self, words: np.ndarray, lengths: np.ndarray) -> None:
        self._words, self._ends = words, lengths.cumsum()
        self._next = np.arange(len(words))
        self.owners = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        self.grams = np.zeros(len(words), np.int64)

    def widen(self) -> np.ndarray:
        """Take in one more word wherever the sentence has one, and return the new keys."""
        fits = self._next < self._ends[self.owners]
        last = self._next[fits]
        self.owners, self._next = self.owners[fits], last + 1
        return _pack(self.grams[fits], self._words[last])


def _lengths(items: Sequence[Sequence[object]]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def _pack(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.int64, copy=False) << 32 | low


def _bag(owners: np.ndarray, grams: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    packed, counts = np.unique(_pack(owners, grams), return_counts=True)
    return packed >> 32, packed & _LOW, counts


def _norms(owners: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Return the length of each sentence's vector, or 1 where it is all zeros."""
    norms = np.sqrt(np.bincount(owners, weights**2, size))
    return np.where(norms > 0, norms, 1.0)


def _expand(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item in these rows of a ragged array, return its place in `rows` and its index."""
    sizes = starts[rows + 1] - starts[rows]
    place = np.arange(len(rows)).repeat(sizes)
    return place, np.arange(len(place)) + (starts[rows + 1] - sizes.cumsum())[place]


def _find(table: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each key is in the sorted table, and where."""
    place = table.searchsorted(keys)
    found = table.take(place, mode="clip") == keys if len(table) else np.zeros(len(keys), bool)
    return found, place


def _look_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each key's gram. Unknown ones are numbered past the table, so that repeats count."""
    distinct, inverse = np.unique(keys, return_inverse=True)
    found, place = _find(table, distinct)
    return np.where(found, place, len(table) + np.arange(len(distinct)))[inverse]
