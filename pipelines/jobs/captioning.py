"""Captioning many images, from photos or from stores: the work of `caption-images`."""

import logging
import re
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from caption.data import CaptionFiles
from caption.data.results import read_results
from caption.inference.writer import SamplingOptions
from extract.extraction.boxes import read_boxes
from extract.extraction.cluster import Cluster, first_file
from extract.images.identity import PresentPhoto
from extract.images.listing import ImageFile, list_images
from extract.store.record import content_hash
from multiview_core.errors import InputError
from multiview_core.files.keys import coco_id, show_keys
from multiview_core.files.paths import PathName, as_paths
from multiview_core.jobs.job_array import JobPart
from multiview_core.jobs.progress import Advance, track
from multiview_core.jobs.skipped import Skipped, log_skipped, write_skipped
from multiview_core.jobs.summary import log_summary
from multiview_core.speed.hardware import Hardware
from pipelines.jobs.caption_worker import PLACEHOLDER, CaptionWork, Outcome
from pipelines.jobs.ray_cluster import open_cluster
from pipelines.models.default import default_model
from pipelines.models.loaded import load_writer
from pipelines.models.matching import matching_model
from pipelines.models.sources import StoreSource
from pipelines.outputs.changes import Changed, PhotoStamps, changed_in_store
from pipelines.outputs.formats import FileOutput, Output, StandardOutput, choose_format
from pipelines.outputs.journal import Journal, Line, continued_settings, read_lines
from pipelines.outputs.sidecars import SidecarOutput

log = logging.getLogger(__name__)

SAMPLED_INPUTS = 16


@dataclass(frozen=True)
class CaptioningResult:
    captioned: int
    already_done: int
    skipped: list[Skipped]


def caption_images(
    images: PathName | Sequence[PathName] | None = None,
    out: PathName | None = None,
    *,
    features: PathName | Sequence[PathName] | None = None,
    model: PathName | Sequence[PathName] | None = None,
    format: str | None = None,
    captions: PathName | Sequence[PathName] | None = None,
    split: str | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    boxes: PathName | None = None,
    weights: Mapping[str, PathName] | None = None,
    template: str | None = None,
    match: bool = False,
    overwrite: bool = False,
    redo: bool = False,
    workers: int | None = None,
    precision: str | None = None,
    device: str | None = None,
    shard: str | None = None,
    ray: str | bool | None = None,
    **options: Any,
) -> CaptioningResult:
    """Caption what `out` lacks. The arguments are `caption-images`' flags, and `options` are
    those of `Model.caption`."""
    target = None if out is None or str(out) in ("-", "/dev/stdout") else Path(out)
    earlier = continued_settings(target) if target and not overwrite else {}
    if options.get("sample") and options.get("top_p") is None:
        options["top_p"] = earlier.get("top_p")
    format, sampling = choose_format(format, target), SamplingOptions.taken_from(options)
    if features and (images or boxes or weights):
        raise InputError("--features takes the place of IMAGES, --boxes and --weights.")
    if features and format == "txt" and target is None:
        raise InputError("A store has no images to put sidecars beside. Give --out a folder.")
    _check_format(format, sampling.n_best, match, redo, overwrite)
    if template is not None:
        _check_template(template)
    references = CaptionFiles.of(captions, image_column, caption_column, split)
    part = None if shard is None else JobPart.parse(shard)
    sources = [] if features else as_paths("images" if images is None else images)
    photos = {} if features else {image.key: image for image in list_images(sources)}
    stores = as_paths(features or ())
    model = model or default_model(stores, weights, earlier.get("model", ()))

    with open_cluster(ray, device, precision, workers) as cluster:
        hardware = Hardware() if cluster else Hardware.choose(device, precision)
        writer = load_writer(model, hardware)
        work = CaptionWork(
            writer.models,
            writer.decoding(sampling, **options),
            sampling,
            [path.absolute() if cluster else path for path in stores],
            {name: Path(path) for name, path in (weights or {}).items()},
            Path(boxes) if boxes else None,
            template,
            matching_model(writer.models, stores) if match else None,
        )
        job = _Job(work, photos, references, part, format, redo)
        captioned, done, skipped, seconds = job.run(target, overwrite, cluster, hardware, workers)

    if place := _place_for_skipped(target, format, sources):
        write_skipped(place, skipped, part)
    if not (captioned or done or part):
        raise InputError(f"No image could be used; for {skipped[0].image}, {skipped[0].reason}.")
    log_summary("captioned", captioned, done, len(skipped), seconds)
    return CaptioningResult(captioned, done, skipped)


