"""A store's features with their captions, for a model or a training loop of your own.

Shapes: B images, R regions, W feature width.
"""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from caption.data import CaptionFiles, Captions
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName


class FeatureDataset(Dataset[dict[str, Any]]):
    """One item for each captioned image of a store, or of one `split` as training makes it.

    An item has the image's `key`, its `captions`, and in float32 its `features` [R, W] and its
    `summary` [W]. For a view with no summary of its own, that is the mean of the regions.
    Without `captions` or `split`, every image is an item and has no captions.

    >>> dataset = FeatureDataset("features", "captions.csv", split="train")
    >>> loader = DataLoader(dataset, batch_size=32, num_workers=2, collate_fn=dataset.collate)
    """

    def __init__(
        self,
        features: PathName | FeatureStore,
        captions: Captions | None = None,
        *,
        split: str | None = None,
        view: str | None = None,
        image_column: str | None = None,
        caption_column: str | None = None,
        encoding: str | None = None,
    ) -> None:
        if not isinstance(features, str | PathLike | FeatureStore):
            raise InputError(f"features takes a store or its path, not {features!r:.60}.")
        self.store = features if isinstance(features, FeatureStore) else FeatureStore(features)
        self.view = view or self.store.primary
        self.keys = self.store.keys([self.view])
        self.captions: dict[str, tuple[str, ...]] = {}
        files = CaptionFiles.of(captions, image_column, caption_column, split, encoding)
        if files.wanted:
            references = files.read(self.keys)
            matched = references.match(self.keys)
            self.keys = references.split(matched, split) if split else list(matched)
            self.captions = {key: matched[key].captions for key in self.keys}

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> dict[str, Any]:
        key = self.keys[index]
        regions = self.store.read(key, self.view).regions
        features = torch.tensor(regions.features, dtype=torch.float32)
        summary = features.mean(0) if regions.summary is None else torch.tensor(regions.summary)
        captions = self.captions.get(key, ())
        return {"key": key, "features": features, "summary": summary.float(), "captions": captions}

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Pad `features` to [B, R, W] with zeros. `mask` [B, R] is True for the real regions."""
        batch = {name: [item[name] for item in items] for name in items[0]}
        features = pad_sequence(batch["features"], batch_first=True)
        counts = torch.tensor([len(regions) for regions in batch["features"]])
        mask = torch.arange(features.shape[1]) < counts[:, None]
        return batch | {
            "features": features,
            "summary": torch.stack(batch["summary"]),
            "mask": mask,
        }
