"""Scoring generated captions against reference captions, or against their photos."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from caption.data import CaptionedImage, CaptionSet
from caption.metrics import MATCH, measure
from caption.metrics.statistics import Difference, Statistic
from caption.text.scoring import announce_unspaced, tokenize
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

log = logging.getLogger(__name__)

FEW_IMAGES = 30

Key = str | int
Results = Mapping[Key, str]
"""One generated caption for each image, by its key or its COCO id."""


class Matcher(Protocol):
    """The score `match` needs a view, so it comes from outside stage two."""

    def photos(self, keys: Collection[Key]) -> Mapping[Key, str]:
        """Return the photo of each key that has a readable one."""

    def scores(self, photos: Sequence[str], captions: Sequence[str]) -> np.ndarray:
        """Return how well each caption matches its photo."""


@dataclass(frozen=True)
class Evaluation:
    captions: Results
    """The results that were scored, in the order of the statistics' rows."""
    references: Mapping[Key, Sequence[str]]
    statistics: dict[str, Statistic]
    unmatched: list[Key]
    """The results that lack references or a photo, and so count in no score."""

    @property
    def scores(self) -> dict[str, float]:
        return {name: statistic.score for name, statistic in self.statistics.items()}

    def per_image(self) -> list[dict[str, Any]]:
        columns = {name: metric.per_image.tolist() for name, metric in self.statistics.items()}
        return [
            {"image": key, "caption": caption} | {name: columns[name][row] for name in columns}
            for row, (key, caption) in enumerate(self.captions.items())
        ]

    def difference_from(self, baseline: "Evaluation") -> dict[str, Difference]:
        """Compare this with another evaluation from the same call of `Evaluator.evaluate`."""
        return {
            name: Difference.between(statistic, baseline.statistics[name])
            for name, statistic in self.statistics.items()
        }


@dataclass(frozen=True)
class _Selection:
    """The results of one system that can be scored."""

    results: Results
    keys: dict[str, Key]
    """Their keys, by the image's name in the references or among the photos."""
    images: Mapping[Key, CaptionedImage]
    photos: Mapping[Key, str]
    unmatched: list[Key]


@dataclass(frozen=True)
class Evaluator:
    metrics: Sequence[str]
    references: CaptionSet | None
    split: str | None = None
    matcher: Matcher | None = None
    unscored: Sequence[CaptionedImage] = ()
    """More images whose references count when CIDEr weighs words by their rarity."""

    def evaluate(self, *systems: Results) -> list[Evaluation]:
        """Score each system. Several are scored on the images that they all have."""
        selections = [self._select(results) for results in systems]
        common = set.intersection(*(set(selection.keys) for selection in selections))
        names = [name for name in selections[0].keys if name in common]
        if not names:
            raise InputError("The results have no image in common that can be scored.")
        if lacking := sorted(
            {name for selection in selections for name in selection.keys} - common
        ):
            log.warning(
                "Images that only some of the results have, left out of all their scores: %d (%s)",
                *(len(lacking), show_keys(lacking)),
            )
        if len(systems) > 1 and len(names) < FEW_IMAGES:
            log.warning("Intervals from only %d images are too narrow to trust.", len(names))
        return [self._score(selection, names) for selection in selections]

    def _select(self, results: Results) -> _Selection:
        images: Mapping[Key, CaptionedImage] = {}
        photos: Mapping[Key, str] = {}
        keys, unmatched = list(results), list[Key]()
        if self.references:
            images = self.references.match(results, report=False)
            unmatched += _left_out(keys, images, "reference captions")
            keys = self._in_split(self.references, images)
        if self.matcher:
            photos = self.matcher.photos(keys)
            unmatched += _left_out(keys, photos, "readable photo")
            keys = [key for key in keys if key in photos]
        names = {images[key].name if images else photos[key]: key for key in keys}
        return _Selection(results, names, images, photos, unmatched)

    def _in_split(self, references: CaptionSet, images: Mapping[Key, CaptionedImage]) -> list[Key]:
        if self.split is None:
            return list(images)
        whole = set(
            references.split({image.name: image for image in references.images}, self.split)
        )
        keys = [key for key, image in images.items() if image.name in whole]
        keys = keys or references.split(images, self.split)  # it explains why none is in the split
        if missing := sorted(whole - {images[key].name for key in keys}):
            log.warning(
                "Images of the %s split with no result, left out of the scores: %d of %d (%s)",
                *(self.split, len(missing), len(whole), show_keys(missing)),
            )
        return keys

    def _score(self, selection: _Selection, names: Sequence[str]) -> Evaluation:
        keys = [selection.keys[name] for name in names]
        captions = {key: selection.results[key] for key in keys}
        references = {key: selection.images[key].captions for key in keys if selection.images}
        candidates, statistics = list(map(tokenize, captions.values())), {}
        if empty := [key for key, words in zip(keys, candidates, strict=True) if not words]:
            log.warning(
                "Results with no words, scored as such: %d (%s)", len(empty), show_keys(empty)
            )
        if metrics := [name for name in self.metrics if name != MATCH]:
            words = [list(map(tokenize, texts)) for texts in references.values()]
            announce_unspaced(text for texts in references.values() for text in texts)
            log.info(
                "Scoring %d of %d results against %d reference captions.",
                *(len(keys), len(selection.results), sum(map(len, words))),
            )
            unscored = [list(map(tokenize, image.captions)) for image in self.unscored]
            statistics = measure(candidates, words, metrics, unscored)
        if self.matcher:
            photos = [selection.photos[key] for key in keys]
            statistics[MATCH] = Statistic.mean_of(self.matcher.scores(photos, [*captions.values()]))
        ordered = {name: statistics[name] for name in self.metrics}
        return Evaluation(captions, references, ordered, selection.unmatched)


def log_gain(gain: Difference, images: int, split: str) -> None:
    """Log a fine-tuned model's gain in CIDEr over the model that it started from."""
    if images < 2:  # CIDEr weighs words by how rare they are among the images
        log.info("The %s split has one image, which cannot show what fine-tuning gained.", split)
        return
    log.info(
        "Gain over the starting model, in CIDEr on %d %s images, with a 95%% interval: %s.%s",
        *(images, split, gain),
        " On so few images, the true interval is wider." if images < FEW_IMAGES else "",
        extra={"event": "gain", "fields": asdict(gain) | {"images": images, "split": split}},
    )


def _left_out(keys: Sequence[Key], found: Collection[Key], what: str) -> list[Key]:
    if lacking := [key for key in keys if key not in found]:
        log.warning(
            "Results with no %s, left out of the scores: %d of %d (%s)",
            *(what, len(lacking), len(keys), show_keys(lacking)),
        )
    return lacking
