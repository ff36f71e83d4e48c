"""The stores of an experiment: one where views have their own regions, and one per AMV primary."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caption.saving.saved_model import ModelSpec
from extract.images.listing import list_images
from extract.store.manifest import view_folder
from extract.store.store import FeatureStore
from multiview_core.files.atomic import exclusive
from multiview_core.jobs.skipped import Skipped
from pipelines.experiment.plan import PER_VIEW_KEYS, ExperimentPlan
from pipelines.experiment.rows import StoreNeed, plain_name
from pipelines.jobs.extraction import extract_features
from pipelines.jobs.steps import Steps


@dataclass(frozen=True)
class Stores:
    plan: ExperimentPlan
    out: Path
    steps: Steps

    def path(self, box_source: str | None) -> Path:
        name = f"features-amv-{plain_name(box_source)}" if box_source else "features"
        return self.plan.features or self.out / name

    def keys(self) -> list[str]:
        """Return the keys of the plan's photos, extracted or not."""
        if not (features := self.plan.features):
            return [image.key for image in list_images(self.plan.images, self.plan.exclude)]
        store, rows = FeatureStore(features), self.plan.needed_rows
        return store.keys(list({view: None for row in rows for view in row.need.views}))

    def extract(self, shard: str | None = None) -> list[Skipped]:
        """Add what the plan's rows need to the stores. Other processes wait their turn."""
        needs = [row.need for row in self.plan.needed_rows if row.need.views]
        if self.plan.features:
            return []
        skipped: list[Skipped] = []
        self.out.mkdir(parents=True, exist_ok=True)
        with exclusive(self.out / ".extraction.lock", "Waiting for another extraction.", wait=True):
            for source in sorted({need.box_source for need in needs}, key=lambda name: name or ""):
                if source:
                    self._copy_primary(source)
                for job in self._jobs(
                    source, [need for need in needs if need.box_source == source]
                ):
                    found = extract_features(
                        self.plan.images, self.path(source), shard=shard, **job
                    )
                    skipped += found.skipped
        return list(dict.fromkeys(skipped))

    def _jobs(self, box_source: str | None, needs: list[StoreNeed]) -> Iterable[dict[str, Any]]:
        """Yield the keywords of the extractions that fill one store: saved models' come first."""
        views = dict.fromkeys(view for need in needs for view in need.views)
        layout = {"mode": "amv" if box_source else "umv", "primary": box_source}
        for model in dict.fromkeys(need.model for need in needs if need.model):
            names = ModelSpec.read(model).inputs.names
            if not FeatureStore.exists(self.path(box_source)):
                FeatureStore.create(
                    self.path(box_source), str(layout["mode"]), box_source or names[0]
                )
            shared = ("exclude", "weights", "workers", "device", "precision")
            keywords = self._keywords(names).items()
            yield {"model": model, **{key: value for key, value in keywords if key in shared}}
            views = {view: None for view in views if view not in names}
        if views:
            yield {"backbones": list(views), **layout, **self._keywords(views)}

    def _keywords(self, views: Iterable[str]) -> dict[str, Any]:
        keywords: dict[str, Any] = {"device": self.steps.device, "precision": self.steps.precision}
        keywords |= {"exclude": self.plan.exclude, **self.plan.extraction}
        for key in keywords.keys() & PER_VIEW_KEYS:
            keywords[key] = {view: value for view, value in keywords[key].items() if view in views}
        return keywords

    def _copy_primary(self, view: str) -> None:
        """Begin an AMV store with its primary's finished features, which both modes share."""
        own, aligned = self.path(None), self.path(view)
        if aligned.exists() or not FeatureStore.exists(own) or view not in FeatureStore(own).views:
            return
        unfinished = aligned.with_name(f".{aligned.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        FeatureStore.create(unfinished, "amv", view)
        shutil.copytree(view_folder(own, view), view_folder(unfinished, view))
        unfinished.rename(aligned)
