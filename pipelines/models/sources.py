"""The features that models need, from stores or computed from photos."""

import json
import logging
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from caption.inference.writer import Features
from caption.models.inputs import read_records
from caption.saving.saved_model import SavedModel
from caption.training.loading import read_ahead
from extract.extraction.boxes import NO_BOXES
from extract.extraction.extractor import Extracted, Extractor, Task
from extract.images.listing import ImageFile
from extract.store.manifest import ViewInfo
from extract.store.record import SourceFile
from extract.store.store import FeatureStore
from extract.views.base import View
from extract.views.recipes import rebuild_view, takes_given_boxes
from multiview_core.errors import InputError
from multiview_core.jobs.skipped import Skipped, read_skipped
from multiview_core.speed.hardware import Hardware

log = logging.getLogger(__name__)

Item = tuple[str, Features] | Skipped


class StoreSource:
    """Each model reads from the first store that has its views, made by its recipes."""

    def __init__(self, models: Sequence[SavedModel], paths: Sequence[Path]) -> None:
        stores = [FeatureStore(path) for path in paths]
        self._readers = [(_store_for(model, stores), model.spec.inputs.names) for model in models]
        self._complete = set.intersection(*(set(s.keys(views)) for s, views in self._readers))
        known = (store.table(view).rows for store, views in self._readers for view in views)
        self.keys = sorted(set().union(*known))
        if not self.keys:
            raise InputError(f"There are no images in {', '.join(map(str, paths))}.")
        self.unreadable = {item.image for path in paths for item in read_skipped(path)}

    def source_of(self, key: str) -> SourceFile | None:
        """Describe the photo behind the features, unless they were imported."""
        store, views = self._readers[0]
        entry = store.table(views[0]).entry(key)
        return entry.source if entry and entry.source.digest else None

    def read(self, keys: Iterable[str]) -> Generator[Item, None, None]:
        def load(key: str) -> Item:
            if key not in self._complete:
                return Skipped(key, "the store lacks one of the model's views of it")
            return key, [read_records(store, key, views) for store, views in self._readers]

        return read_ahead(load, keys, threads=2)


def _store_for(model: SavedModel, stores: Sequence[FeatureStore]) -> FeatureStore:
    inputs, refusals = model.spec.inputs, []
    for store in stores:
        reason = next(filter(None, (inputs.mismatch(store, view) for view in inputs.views)), None)
        if reason is None:
            for view in inputs.views:
                if view.imported and not store.info(view.name).imported:
                    log.warning(
                        "%s was trained on imported %s features, whose exact recipe is unknown.",
                        *(model.path, view.name),
                    )
            return store
        refusals.append(f"{store.path}: {reason}")
    raise InputError(
        f"The model {model.path} cannot read the store {'; nor '.join(refusals)}. Give it the "
        "photos themselves, or a store extracted with the settings of its training."
    )


class PhotoSource:
    """Rebuilds the models' views from their recipes. Each distinct view runs once per photo."""

    def __init__(
        self,
        models: Sequence[SavedModel],
        weights: Mapping[str, Path],
        hardware: Hardware,
        given_boxes: bool = False,
        workers: int | None = None,
    ) -> None:
        self._given_boxes = given_boxes
        self._labels: dict[str, str] = {}
        self._infos: dict[str, ViewInfo] = {}
        self._members: list[dict[str, str]] = []  # each model's views, from name to label
        box_sources, names = {}, set()
        for model in models:
            inputs, labels = model.spec.inputs, {}
            for view in inputs.views:
                source = inputs.source_of(view)
                names |= {view.name, source.name}
                if takes_given_boxes(source) and not given_boxes:
                    raise InputError(
                        f"{model.path} was trained on boxes from --boxes, so it needs --boxes for "
                        "these photos too."
                    )
                pools = source.name != view.name and not given_boxes
                labels[view.name] = self._label(view, source if pools else None)
                if pools:
                    box_sources[labels[view.name]] = self._label(source, None)
            self._members.append(labels)
        if unknown := weights.keys() - names:
            raise InputError(
                f"--weights names {min(unknown)}, but the views are {', '.join(sorted(names))}."
            )
        views = {
            label: rebuild_view(info, weights.get(info.name), hardware.device)
            for label, info in self._infos.items()
        }
        self.extractor = Extractor(views, box_sources, hardware, workers)

    def view(self, model: int, name: str) -> View:
        """Return a loaded view of the model with this index."""
        return self.extractor.views[self._members[model][name]]

    def task(self, image: ImageFile, boxes: np.ndarray | None = None) -> Task:
        return Task(image, tuple(self._infos), boxes)

    def features(self, extracted: Extracted) -> Features:
        return [{name: extracted[label] for name, label in one.items()} for one in self._members]

    def read(
        self, photos: Iterable[tuple[ImageFile, np.ndarray | None]]
    ) -> Generator[Item, None, None]:
        boxless: list[Skipped] = []

        def tasks() -> Iterator[Task]:
            for image, boxes in photos:
                if boxes is None and self._given_boxes:
                    boxless.append(Skipped(image.key, NO_BOXES))
                else:
                    yield self.task(image, boxes)

        with closing(self.extractor.run(tasks())) as results:
            for result in results:
                if isinstance(result, Skipped):
                    yield result
                else:
                    yield next(iter(result.values())).key, self.features(result)
        yield from boxless

    def _label(self, view: ViewInfo, source: ViewInfo | None) -> str:
        """Return a name that two views share only if they give the same features."""
        recipes = [info.recipe.to_json() for info in (view, source) if info]
        identity = json.dumps([view.name, *recipes], sort_keys=True)
        if identity not in self._labels:
            namesakes = sum(info.name == view.name for info in self._infos.values())
            self._labels[identity] = f"{view.name} ({namesakes + 1})" if namesakes else view.name
            self._infos[self._labels[identity]] = view
        return self._labels[identity]
