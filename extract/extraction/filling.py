"""Filling a feature store from images: the work of `extract-features`."""

import logging
import math
import shutil
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from extract.extraction.boxes import read_boxes
from extract.extraction.cluster import Cluster, first_file
from extract.extraction.extractor import Extracted, Extractor, Task
from extract.extraction.options import ExtractionOptions
from extract.extraction.places import Places
from extract.extraction.planning import Planner
from extract.images.listing import ImageFile
from extract.store.maintenance import remove, tidy
from extract.store.manifest import ViewInfo
from extract.store.recipe import GIVEN_BOXES, PRIMARY_BOXES
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from extract.views.base import View, ViewRequest
from extract.views.recipes import describe_view, rebuild_view, recorded_weights, takes_given_boxes
from extract.views.registry import DEFAULT_VIEWS, load_each, load_view
from multiview_core.errors import InputError
from multiview_core.files.keys import match_keys, show_keys
from multiview_core.jobs.runner import Job, run_job
from multiview_core.jobs.skipped import Skipped
from multiview_core.speed.hardware import CPU, Hardware
from multiview_core.weights.search import WeightsSearch

log = logging.getLogger(__name__)

Results = Generator[Extracted | Skipped, None, None]
Missing = tuple[ImageFile, tuple[str, ...]]
"""An image, and the views of it that the store lacks."""


@dataclass(frozen=True)
class ExtractionResult:
    extracted: int
    """Images that had a view computed in this run."""
    already_done: int
    skipped: list[Skipped]


def extract_to_store(
    images: Sequence[ImageFile],
    out: Path,
    options: ExtractionOptions,
    recipes: Mapping[str, ViewInfo],
    hardware: Hardware,
    cluster: Cluster | None,
) -> ExtractionResult:
    """Add what the store lacks. Views in `recipes` are rebuilt as a model has recorded them."""
    keys = [image.key for image in images]
    boxes = read_boxes(Path(options.boxes), keys) if options.boxes else None
    # With a cluster, views load here only to learn their recipes.
    store, views, wanted = _open(
        out, options, recipes, CPU if cluster else hardware.device, hardware
    )
    log.info(
        "Views: %s (%s, primary %s), on %s.",
        *(", ".join(wanted), store.mode, store.primary, hardware.device),
    )
    planner = Planner(store, wanted, boxes)
    summary = run_job(ExtractionJob(images, planner, options, views, hardware, cluster))
    for view in store.views:
        store.table(view).require_whole(options.part)
    return ExtractionResult(*summary)


class ExtractionJob(Job[Missing, Extracted]):
    title, verb = "Extracting", "extracted"

    def __init__(
        self,
        images: Sequence[ImageFile],
        planner: Planner,
        options: ExtractionOptions,
        loaded: dict[str, View],
        hardware: Hardware,
        cluster: Cluster | None,
    ) -> None:
        self.planner, self.store, self.options = planner, planner.store, options
        self.loaded, self.hardware, self.cluster, self.part = (
            loaded,
            hardware,
            cluster,
            options.part,
        )
        images = _under_stored_keys(self.store, images)
        self.images = [image for image in images if self.part is None or image.key in self.part]
        self.size = len(self.images)

    def plan(self, stack: ExitStack) -> tuple[Sequence[Missing], list[Skipped]]:
        tasks, skipped = self.planner.plan(self.images)
        places, changed = Places(self.store.path, self.images), self.planner.changed
        if not self.options.overwrite:
            places.check(changed, self.planner.unchanged)
        places.record()
        if changed:
            log.info("Extracting %d changed photos again: %s", len(changed), show_keys(changed))
        done = self.size - len(tasks) - len(skipped)
        log.info("%s images, %s of them done already.", f"{self.size:,}", f"{done:,}")
        return tasks, skipped

    def start(self, tasks: Sequence[Missing]) -> Results:
        store, counts = self.store, Counter(view for _, views in tasks for view in views)
        _report_space(store, counts, self.planner.boxes)
        pooling = counts.keys() - {store.primary} if store.mode == "amv" else set()
        infos, sources = (
            [store.info(name) for name in counts],
            dict.fromkeys(pooling, store.primary),
        )
        start = partial(_start, infos, self.options.weight_paths, sources)
        work = (Task(image, views, self.planner.boxes_for(image, views)) for image, views in tasks)
        if self.cluster is None:
            return start(self.hardware, self.options.workers, self.loaded)(work)
        self.loaded.clear()
        work = (replace(task, image=task.image.absolute()) for task in work)
        return self.cluster.map(start, work, len(tasks), first_file(image for image, _ in tasks))

    def save(self, results: Iterable[Extracted]) -> None:
        with StoreWriter(self.store, self.options.shard_size) as writer:
            for records in results:
                writer.add(records)

    def finish(self, skipped: Sequence[Skipped]) -> Path:
        if outdated := {item.image for item in skipped}.intersection(self.planner.changed):
            log.warning("Removing the old features of %d photos that are unusable.", len(outdated))
            remove(self.store, outdated)
        tidy(self.store, self.store.views)
        return self.store.path


