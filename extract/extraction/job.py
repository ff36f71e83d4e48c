"""Filling a feature store from images: the work of `extract-features`."""

import logging
import math
import shutil
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Sized
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from extract.extraction.boxes import read_boxes
from extract.extraction.cluster import Cluster, first_file
from extract.extraction.extractor import Extracted, Extractor, Task
from extract.extraction.planning import Planner
from extract.images.listing import ImageFile
from extract.images.resize import ImageSize
from extract.store.maintenance import remove, tidy
from extract.store.manifest import MODES, ViewInfo
from extract.store.store import FeatureStore
from extract.store.writer import SHARD_IMAGES, StoreWriter
from extract.views.base import BoxRule, View, ViewRequest
from extract.views.recipes import (
    GIVEN_BOXES,
    PRIMARY_BOXES,
    describe_view,
    rebuild_view,
    recorded_weights,
    takes_given_boxes,
)
from extract.views.registry import DEFAULT_VIEWS, load_each, load_view, view_module
from multiview_core.errors import InputError
from multiview_core.files.keys import match_keys, show_keys
from multiview_core.jobs.job_array import JobPart
from multiview_core.jobs.progress import tracked
from multiview_core.jobs.skipped import Skipped, log_skipped, write_skipped
from multiview_core.jobs.summary import log_summary
from multiview_core.speed.hardware import CPU, Hardware
from multiview_core.weights.search import WeightsSearch

log = logging.getLogger(__name__)

Results = Generator[Extracted | Skipped, None, None]


@dataclass(frozen=True)
class ExtractionConfig:
    """The flags of `extract-features`. One that is None follows the store, or else its default."""

    views: Sequence[str] | None = None
    mode: str | None = None
    primary: str | None = None
    boxes: Path | None = None
    box_rule: BoxRule = field(default_factory=BoxRule)
    image_sizes: Mapping[str, ImageSize] = field(default_factory=dict)
    grid_sizes: Mapping[str, int] = field(default_factory=dict)
    weights: Mapping[str, Path] = field(default_factory=dict)
    shard_size: int = SHARD_IMAGES
    workers: int | None = None
    """Decoding processes."""
    part: JobPart | None = None
    recipes: Mapping[str, ViewInfo] = field(default_factory=dict)
    """The views to rebuild as a model has recorded them, whatever the other flags say."""

    def __post_init__(self) -> None:
        if self.mode not in (None, *MODES):
            raise InputError(f"--mode is amv or umv, not {self.mode!r}.")
        if self.views is not None and (not self.views or len(set(self.views)) < len(self.views)):
            raise InputError("--backbones needs one view or more, each named once.")
        for name in self.views or ():
            view_module(name)

    def check_names(self, wanted: Sequence[str], stored: Sequence[str]) -> None:
        """Refuse a flag that names a view which it cannot apply to."""
        for flag, names, allowed in (
            ("--primary", [self.primary] if self.primary else [], [*wanted, *stored]),
            ("--weights", self.weights, [*wanted, *stored]),
            ("--image-size", self.image_sizes, wanted),
            ("--grid-size", self.grid_sizes, wanted),
        ):
            if unknown := [name for name in names if name not in allowed]:
                raise InputError(
                    f"{flag} names {unknown[0]}, but the views are {', '.join(wanted)}."
                )

    def load(self, name: str, stored: ViewInfo | None, device: torch.device) -> View:
        given, grid_size = self.weights.get(name), self.grid_sizes.get(name)
        if name in self.recipes:
            return rebuild_view(self.recipes[name], given, device)
        search = WeightsSearch(
            name, given, recorded_weights(stored) if stored and not given else None
        )
        request = ViewRequest(
            name, search, device, self.image_sizes.get(name), self.box_rule, grid_size
        )
        view = load_view(request)
        if grid_size is not None and view.region_rule["rule"] != "grid":
            raise InputError(f"--grid-size is for plain backbones, and {name} is a detector.")
        return view


@dataclass(frozen=True)
class ExtractionResult:
    extracted: int
    """Images that had a view computed in this run."""
    already_done: int
    skipped: list[Skipped]


def extract_to_store(
    images: Sequence[ImageFile],
    out: Path,
    config: ExtractionConfig,
    hardware: Hardware,
    cluster: Cluster | None = None,
) -> ExtractionResult:
    """Add what the store lacks. With a `cluster`, views load here only to learn their recipes."""
    boxes = read_boxes(config.boxes, [image.key for image in images]) if config.boxes else None
    store, views, wanted = _open(out, config, CPU if cluster else hardware.device, hardware)
    images = _own_images(store, images, config.part)
    planner = Planner(store, wanted, boxes)
    plan, skipped = planner.plan(images)
    done = len(images) - len(plan) - len(skipped)
    log.info(
        "%s images, %s of them done already. Views: %s (%s, primary %s), on %s.",
        *(f"{len(images):,}", f"{done:,}", ", ".join(wanted), store.mode, store.primary),
        hardware.device,
    )
    started = time.monotonic()
    if plan:
        counts = Counter(view for _, missing in plan for view in missing)
        _report_space(store, counts, boxes)
        pooling = counts.keys() - {store.primary} if store.mode == "amv" else set()
        sources = dict.fromkeys(pooling, store.primary)
        start = partial(_start, [store.info(name) for name in counts], config.weights, sources)
        tasks = (Task(image, names, planner.boxes_for(image, names)) for image, names in plan)
        if cluster:
            tasks = (replace(task, image=task.image.absolute()) for task in tasks)
            results = cluster.map(start, tasks, len(plan), first_file(image for image, _ in plan))
            views.clear()
        else:
            results = start(hardware, config.workers, views)(tasks)
        skipped += _write(results, len(plan), StoreWriter(store, config.shard_size))
    extracted = len(images) - done - len(skipped)
    if outdated := {item.image for item in skipped}.intersection(planner.changed):
        log.warning("Removing the old features of %d photos that are now unusable.", len(outdated))
        remove(store, outdated)
    tidy(store, store.views)
    write_skipped(out, skipped, config.part)
    log_summary("extracted", extracted, done, len(skipped), time.monotonic() - started)
    for view in store.views:
        store.table(view).require_whole(config.part)
    if not (extracted or done or config.part):
        raise InputError(f"No image could be used; for {skipped[0].image}, {skipped[0].reason}.")
    return ExtractionResult(extracted, done, skipped)


