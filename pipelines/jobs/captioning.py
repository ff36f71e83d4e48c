"""Captioning many images, from photos or from stores: the work of `caption-images`."""

import logging
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caption.models.names import read_names
from extract.extraction.boxes import read_boxes
from extract.extraction.cluster import Cluster, first_file
from extract.images.identity import PresentPhoto
from extract.images.listing import ImageFile, list_images
from extract.store.record import SourceFile, content_hash
from multiview_core.files.keys import coco_id, show_keys
from multiview_core.files.paths import PathName, as_paths
from multiview_core.jobs.runner import Job, run_job
from multiview_core.jobs.skipped import Skipped
from multiview_core.speed.hardware import Hardware
from pipelines.jobs.caption_options import CaptioningOptions
from pipelines.jobs.caption_worker import CaptionWork, Outcome
from pipelines.jobs.ray_cluster import open_cluster
from pipelines.models.loaded import load_writer
from pipelines.models.locating import default_model
from pipelines.models.matching import matching_model
from pipelines.models.sources import StoreSource
from pipelines.outputs.caption_file import CaptionFile, with_id
from pipelines.outputs.changes import PhotoStamps, drop_changed
from pipelines.outputs.formats import Output, StandardOutput
from pipelines.outputs.layouts import Line, layout_for
from pipelines.outputs.sidecars import SidecarOutput

log = logging.getLogger(__name__)

SAMPLED_INPUTS = 16


@dataclass(frozen=True)
class CaptioningResult:
    captioned: int
    already_done: int
    skipped: list[Skipped]


def caption_images(
    images: PathName | Sequence[PathName] | None = None, out: PathName | None = None, **flags: Any
) -> CaptioningResult:
    """Caption what `out` lacks. The `flags` are those of `caption-images`, as keywords such as
    `model`, `features`, `format` and `beam`. `CaptioningOptions` lists them all."""
    options = CaptioningOptions(images=images, out=out, **flags)
    sources = options.photo_sources
    photos = list_images(sources, options.exclude or ()) if sources else []
    names = read_names(as_paths(options.names)) if options.names else []
    with open_cluster(options) as cluster:
        hardware = Hardware() if cluster else Hardware.choose(options.device, options.precision)
        writer = load_writer(options.model or default_model(), hardware, names)
        if options.tags is not None:
            writer.check_tags(options.tags)
        work = CaptionWork(
            writer.models,
            writer.decoding(options.sampling, **options.decoding),
            options.sampling,
            [path.absolute() if cluster else path for path in options.stores],
            options.weight_paths,
            Path(options.boxes) if options.boxes else None,
            options.template,
            options.tags,
            matching_model(writer.models, options.stores) if options.match else None,
        )
        job = CaptioningJob(options, work, photos, hardware, cluster)
        return CaptioningResult(*run_job(job))


