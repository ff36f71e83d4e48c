"""Reference captions, and one photo's scores against them."""

from collections.abc import Sequence
from dataclasses import dataclass

from caption.data import CaptionSet
from caption.metrics import score
from caption.metrics.cider import CiderD
from caption.text.scoring import tokenize


@dataclass(frozen=True)
class Comparison:
    references: Sequence[str]
    scores: dict[str, float]
    corpus: int
    """How many images gave CIDEr its document frequencies."""


class References:
    """CIDEr weighs words by their rarity, so it is counted over a photo's whole split: the one
    that was asked for, or else the one that the caption files put the photo in."""

    def __init__(self, captions: CaptionSet, keys: Sequence[str], split: str | None) -> None:
        self._captions, self._matched = captions, captions.match(keys, report=False)
        self._scorers: dict[str | None, tuple[CiderD | None, dict[str, int]]] = {}
        self._split, self._members = split, set()
        self.keys = list(keys)
        """The photos' keys, or only those in the split if one was asked for."""
        if split is not None:
            self.keys = captions.split(self._matched, split)
            self._members = set(captions.split({it.name: it for it in captions.images}, split))
            self._members |= {self._matched[key].name for key in self.keys}

    def compare(self, key: str, caption: str) -> Comparison | None:
        if (image := self._matched.get(key)) is None:
            return None
        words, references = tokenize(caption), [tokenize(text) for text in image.captions]
        scores = score([words], [references], ["BLEU-4", "ROUGE-L"])
        cider, numbers = self._scorer(self._split or image.split)
        if cider is not None:
            scores = {"CIDEr": 100 * float(cider.score([words], [numbers[image.name]])[0])} | scores
        return Comparison(image.captions, scores, len(numbers))

    def _scorer(self, split: str | None) -> tuple[CiderD | None, dict[str, int]]:
        if split not in self._scorers:
            images = [
                image
                for image in self._captions.images
                if (image.name in self._members if self._split else image.split == split)
            ]
            corpus = [[tokenize(text) for text in image.captions] for image in images]
            cider = CiderD(corpus) if len(images) > 1 else None  # one image always scores 0
            self._scorers[split] = cider, {image.name: n for n, image in enumerate(images)}
        return self._scorers[split]