def _check_format(format: str, n_best: int, match: bool, redo: bool, overwrite: bool) -> None:
    if n_best > 1 and format != "jsonl":
        raise InputError(f"The format {format} holds one caption per image. --n-best needs jsonl.")
    if match and format not in ("jsonl", "csv"):
        raise InputError(f"The format {format} holds no scores. --match needs jsonl or csv.")
    if redo and format != "txt":
        raise InputError("--redo is for --format txt. To replace a file, use --overwrite.")
    if redo and overwrite:
        raise InputError("--redo keeps people's sidecars, and --overwrite does not. Choose one.")


def _check_template(template: str) -> None:
    if PLACEHOLDER not in template:
        raise InputError(f'--template needs {PLACEHOLDER} in it, as in "ohwx, {PLACEHOLDER}".')
    if other := re.search(r"\{\w+\}", template.replace(PLACEHOLDER, "")):
        log.warning("--template fills in only %s, so %s stays as it is.", PLACEHOLDER, other[0])


class _Job:
    """The images that one job is to caption, and the steps from them to its output."""

    def __init__(
        self,
        work: CaptionWork,
        photos: Mapping[str, ImageFile],
        references: CaptionFiles,
        part: JobPart | None,
        format: str,
        redo: bool,
    ) -> None:
        self.work, self.photos, self.part, self.format = work, photos, part, format
        self.split, self.redo = references.split, redo
        self.stores = StoreSource(work.readers, work.stores) if work.stores else None
        keys, self.ids = _select(self.stores.keys if self.stores else list(photos), references)
        if format == "coco" or part:  # a part may be merged into COCO results
            self.ids = _coco_ids(keys, warn=format == "coco" and not self.ids) | self.ids
        self.boxes = read_boxes(work.boxes, keys) if work.boxes else {}
        self.all_keys = keys
        self.keys = [key for key in keys if part is None or key in part]
        if part:
            log.info("Doing part %s: %s images.", part.name, f"{len(self.keys):,}")

    def run(
        self,
        target: Path | None,
        overwrite: bool,
        cluster: Cluster | None,
        hardware: Hardware,
        workers: int | None,
    ) -> tuple[int, int, list[Skipped], float]:
        """Return the numbers captioned and already done, the skipped images, and the seconds."""
        skipped: list[Skipped] = []
        with ExitStack() as stack:
            output = self._open_output(target, overwrite, stack)
            pending, unplaced = output.pending(self.keys)
            outcomes: Iterable[Outcome] = unplaced
            if pending:
                running = self._start(pending, cluster, hardware, workers)
                outcomes = chain(unplaced, stack.enter_context(closing(running)))
            total, started = len(pending) + len(unplaced), time.monotonic()
            with track("Captioning", total) as advance:
                output.write(self._lines(outcomes, skipped, advance))
        return total - len(skipped), len(self.keys) - total, skipped, time.monotonic() - started

    def _open_output(self, target: Path | None, overwrite: bool, stack: ExitStack) -> Output:
        settings = self.work.settings()
        if self.format == "txt":
            return SidecarOutput(target, self.photos, settings, self._digest, overwrite, self.redo)
        if target is None:
            return StandardOutput(self.format)
        own = {"format": self.format, "split": self.split, "shard": self.part and str(self.part)}
        journal = Journal(target, settings | own, overwrite, stack)
        stamps = PhotoStamps(target, self.photos)
        self._review(
            journal, changed_in_store(self.stores.source_of) if self.stores else stamps.changed
        )
        output = FileOutput(self.format, journal, self.part and self._inputs(), bool(self.part))
        return output if self.stores else replace(output, note=stamps.note)

    def _review(self, journal: Journal, changed_among: Changed) -> None:
        """Drop the lines of photos that have changed, and account for the lines of others."""
        done, keys = journal.done, set(self.keys)
        if journal.lost_rows and {*read_results(journal.out)} - keys - {*self.ids.values()}:
            raise journal.refusal(f"has rows that would be lost, as {journal.path} is gone or cut")
        if self.stores and (lost := self.stores.unreadable & done.keys() - keys):
            log.warning("Removing the rows of photos that extraction skipped: %s", show_keys(lost))
            journal.drop(lost)
        if self.format == "coco" and done:  # a photo that was moved has a new key, and the same id
            ids = {self.ids.get(key, key) for key in keys}
            same = {it["image"] for it in read_lines(journal.path) if it.get("image_id") in ids}
            journal.drop(same - keys)
        if others := sorted(done.keys() - keys):
            if self.split is not None:
                raise journal.refusal(f"has captions outside this split: {show_keys(others)}")
            log.warning(
                "%s keeps %d rows of photos that are gone, or were not given: %s",
                *(journal.out, len(others), show_keys(others)),
            )
        if changed := changed_among({key: done[key] for key in done if key in keys}):
            log.info("Captioning %d changed photos again: %s", len(changed), show_keys(changed))
            journal.drop(changed)

    def _inputs(self) -> dict[str, Any]:
        """Identify the images of the whole job array, by all their keys and a few contents."""
        keys = sorted(self.all_keys)
        sample = keys[:: 1 + len(keys) // SAMPLED_INPUTS]
        return {"keys": content_hash(ascii(keys).encode()), "sample": [*map(self._digest, sample)]}

    def _digest(self, key: str) -> str | None:
        if self.stores:
            return source.digest if (source := self.stores.source_of(key)) else None
        return PresentPhoto(self.photos[key].path).digest

    def _start(
        self, keys: Sequence[str], cluster: Cluster | None, hardware: Hardware, workers: int | None
    ) -> Generator[Outcome, None, None]:
        photos = (self.photos[key].absolute() if cluster else self.photos[key] for key in keys)
        items = keys if self.stores else ((photo, self.boxes.get(photo.key)) for photo in photos)
        if cluster is None:
            return self.work.start(hardware, workers, self.stores)(items)
        needs = str(self.work.stores[0]) if self.stores else first_file(self.photos.values())
        return cluster.map(self.work.start, items, len(keys), needs)

    def _lines(
        self, outcomes: Iterable[Outcome], skipped: list[Skipped], advance: Advance
    ) -> Iterator[list[Line]]:
        """Yield the batches of lines, with their ids. The other outcomes go into `skipped`."""
        for outcome in outcomes:
            if isinstance(outcome, Skipped):
                log_skipped(outcome)
                skipped.append(outcome)
                advance(1)
                continue
            for line in outcome:
                if line["image"] in self.ids:
                    line["image_id"] = self.ids[line["image"]]
            yield outcome
            advance(len(outcome))


def _select(keys: list[str], references: CaptionFiles) -> tuple[list[str], dict[str, int | str]]:
    """Return the keys of the split, and the ids that the captions give them."""
    if not references.wanted:
        return keys, {}
    captions = references.read()
    matched = captions.match(keys, report=False)
    ids = {key: image.id for key, image in matched.items() if image.id != image.name}
    return keys if references.split is None else captions.split(matched, references.split), ids


def _coco_ids(keys: Sequence[str], warn: bool) -> dict[str, int | str]:
    ids = {key: number for key in keys if (number := coco_id(key)) is not None}
    uses = Counter(ids.values())
    if warn and (shared := [key for key, number in ids.items() if uses[number] > 1]):
        log.warning("These share a COCO id, so their keys are their ids: %s", show_keys(shared))
    return {key: number for key, number in ids.items() if uses[number] == 1}


def _place_for_skipped(target: Path | None, format: str, sources: Sequence[Path]) -> Path | None:
    """Return the output that the list of skipped images belongs to, if there is one."""
    if format == "txt" and target is not None:
        target.mkdir(parents=True, exist_ok=True)
    elif format == "txt" and len(sources) == 1 and sources[0].is_dir():
        return sources[0]
    return target
