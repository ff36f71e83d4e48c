"""`match`: 100 times the cosine of a photo and a caption in `siglip2`, as in CLIPScore (Hessel et
al., 2021). It finds wrong captions without references."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

from caption.inference.writer import Features
from caption.metrics.evaluation import Key
from caption.saving.saved_model import SavedModel
from extract.images.listing import ImageFile
from extract.store.store import FeatureStore
from extract.views.recipes import rebuild_view
from multiview_core.errors import InputError
from multiview_core.files.keys import match_keys, show_keys
from multiview_core.jobs.progress import track, tracked
from multiview_core.jobs.skipped import Skipped, log_skipped
from multiview_core.speed.hardware import CPU, Hardware
from pipelines.models.locating import GENERAL
from pipelines.models.sources import PhotoSource, StoreSource

VIEW = "siglip2"
PAIRS_AT_ONCE = 64
"""Progress is shown after this many captions."""


def matching_model(models: Sequence[SavedModel], stores: Sequence[Path]) -> SavedModel:
    """Return a model whose features hold the summary that `match` needs. If one of `models` has it,
    no view runs twice. Otherwise `general` lends its recipe."""
    if stores and not any(VIEW in FeatureStore(path).views for path in stores):
        raise InputError(f"match needs the photos themselves, or a store with the view {VIEW}.")
    general = SavedModel.load(GENERAL, CPU)
    wanted = general.spec.inputs.views[0].recipe
    for model in models:
        for view in model.spec.inputs.views:
            made_with = view.name, view.recipe.weights, view.recipe.preprocessing
            if made_with == (VIEW, wanted.weights, wanted.preprocessing):
                return model
    return general


def photos_of(results: Collection[Key], photos: Collection[str]) -> dict[Key, str]:
    """Pair the keys of results with those of photos, or raise an error if none pairs."""
    if not (found := match_keys(results, photos)):
        raise InputError(
            f"No result matches a photo. The results are for {show_keys(results)}; the photos are "
            f"{show_keys(photos)}."
        )
    return found


class MatchScorer:
    def __init__(
        self, model: SavedModel, source: PhotoSource | StoreSource, hardware: Hardware
    ) -> None:
        """`model` is from `matching_model`, and is the last of the models that `source` serves."""
        if isinstance(source, PhotoSource):
            view = source.view(-1, VIEW)
        else:
            view = rebuild_view(
                next(v for v in model.spec.inputs.views if v.name == VIEW), None, CPU
            )
        self._text_tower = view.text_tower(hardware)

    @staticmethod
    def summary(features: Features) -> np.ndarray:
        return np.array(features[-1][VIEW].regions.summary)

    def __call__(self, summaries: Sequence[np.ndarray], captions: Sequence[str]) -> np.ndarray:
        distinct = list(dict.fromkeys(captions))
        photos = np.array(summaries, float)
        texts = self._text_tower(distinct)[list(map(distinct.index, captions))]
        lengths = np.linalg.norm(photos, axis=1) * np.linalg.norm(texts, axis=1)
        return 100 * (photos * texts).sum(axis=1) / lengths


class PhotoMatcher:
    """The `Matcher` of an evaluation. It reads each photo once, however many systems it scores."""

    def __init__(
        self,
        photos: Sequence[ImageFile],
        store: Path | None,
        hardware: Hardware,
        weights: Mapping[str, Path] | None = None,
        workers: int | None = None,
    ) -> None:
        """The features come from `store` if there is one, and else from `photos`."""
        self._model, self._hardware = matching_model([], [store] if store else []), hardware
        self._files = {photo.key: photo for photo in photos}
        self._source: PhotoSource | StoreSource = (
            StoreSource([self._model], [store])
            if store
            else PhotoSource([self._model], weights or {}, hardware, workers=workers)
        )
        self._summaries: dict[str, np.ndarray] = {}

    @cached_property
    def _scorer(self) -> MatchScorer:
        return MatchScorer(self._model, self._source, self._hardware)

    def photos(self, keys: Collection[Key]) -> dict[Key, str]:
        source = self._source
        known = source.keys if isinstance(source, StoreSource) else self._files
        found = photos_of(keys, known)
        new = [key for key in found.values() if key not in self._summaries]
        if isinstance(source, StoreSource):
            items = source.read(new)
        else:
            items = source.read((self._files[key], None) for key in new)
        with closing(items):
            for item in tracked("Reading photos", items, len(new)):
                if isinstance(item, Skipped):
                    log_skipped(item)
                else:
                    self._summaries[item[0]] = MatchScorer.summary(item[1])
        return {key: photo for key, photo in found.items() if photo in self._summaries}

    def scores(self, photos: Sequence[str], captions: Sequence[str]) -> np.ndarray:
        summaries, scores = [self._summaries[photo] for photo in photos], []
        with track("Matching", len(photos), "captions") as advance:
            for start in range(0, len(photos), PAIRS_AT_ONCE):
                part = slice(start, start + PAIRS_AT_ONCE)
                scores.append(self._scorer(summaries[part], captions[part]))
                advance(len(scores[-1]))
        return np.concatenate(scores)
