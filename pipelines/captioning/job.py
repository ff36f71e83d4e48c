"""Captioning many images, from photos or from stores: the work of `caption-images`."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from caption.captioning import SamplingOptions
from caption.data import CaptionFiles, default_captions
from caption.data.splits import split_named
from extract.boxes import read_boxes
from extract.cluster import first_file
from extract.images.listing import list_images
from extract.store.record import content_hash
from multiview_core.errors import InputError
from multiview_core.files.keys import coco_id, show_keys
from multiview_core.files.paths import PathName, as_paths
from multiview_core.jobs.job_array import JobPart
from multiview_core.jobs.progress import Advance, track
from multiview_core.jobs.skipped import Skipped, log_skipped, write_skipped
from multiview_core.jobs.summary import log_summary
from pipelines.captioning.journal import Journal, Line
from pipelines.captioning.model import load_writer
from pipelines.captioning.outputs import (
    FileOutput,
    Output,
    SidecarOutput,
    StandardOutput,
    choose_format,
)
from pipelines.captioning.sources import StoreSource
from pipelines.captioning.work import CaptionWork, Outcome
from pipelines.device import asked_precision
from pipelines.ray_cluster import open_cluster

log = logging.getLogger(__name__)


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
    overwrite: bool = False,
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
    format = choose_format(format, target)
    if features and (images or boxes or weights):
        raise InputError("--features takes the place of IMAGES, --boxes and --weights.")
    if features and format == "txt" and target is None:
        raise InputError("A store has no images to put sidecars beside. Give --out a folder.")
    choice = SamplingOptions.taken_from(options)
    part = None if shard is None else JobPart.parse(shard)
    split = split and split_named(split)
    if choice.n_best > 1 and format != "jsonl":
        raise InputError(f"The format {format} holds one caption per image. --n-best needs jsonl.")

    sources = [] if features else as_paths("images" if images is None else images)
    files = {image.key: image for image in list_images(sources)} if not features else {}

    with ExitStack() as stack:
        cluster = stack.enter_context(open_cluster(ray, device, precision, workers))
        writer = load_writer(model, *(("cpu", "fp32") if cluster else (device, precision)))
        work = CaptionWork(
            writer.models,
            writer.decoding(choice, **options),
            choice,
            [path.absolute() if cluster else path for path in as_paths(features or ())],
            {name: Path(path) for name, path in (weights or {}).items()},
            given_boxes=bool(boxes),
            precision_asked=bool(asked_precision(precision)),
        )
        stores = StoreSource(writer.models, work.stores) if features else None
        keys = stores.keys if stores else list(files)
        keys, ids = _select(keys, captions, split, image_column, caption_column)
        if format == "coco" or part:  # a part may be merged into COCO results
            ids = _coco_ids(keys, warn=format == "coco" and not ids) | ids
        given = read_boxes(Path(boxes), keys) if boxes else {}
        if part:
            keys = [key for key in keys if key in part]
            log.info("Doing part %s: %s images.", part.name, f"{len(keys):,}")

        output: Output
        if format == "txt":
            output = SidecarOutput(target, files, overwrite)
        elif target is None:
            output = StandardOutput(format)
        else:
            settings = {
                "model": [member.fingerprint() for member in writer.models],
                "format": format,
                "split": split,
                "boxes": boxes and content_hash(Path(boxes).read_bytes()),
                "shard": part and str(part),
                **asdict(work.config),
                **asdict(choice),
            }
            journal = Journal(target, settings, overwrite, stack)
            file_size = stores.file_size if stores else lambda key: files[key].size()
            output = FileOutput(
                format, journal, file_size, whole=split is not None, may_be_empty=bool(part)
            )
        pending, unplaced = output.pending(keys)
        done = len(keys) - len(pending) - len(unplaced)

        outcomes: Iterable[Outcome] = ()
        if pending:
            photos = (files[key].absolute() if cluster else files[key] for key in pending)
            wanted = pending if stores else ((photo, given.get(photo.key)) for photo in photos)
            if cluster:
                needs = (
                    str(work.stores[0]) if stores else first_file(map(files.__getitem__, pending))
                )
                running = cluster.map(work.start, wanted, len(pending), needs)
            else:
                running = work.start(writer.device, writer.dtype, workers, stores)(wanted)
            outcomes = stack.enter_context(closing(running))
        skipped: list[Skipped] = []
        started = time.monotonic()
        with track("Captioning", len(keys) - done) as advance:
            output.write(_sorted_out(chain(unplaced, outcomes), ids, skipped, advance))

    if format == "txt" and target is not None:
        target.mkdir(parents=True, exist_ok=True)
    elif format == "txt" and len(sources) == 1 and sources[0].is_dir():
        target = sources[0]
    if target is not None:
        write_skipped(target, skipped, part)
    count = len(keys) - done - len(skipped)
    if not (count or done or part):
        raise InputError(f"No image could be used; for {skipped[0].image}, {skipped[0].reason}.")
    log_summary("captioned", count, done, len(skipped), time.monotonic() - started)
    return CaptioningResult(count, done, skipped)


def _sorted_out(
    outcomes: Iterable[Outcome],
    ids: Mapping[str, int | str],
    skipped: list[Skipped],
    advance: Advance,
) -> Iterator[list[Line]]:
    """The batches of lines, with their ids. The other outcomes go into `skipped`."""
    for outcome in outcomes:
        if isinstance(outcome, Skipped):
            log_skipped(outcome)
            skipped.append(outcome)
            advance(1)
            continue
        for line in outcome:
            if line["image"] in ids:
                line["image_id"] = ids[line["image"]]
        yield outcome
        advance(len(outcome))


def _select(
    keys: list[str],
    captions: PathName | Sequence[PathName] | None,
    split: str | None,
    image_column: str | None,
    caption_column: str | None,
) -> tuple[list[str], dict[str, int | str]]:
    """The keys of the split, and the ids that the captions give them."""
    if not captions and split is None:
        return keys, {}
    paths = as_paths(captions or default_captions())
    references = CaptionFiles.of(paths, image_column, caption_column).read()
    matched = references.match(keys, report=False)
    ids = {key: image.id for key, image in matched.items() if image.id != image.name}
    return keys if split is None else references.split(matched, split), ids


def _coco_ids(keys: Sequence[str], warn: bool) -> dict[str, int | str]:
    ids = {key: number for key in keys if (number := coco_id(key)) is not None}
    uses = Counter(ids.values())
    if warn and (shared := [key for key, number in ids.items() if uses[number] > 1]):
        log.warning("These share a COCO id, so their keys are their ids: %s", show_keys(shared))
    return {key: number for key, number in ids.items() if uses[number] == 1}
