"""Sentences' vectors from a view's text tower, which are computed once and kept in the cache."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from extract.store.manifest import STORE_MANIFEST, ViewInfo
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
    vectors: dict[str, np.ndarray] = {}
    if (path / STORE_MANIFEST).exists() and _VIEW in (store := FeatureStore(path)).views:
        kept = set(store.keys()).intersection(keys.values())
        vectors = {key: store.read(key).regions.features for key in kept}
    if missing := [sentence for sentence, key in keys.items() if key not in vectors]:
        tower = rebuild_view(view, None, CPU).text_tower(hardware)
        with (
            _keeping(path, view.width) as keep,
            track("Reading", len(missing), "sentences") as advance,
        ):
            for start in range(0, len(missing), BATCH_SIZE):
                batch = missing[start : start + BATCH_SIZE]
                for sentence, vector in zip(batch, tower(batch), strict=True):
                    regions = Regions(vector[None]).rounded()
                    vectors[keys[sentence]] = regions.features
                    keep({_VIEW: Record(keys[sentence], regions)})
                advance(len(batch))
    return np.concatenate([vectors[keys[sentence]] for sentence in sentences])


@contextmanager
def _keeping(path: Path, width: int) -> Iterator[Callable[[dict[str, Record]], object]]:
    """Yield a function that keeps a vector, unless the cache is read-only, as a container's is."""
    if not os.access(next(filter(Path.exists, (path, *path.parents))), os.W_OK):
        log.info("Computing sentences' vectors, which the read-only %s cannot keep.", path)
        yield lambda records: None
        return
    log.info("Computing sentences' vectors, to keep in %s.", path)
    store = FeatureStore.create(path, "umv", _VIEW)
    store.add_view(ViewInfo(_VIEW, Recipe(width=width)))
    with StoreWriter(store) as writer:
        yield writer.add