class CaptioningJob(Job[str, list[Line]]):
    """Its tasks are keys, and its results are batches of lines."""

    title, verb = "Captioning", "captioned"
    output: Output

    def __init__(
        self,
        options: CaptioningOptions,
        work: CaptionWork,
        photos: Sequence[ImageFile],
        hardware: Hardware,
        cluster: Cluster | None,
    ) -> None:
        self.options, self.work, self.part = options, work, options.part
        self.hardware, self.cluster = hardware, cluster
        self.photos = {photo.key: photo for photo in photos}
        self.stores = StoreSource(work.readers, work.stores) if work.stores else None
        present = self.stores.keys if self.stores else list(self.photos)
        self.all_keys, self.ids = options.references.select(present)
        is_coco = options.output_format == "coco"
        if is_coco or self.part:  # a part may be merged into COCO results
            self.ids = _coco_ids(self.all_keys, self.ids, warn=is_coco and not self.ids)
        self.boxes = read_boxes(work.boxes, self.all_keys) if work.boxes else {}
        self.keys = [key for key in self.all_keys if self.part is None or key in self.part]
        self.size = len(self.keys)

    def plan(self, stack: ExitStack) -> tuple[Sequence[str], list[Skipped]]:
        options, settings = self.options, self.work.settings()
        target, format = options.target, options.output_format
        if format == "txt":
            flags = options.overwrite, options.redo
            self.output = SidecarOutput(target, self.photos, settings, self._digest, *flags)
        elif target is None:
            self.output = StandardOutput(layout_for(settings | {"format": format}))
        else:
            split, shard = options.references.split, self.part and str(self.part)
            settings |= {"format": format, "split": split, "shard": shard}
            self.output = CaptionFile(target, settings, options.overwrite, stack)
            self._review(self.output)
        return self.output.pending(self.keys)

    def start(self, tasks: Sequence[str]) -> Generator[Outcome, None, None]:
        photos = (
            self.photos[key].absolute() if self.cluster else self.photos[key] for key in tasks
        )
        items = tasks if self.stores else ((photo, self.boxes.get(photo.key)) for photo in photos)
        if self.cluster is None:
            return self.work.start(self.hardware, self.options.workers, self.stores)(items)
        needs = str(self.work.stores[0]) if self.stores else first_file(self.photos.values())
        return self.cluster.map(self.work.start, items, len(tasks), needs)

    def save(self, results: Iterable[list[Line]]) -> None:
        self.output.write([with_id(line, self.ids) for line in batch] for batch in results)

    def images_in(self, result: list[Line]) -> int:
        return len(result)

    def finish(self, skipped: Sequence[Skipped]) -> Path | None:
        target, sources = self.options.target, self.options.photo_sources
        if self.options.output_format == "txt":
            if target is not None:
                target.mkdir(parents=True, exist_ok=True)
            elif len(sources) == 1 and sources[0].is_dir():
                return sources[0]
        return target

    def _review(self, output: CaptionFile) -> None:
        """Bring the rows of an earlier run into line with the photos and the ids of this one."""
        if others := self._drop_superseded(output):
            if self.options.split is not None:
                raise output.refusal(f"has captions outside this split: {show_keys(others)}")
            log.warning(
                "%s keeps %d rows of photos that are gone, or were not given: %s",
                *(output.out, len(others), show_keys(others)),
            )
        if self.stores:
            drop_changed(output, self.keys, self._has_changed_in_store)
        else:
            stamps = PhotoStamps(output.out, self.photos)
            drop_changed(output, self.keys, stamps.has_changed)
            output.on_written = stamps.note
        output.set_ids(self.keys, self.ids)
        if self.part:
            output.inputs, output.may_be_empty = self._inputs(), True

    def _drop_superseded(self, output: CaptionFile) -> list[str]:
        """Drop the rows of other photos that cannot stay, and return the keys of the rest."""
        journal = output.journal
        others = journal.current.keys() - self.keys
        if self.stores and (lost := self.stores.unreadable & others):
            log.warning("Removing the rows of photos that extraction skipped: %s", show_keys(lost))
            output.drop(lost)
            others -= lost
        if self.options.output_format == "coco" and others:  # a moved photo keeps its id
            ids = {self.ids.get(key, key) for key in self.keys}
            output.drop(moved := {key for key in others if journal[key].get("image_id") in ids})
            others -= moved
        return sorted(others)

    def _has_changed_in_store(self, key: str, earlier: SourceFile) -> bool:
        return self._digest(key) not in (None, earlier.digest)

    def _inputs(self) -> dict[str, Any]:
        """Identify the images of the whole job array, by all their keys and a few contents."""
        keys = sorted(self.all_keys)
        sample = keys[:: 1 + len(keys) // SAMPLED_INPUTS]
        return {"keys": content_hash(ascii(keys).encode()), "sample": [*map(self._digest, sample)]}

    def _digest(self, key: str) -> str | None:
        if self.stores:
            return source.digest if (source := self.stores.source_of(key)) else None
        return PresentPhoto(self.photos[key].path).digest


def _coco_ids(
    keys: Sequence[str], given: Mapping[str, int | str], warn: bool
) -> dict[str, int | str]:
    """Return the `given` ids, and for other keys the numbers in their names that none shares."""
    numbers = {key: coco_id(key) for key in keys if key not in given}
    found = {key: number for key, number in numbers.items() if number is not None}
    uses = Counter([*found.values(), *given.values()])
    if warn and (shared := [key for key, number in found.items() if uses[number] > 1]):
        log.warning("These share a COCO id, so their keys are their ids: %s", show_keys(shared))
    return {**{key: number for key, number in found.items() if uses[number] == 1}, **given}
