"""What the two pages add to `Evaluator`, which computes all their scores."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from caption.data import CaptionedImage, CaptionSet
from caption.metrics import MATCH
from caption.metrics.evaluation import Evaluator, Key, Matcher
from extract.images.identity import PresentPhoto
from extract.images.listing import ImageFile

log = logging.getLogger(__name__)

WITH_REFERENCES = "CIDEr", "BLEU-4", "ROUGE-L"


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
        self._matched = captions.match(keys, report=False)
        self.keys = list(keys) if split is None else captions.split(self._matched, split)
        """The photos' keys, or only those in the split if one was asked for."""
        self._splits: dict[str | None, dict[str, CaptionedImage]] = {}
        if split is None:
            for image in captions.images:
                self._splits.setdefault(image.split, {})[image.name] = image
        else:
            every = {image.name: image for image in captions.images}
            names = [*captions.split(every, split), *(self._matched[k].name for k in self.keys)]
            self._splits[split] = {name: every[name] for name in names}

    def compare(self, written: Mapping[str, str]) -> dict[str, Comparison]:
        """Score the captions of those photos that have references."""
        keys = {self._matched[key].name: key for key in written if key in self._matched}
        comparisons = {}
        for images in self._splits.values():
            if not (shown := [name for name in keys if name in images]):
                continue
            results: dict[Key, str] = {name: written[keys[name]] for name in shown}
            metrics = WITH_REFERENCES[len(images) == 1 :]  # one image's CIDEr is always 0
            scored = CaptionSet(images[name] for name in shown)
            unscored = [image for name, image in images.items() if name not in results]
            (evaluation,) = Evaluator(metrics, scored, unscored=unscored).evaluate(results)
            for row in evaluation.per_image():
                image, scores = images[row["image"]], {metric: row[metric] for metric in metrics}
                comparisons[keys[image.name]] = Comparison(image.captions, scores, len(images))
        return comparisons


class RecordedMatcher:
    """A `Matcher` that takes the results' own `match`, and loads a view only for those without."""

    def __init__(
        self,
        photos: Mapping[Key, ImageFile],
        rows: Mapping[Key, Mapping[str, Any]],
        load_matcher: Callable[[], Matcher],
    ) -> None:
        """`rows` are the fields of the results whose captions are still as they were scored."""
        self._photos, self._matcher = photos, cache(load_matcher)
        scores = ((photos[key], _recorded(rows[key], photos[key])) for key in rows if key in photos)
        self._recorded = {photo.key: score for photo, score in scores if math.isfinite(score)}
        if self._recorded:
            log.info("Reusing the match of %d of %d results.", len(self._recorded), len(photos))

    def photos(self, keys: Collection[Key]) -> dict[Key, str]:
        pictured = {key: self._photos[key].key for key in keys if key in self._photos}
        known = {key: photo for key, photo in pictured.items() if photo in self._recorded}
        others = [key for key in pictured if key not in known]
        return known | dict(self._matcher().photos(others)) if others else known

    def scores(self, photos: Sequence[str], captions: Sequence[str]) -> np.ndarray:
        scores = np.array([self._recorded.get(photo, math.nan) for photo in photos])
        if rows := np.flatnonzero(np.isnan(scores)).tolist():
            unscored = [photos[row] for row in rows], [captions[row] for row in rows]
            scores[rows] = self._matcher().scores(*unscored)
        return scores


def _recorded(row: Mapping[str, Any], photo: ImageFile) -> float:
    """Return a result's `match`, or NaN if it has none or its photo has changed since."""
    with suppress(KeyError, TypeError, ValueError):
        score = float(row[MATCH])
        if "digest" not in row or row["digest"] == PresentPhoto(photo.path).digest:
            return score
    return math.nan
