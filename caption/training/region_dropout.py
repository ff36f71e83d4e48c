"""Leaving regions out of a microbatch: the same ones as if the batch were whole."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from caption.models.batches import RegionBatch
from caption.models.inputs import ModelInputs
from caption.training.microbatches import Microbatch
from extract.store.manifest import ViewInfo
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore


class RegionDropout:
    def __init__(
        self, share: float, inputs: ModelInputs, store: FeatureStore, keys: Sequence[str]
    ) -> None:
        """`keys` are the corpus's. Those that the store lacks are sentences, of one region."""
        self.share, self.inputs, self._counts = share, inputs, []
        for view in inputs.views:
            table, stored = store.table(view.name), np.ones(len(keys), np.int64)
            photos = [key in table.rows for key in keys]
            stored[photos] = table.column("regions", list(compress(keys, photos)))
            self._counts.append(self._regions_read(view, stored))

    def batch(
        self, microbatch: Microbatch, images: Sequence[Mapping[str, Record]]
    ) -> list[RegionBatch]:
        """Return a batch per view. Aligned views lose the same regions, and a summary stays."""
        inputs, batches = self.inputs, []
        for number, view in enumerate(inputs.views):
            generator = np.random.default_rng([*microbatch.seed, 0 if inputs.aligned else number])
            # Each region of the whole batch takes one draw, so skip the earlier microbatches'.
            generator.random(self._counts[number][microbatch.whole[: microbatch.rows.start]].sum())
            features, boxes = [], []
            for records in images:
                x, corners = inputs.regions(view, records[view.name])
                ranks = generator.random(len(x))
                if inputs.config.image_summary:
                    ranks[0] = -1
                kept = ranks.argsort()[: len(x) - int(len(x) * self.share)]
                features.append(x[kept])
                boxes.append(corners[kept])
            batches.append(RegionBatch.of(features, boxes))
        return batches

    def _regions_read(self, view: ViewInfo, stored: np.ndarray) -> np.ndarray:
        """Count the regions that the model reads of images that have `stored` regions."""
        sizes, which = np.unique(stored, return_inverse=True)
        blanks = (Record("", Regions(np.zeros((size, 1), np.float16))) for size in sizes)
        return np.array([len(self.inputs.regions(view, blank)[0]) for blank in blanks])[which]
