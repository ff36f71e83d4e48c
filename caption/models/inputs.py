"""What a model reads: which views, made by which recipes, and which of their regions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from caption.models.batches import RegionBatch
from extract.store.manifest import ViewInfo
from extract.store.recipe import MAX_REGIONS
from extract.store.record import Record
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.settings import checks

_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


@dataclass(frozen=True)
class InputConfig:
    views: tuple[str, ...] = ()
    """The views that the model uses. By default, all of the store's."""
    primary: str | None = None
    """The view whose regions the UMV encoder keeps. By default the store's primary, if used. An
    AMV store's primary may be named though it is not used, to accept its boxes."""
    max_regions: int = 100
    """A detector's best regions are kept up to this many. Grids and given boxes are never cut."""
    image_summary: bool = False
    """Add each view's vector for the whole image (or else its regions' mean) as a region."""
    summary_only: bool = False
    """Read that vector and no other region, as a model that is trained on text alone must."""

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "max_regions")
        if self.summary_only and not self.image_summary:
            raise InputError("summary_only=true needs image_summary=true.")
        if len(set(self.views)) < len(self.views):
            raise InputError(f"The setting views names a view twice: {','.join(self.views)}.")


@dataclass(frozen=True)
class ModelInputs:
    config: InputConfig
    views: tuple[ViewInfo, ...]
    """The model's primary comes first."""
    box_source: ViewInfo | None
    """The view whose boxes all others pooled, which the model itself may not use. None in UMV."""

    def __post_init__(self) -> None:
        for view in self.views:
            if grid := self.grid(view):
                _check_region_count(math.prod(grid), view, "each image")

    @classmethod
    def choose(cls, store: FeatureStore, config: InputConfig) -> "ModelInputs":
        names = list(config.views or store.views)
        if not names:
            raise InputError(f"The store {store.path} is empty. Run extract-features first.")
        primary = config.primary or (store.primary if store.primary in names else names[0])
        source = store.info(store.primary) if store.mode == "amv" else None
        if primary not in names and not (source and source.name == primary):
            raise InputError(f"The primary {primary} is not among the views {', '.join(names)}.")
        names.sort(key=lambda name: name != primary)
        config = replace(config, views=tuple(names), primary=primary)
        if len(names) == 1 and (independent := store.independent_info(names[0])):
            return cls(config, (independent,), None)
        return cls(config, tuple(store.info(name) for name in names), source)

    @property
    def names(self) -> list[str]:
        return [view.name for view in self.views]

    @property
    def aligned(self) -> bool:
        """Whether all views have the same boxes: pooled in AMV, or the cells of equal grids."""
        first, *others = (view.recipe.grid for view in self.views)
        equal_grids = first is not None and all(grid == first for grid in others)
        return self.box_source is not None or equal_grids

    def renamed(self, names: Mapping[str, str]) -> "ModelInputs":
        """Return these inputs with the views that `names` lists under their new names."""

        def rename(view: ViewInfo) -> ViewInfo:
            return replace(view, name=names.get(view.name, view.name))

        views, primary = tuple(map(rename, self.views)), self.config.primary
        config = replace(
            self.config,
            views=tuple(view.name for view in views),
            primary=primary and names.get(primary, primary),
        )
        return ModelInputs(config, views, self.box_source and rename(self.box_source))

    def require_independence(self) -> None:
        """Refuse a single view that needs a detector for its boxes, unless `primary` names that."""
        (view, *others), source = self.views, self.box_source
        if others or view.imported or not source or not source.recipe.ranked:
            return
        if source.name != self.config.primary:
            raise InputError(
                f"In this AMV store {view.name} has the boxes of {source.name}, so the model would "
                f"need {source.name} too. For a model of {view.name} alone, run extract-features "
                f"--backbones {view.name} --out NEW. To keep these boxes, add --set "
                f"primary={source.name}."
            )

    def source_of(self, view: ViewInfo) -> ViewInfo:
        """Return the view that chose `view`'s regions."""
        return self.box_source or view

    def grid(self, view: ViewInfo) -> tuple[int, int] | None:
        """Return the rows and columns of `view`'s regions, if they are the cells of a grid."""
        return self.source_of(view).recipe.grid

    def mismatch(self, store: FeatureStore, view: ViewInfo) -> str | None:
        """Say how the store's `view` differs from the one that the model learnt, if it does."""
        if view.name not in store.views:
            return f"it has no view {view.name}, only {', '.join(store.views)}"
        if (independent := store.independent_info(view.name)) and not view.differences(independent):
            return None
        ours = self.source_of(view)
        theirs = store.info(store.primary if store.mode == "amv" else view.name)
        if ours.name != theirs.name:
            return f"its {view.name} has the regions of {theirs.name}, not of {ours.name}"
        for expected in (view, ours):
            stored = store.info(expected.name)
            if expected.imported and not stored.imported and expected.width == stored.width:
                continue  # the import named this view, which is all that is known of it
            if found := expected.differences(stored):
                return f"its {expected.name} has another recipe, where {found}"
        return None

    def regions(self, view: ViewInfo, record: Record) -> tuple[np.ndarray, np.ndarray]:
        """Return the features that the model reads, and their boxes as fractions of the image."""
        regions = record.regions
        kept = slice(self.config.max_regions if self.source_of(view).recipe.ranked else None)
        features = regions.features[kept]
        _check_region_count(len(features), view, record.key)
        if regions.boxes is None or record.image_size is None:
            boxes = _WHOLE_IMAGE.repeat(len(features), axis=0)
        else:
            boxes = regions.boxes[kept] / np.array(record.image_size[::-1] * 2, np.float32)
        if not self.config.image_summary:
            return features, boxes
        summary = regions.summary
        if summary is None:
            summary = features.mean(axis=0, dtype=np.float32).astype(features.dtype)
        if self.config.summary_only:
            return summary[None], _WHOLE_IMAGE
        return np.concatenate([summary[None], features]), np.concatenate([_WHOLE_IMAGE, boxes])

    def batch(self, images: Sequence[Mapping[str, Record]]) -> list[RegionBatch]:
        """Pack the images' regions into one batch per view."""
        batches = []
        for view in self.views:
            parts = [self.regions(view, records[view.name]) for records in images]
            batches.append(RegionBatch.of([x for x, _ in parts], [boxes for _, boxes in parts]))
        return batches


def _check_region_count(count: int, view: ViewInfo, image: str) -> None:
    if count > MAX_REGIONS:
        raise InputError(
            f"The view {view.name} gives {count:,} regions of {image}, above a model's limit of "
            f"{MAX_REGIONS:,}. Use a smaller --grid-size, fewer --boxes, or a lower max_regions."
        )


def read_records(store: FeatureStore, key: str, views: Sequence[str]) -> dict[str, Record]:
    return {view: store.read(key, view) for view in views}