def _under_stored_keys(store: FeatureStore, images: Sequence[ImageFile]) -> Sequence[ImageFile]:
    """Return the images under the keys that an imported primary gave them."""
    if store.mode == "amv" and store.info(store.primary).imported:
        names = match_keys(store.table(store.primary).rows, [image.key for image in images])
        ids = {key: str(name) for name, key in names.items()}
        images = [image._replace(key=ids.get(image.key, image.key)) for image in images]
    if others := store.table(store.views[0]).rows.keys() - (image.key for image in images):
        log.info("The store also keeps %d other images: %s", len(others), show_keys(sorted(others)))
    return images


def _start(
    infos: Sequence[ViewInfo],
    weights: Mapping[str, Path],
    box_sources: Mapping[str, str],
    hardware: Hardware,
    workers: int | None,
    loaded: Mapping[str, View] | None = None,
) -> Callable[[Iterable[Task]], Results]:
    views = {
        info.name: (loaded or {}).get(info.name)
        or rebuild_view(info, weights.get(info.name), hardware.device)
        for info in infos
    }
    return Extractor(views, box_sources, hardware, workers).run


def _open(
    out: Path,
    options: ExtractionOptions,
    recipes: Mapping[str, ViewInfo],
    device: torch.device,
    hardware: Hardware,
) -> tuple[FeatureStore, dict[str, View], list[str]]:
    """Return the store with every wanted view recorded, the views loaded, and the wanted names.

    The views load on `device`, and `hardware` is what their features will be made with. Nothing
    is written before all views have loaded and agree with what the store holds.
    """
    FeatureStore.check_place(out)
    store = FeatureStore(out) if FeatureStore.exists(out) else None
    stored = {name: store.info(name) for name in store.views} if store else {}
    wanted = list(options.views or stored or DEFAULT_VIEWS)
    options.check_names(wanted, list(stored))
    if (options.min_boxes or options.max_boxes) and not (options.views or stored):
        raise InputError(
            f"--min-boxes and --max-boxes are for detectors, and the default views, "
            f"{' and '.join(wanted)}, are grids. Name a detector, as in --backbones detr-r50."
        )
    if store:
        store.check_layout(options.mode, options.primary)
    if (
        store
        and stored
        and not (options.views or options.shapes_views or options.weights or options.boxes)
    ):
        return store, {}, wanted  # a bare command continues with the store's own recipes

    def load(name: str) -> View:
        if name in recipes:
            return rebuild_view(recipes[name], options.weight_paths.get(name), device)
        return _load_view(name, options, stored.get(name), device)

    views = load_each(wanted, load)
    mode = store.mode if store else options.mode or "amv"
    best = max(wanted, key=lambda name: views[name].rank)
    primary = store.primary if store else options.primary or best
    if mode == "amv" and primary not in [*wanted, *stored]:
        raise InputError(f"The store {out} lacks its primary, {primary}. Add it to --backbones.")
    adds_to_amv = mode == "amv" and primary not in wanted
    if options.boxes and adds_to_amv and not takes_given_boxes(stored[primary]):
        raise InputError(f"The views in {out} pool the boxes of {primary}. Leave out --boxes.")
    infos = []
    for name, view in views.items():
        rule = GIVEN_BOXES if options.boxes else view.region_rule
        rule = PRIMARY_BOXES if mode == "amv" and name != primary else rule
        infos.append(describe_view(name, view, rule, hardware))
        if store:
            store.check_recipe(infos[-1])
    store = FeatureStore.create(out, mode, primary)
    for info in sorted(infos, key=lambda info: info.name != primary):
        store.add_view(info)
    return store, views, wanted


def _load_view(
    name: str, options: ExtractionOptions, stored: ViewInfo | None, device: torch.device
) -> View:
    given, grid_size = options.weight_paths.get(name), (options.grid_sizes or {}).get(name)
    search = WeightsSearch(name, given, recorded_weights(stored) if stored and not given else None)
    request = ViewRequest(
        name, search, device, options.image_size(name), options.box_rule, grid_size
    )
    view = load_view(request)
    if grid_size is not None and view.region_rule.rule != "grid":
        raise InputError(f"--grid-size is for plain backbones, and {name} is a detector.")
    return view


def _report_space(
    store: FeatureStore, counts: Mapping[str, int], boxes: Mapping[str, Sized] | None
) -> None:
    low = high = 0.0
    for name, count in counts.items():
        owner = store.primary if store.mode == "amv" else name
        rule = store.info(owner).recipe.regions
        if boxes:
            regions = [sum(map(len, boxes.values())) / len(boxes)] * 2
        elif rule and rule.cells:
            regions = [math.prod(rule.cells)] * 2
        elif owner not in counts or rule is None:
            regions = [store.table(owner).columns["regions"].mean()] * 2
        else:
            regions = [rule.min_boxes or 0, rule.max_boxes or 0]
        # fp16 features, a summary, boxes and labels, a header, and half a page of rounding
        sizes = [count * ((n + 1) * (2 * store.info(name).width + 32) + 2500) for n in regions]
        low, high = low + sizes[0], high + sizes[1]
    free = shutil.disk_usage(store.path).free
    expected = _size(low) if low == high else f"{_size(low)} to {_size(high)}"
    level = logging.WARNING if high > free else logging.INFO
    log.log(level, "Expecting to need %s of disk space; %s is free.", expected, _size(free))


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