def _own_images(
    store: FeatureStore, images: Sequence[ImageFile], part: JobPart | None
) -> Sequence[ImageFile]:
    """Return this job's part of the images, under the keys that an imported primary gave them."""
    if store.mode == "amv" and store.info(store.primary).imported:
        names = match_keys(store.table(store.primary).rows, [image.key for image in images])
        ids = {key: str(name) for name, key in names.items()}
        images = [image._replace(key=ids.get(image.key, image.key)) for image in images]
    if others := store.table(store.views[0]).rows.keys() - (image.key for image in images):
        log.info("The store also keeps %d other images: %s", len(others), show_keys(sorted(others)))
    if part:
        log.info("Doing part %s.", part.name)
    return [image for image in images if part is None or image.key in part]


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


def _write(results: Results, count: int, writer: StoreWriter) -> list[Skipped]:
    skipped = []
    with writer, closing(results):
        for result in tracked("Extracting", results, count):
            if isinstance(result, Skipped):
                log_skipped(result)
                skipped.append(result)
            else:
                writer.add(result)
    return skipped


def _open(
    out: Path, config: ExtractionConfig, device: torch.device, hardware: Hardware
) -> tuple[FeatureStore, dict[str, View], list[str]]:
    """Return the store with every wanted view recorded, the views loaded, and the wanted names.

    The views load on `device`, and `hardware` is what their features will be made with. Nothing
    is written before all views have loaded and agree with what the store holds.
    """
    FeatureStore.check_place(out)
    store = FeatureStore(out) if FeatureStore.exists(out) else None
    stored = {name: store.info(name) for name in store.views} if store else {}
    wanted = list(config.views or stored or DEFAULT_VIEWS)
    config.check_names(wanted, list(stored))
    if store:
        store.check_layout(config.mode, config.primary)
    shaped = config.image_sizes or config.grid_sizes or config.box_rule != BoxRule()
    if store and stored and not (config.views or shaped or config.weights or config.boxes):
        return store, {}, wanted  # a bare command continues with the store's own recipes

    views = load_each(wanted, lambda name: config.load(name, stored.get(name), device))
    mode = store.mode if store else config.mode or "amv"
    best = max(wanted, key=lambda name: views[name].rank)
    primary = store.primary if store else config.primary or best
    if mode == "amv" and primary not in [*wanted, *stored]:
        raise InputError(f"The store {out} lacks its primary, {primary}. Add it to --backbones.")
    adds_to_amv = mode == "amv" and primary not in wanted
    if config.boxes and adds_to_amv and not takes_given_boxes(stored[primary]):
        raise InputError(f"The views in {out} pool the boxes of {primary}. Leave out --boxes.")
    infos = []
    for name, view in views.items():
        rule = GIVEN_BOXES if config.boxes else view.region_rule
        rule = PRIMARY_BOXES if mode == "amv" and name != primary else rule
        infos.append(describe_view(name, view, rule, hardware))
        if store:
            store.check_recipe(infos[-1])
    store = FeatureStore.create(out, mode, primary)
    for info in sorted(infos, key=lambda info: info.name != primary):
        store.add_view(info)
    return store, views, wanted


def _report_space(
    store: FeatureStore, counts: Mapping[str, int], boxes: Mapping[str, Sized] | None
) -> None:
    low = high = 0.0
    for name, count in counts.items():
        owner = store.primary if store.mode == "amv" else name
        rule = store.info(owner).recipe.get("regions", {})
        if boxes:
            regions = [sum(map(len, boxes.values())) / len(boxes)] * 2
        elif "cells" in rule:
            regions = [math.prod(rule["cells"])] * 2
        elif owner not in counts:
            regions = [store.table(owner).columns["regions"].mean()] * 2
        else:
            regions = [rule["min_boxes"], rule["max_boxes"]]
        # fp16 features, a summary, boxes and labels, a header, and half a page of rounding
        sizes = [count * ((n + 1) * (2 * store.info(name).width + 32) + 2500) for n in regions]
        low, high = low + sizes[0], high + sizes[1]
    free = shutil.disk_usage(store.path).free
    expected = _size(low) if low == high else f"{_size(low)} to {_size(high)}"
    level = logging.WARNING if high > free else logging.INFO
    log.log(level, "Expecting to need %s of disk space; %s is free.", expected, _size(free))


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
