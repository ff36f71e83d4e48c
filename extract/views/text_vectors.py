"""Sentences' vectors from a view's text tower, which are computed once and kept in the cache."""

import logging
from collections.abc import Sequence

import numpy as np

from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions, content_hash
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from extract.views.recipes import rebuild_view
from multiview_core.errors import InputError
from multiview_core.jobs.progress import track
from multiview_core.speed.hardware import CPU, Hardware
from multiview_core.weights.search import cache_folder

log = logging.getLogger(__name__)

BATCH_SIZE = 256
_VIEW = "text"


def text_vectors(view: ViewInfo, sentences: Sequence[str], hardware: Hardware) -> np.ndarray:
    """Return a float16 row for each sentence. They are kept in a store for each set of weights."""
    if view.imported:
        raise InputError(f"{view.name} holds imported features, so it has no text tower.")
    path = cache_folder() / "text-vectors" / view.recipe.weights[:16]
    keys = {sentence: content_hash(sentence.encode()) for sentence in sentences}
    store = FeatureStore.create(path, "umv", _VIEW)
    store.add_view(ViewInfo(_VIEW, Recipe(width=view.width)))
    if wanted := set(keys.values()).difference(store.keys()):
        tower = rebuild_view(view, None, CPU).text_tower(hardware)
        missing = [sentence for sentence, key in keys.items() if key in wanted]
        log.info("Computing %s sentences' vectors, to keep in %s.", f"{len(missing):,}", path)
        with StoreWriter(store) as writer, track("Reading", len(missing), "sentences") as advance:
            for start in range(0, len(missing), BATCH_SIZE):
                batch = missing[start : start + BATCH_SIZE]
                for sentence, vector in zip(batch, tower(batch), strict=True):
                    writer.add({_VIEW: Record(keys[sentence], Regions(vector[None]))})
                advance(len(batch))
    return np.concatenate([store.read(keys[sentence]).regions.features for sentence in sentences])
