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

from caption.captioning import Caption, Choice, Features
from caption.data import default_captions, read_captions
from caption.data.splits import split_named
from extract.boxes import read_boxes
from extract.images.listing import list_images
from extract.store.errors import InputError
from extract.store.keys import coco_id
from extract.store.paths import PathName, as_paths
from extract.store.progress import Advance, track
from extract.store.record import content_hash
from extract.store.skipped import Skipped, write_skipped
from pipelines.captioning.journal import Journal, Line, hidden_beside
from pipelines.captioning.model import BATCH_SIZE, load_writer
from pipelines.captioning.outputs import FORMATS, FileOutput, Output, SidecarOutput, StandardOutput
from pipelines.captioning.sources import Item, PhotoSource, StoreSource

log = logging.getLogger(__name__)

GPU_BATCH_SIZE = 256
LONGEST_WAIT_SECONDS = 3.0
"""Slow views make for smaller batches, so that finished work never waits long to be written."""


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
    **options: Any,
) -> CaptioningResult:
    """Caption what `out` lacks. The arguments are `caption-images`' flags, and `options` are
    those of `Model.caption`."""
    target = None if out is None or str(out) in ("-", "/dev/stdout") else Path(out)
    format = _choose_format(format, target)
    if features and (images or boxes or weights):
        raise InputError("--features takes the place of IMAGES, --boxes and --weights.")
    if features and format == "txt" and target is None:
        raise InputError("A store has no images to put sidecars beside. Give --out a folder.")
    choice = Choice.taken_from(options)
    split = split and split_named(split)
    if choice.n_best > 1 and format != "jsonl":
        raise InputError(f"The format {format} holds one caption per image. --n-best needs jsonl.")

    sources = [] if features else as_paths("images" if images is None else images)
    files = {image.key: image for image in list_images(sources)} if not features else {}
    writer = load_writer(model, device, precision)
    config = writer.decoding(choice, **options)
    stores = StoreSource(writer.models, as_paths(features)) if features else None
    keys = stores.keys if stores else list(files)
    keys, ids = _select(keys, captions, split, image_column, caption_column)
    if format == "coco":
        ids = _coco_ids(keys) | ids
    given = read_boxes(Path(boxes), keys) if boxes else None

    with ExitStack() as stack:
        output: Output
        if format == "txt":
            output = SidecarOutput(target, {k: f.path for k, f in files.items()}, overwrite)
        elif target is None:
            output = StandardOutput(format)
        else:
            settings = {
                "model": [member.fingerprint() for member in writer.models],
                "format": format,
                "split": split,
                "boxes": boxes and content_hash(Path(boxes).read_bytes()),
                **asdict(config),
                **asdict(choice),
            }
            path = target if format == "jsonl" else hidden_beside(target, "jsonl")
            journal = Journal(target, path, settings, overwrite, stack)
            file_size = stores.file_size if stores else lambda key: _file_size(files[key].path)
            output = FileOutput(format, journal, file_size, whole=split is not None)
        pending, unplaced = output.pending(keys)
        done = len(keys) - len(pending) - len(unplaced)

        items: Iterable[Item] = ()
        if pending and stores:
            items = stack.enter_context(closing(stores.read(pending)))
        elif pending:
            photos = PhotoSource(
                writer.models,
                {name: Path(path) for name, path in (weights or {}).items()},
                writer.device,
                writer.dtype,
                given_boxes=given is not None,
                workers=workers,
            )
            items = stack.enter_context(closing(photos.read([files[k] for k in pending], given)))

        def lines(batch: Mapping[str, Features]) -> list[Line]:
            written = writer.write(list(batch.values()), config, choice)
            pairs = zip(batch.items(), written, strict=True)
            return [_line(key, ids.get(key), seen, caption) for (key, seen), caption in pairs]

        skipped: list[Skipped] = []
        started = time.monotonic()
        size = BATCH_SIZE if writer.device.type == "cpu" else GPU_BATCH_SIZE
        size = max(1, min(size, size * 4 // config.beam))  # wide beams take more memory
        with track("Captioning", len(keys) - done) as advance:
            output.write(map(lines, _batches(chain(unplaced, items), size, skipped, advance)))

    if format == "txt" and target is not None:
        target.mkdir(parents=True, exist_ok=True)
    elif format == "txt" and len(sources) == 1 and sources[0].is_dir():
        target = sources[0]
    if target is not None:
        write_skipped(target, skipped)
    count = len(keys) - done - len(skipped)
    if not count and not done:
        raise InputError(f"No image could be used; for {skipped[0].image}, {skipped[0].reason}.")
    rate = f" at {count / (time.monotonic() - started):.2f} a second" if count else ""
    log.info("Captioned %s images%s; %d were done already.", f"{count:,}", rate, done)
    return CaptioningResult(count, done, skipped)


def _file_size(path: str) -> int | None:
    try:
        return Path(path).stat().st_size
    except OSError:
        return None


def _choose_format(format: str | None, out: Path | None) -> str:
    suffix = out.suffix.lower() if out else ""
    if format is None and suffix in (".txt", ".tsv"):
        log.warning("%s will hold JSON Lines. --format chooses another format.", out)
    format = format or {".json": "coco", ".csv": "csv"}.get(suffix, "jsonl")
    if format not in FORMATS:
        raise InputError(f"--format is one of {', '.join(FORMATS)}, not {format!r}.")
    if format == "txt" and out is not None and out.is_file():
        raise InputError(f"--format txt writes a file per image, but {out} is not a folder.")
    if out is not None and out.exists() and not (out.is_file() or out.is_dir()):
        raise InputError(f"{out} is not a regular file. Leave --out out, and redirect instead.")
    return format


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
    references = read_captions(paths, image_column=image_column, caption_column=caption_column)
    matched = references.match(keys, report=False)
    ids = {key: image.id for key, image in matched.items() if image.id != image.name}
    return keys if split is None else references.split(matched, split), ids


def _coco_ids(keys: Sequence[str]) -> dict[str, int | str]:
    ids = {key: number for key in keys if (number := coco_id(key)) is not None}
    uses = Counter(ids.values())
    return {key: number for key, number in ids.items() if uses[number] == 1}


def _batches(
    items: Iterable[Item], size: int, skipped: list[Skipped], advance: Advance
) -> Iterator[dict[str, Features]]:
    batch: dict[str, Features] = {}
    due = time.monotonic() + LONGEST_WAIT_SECONDS
    for item in items:
        if isinstance(item, Skipped):
            log.warning("Skipped %s: %s.", item.image, item.reason)
            skipped.append(item)
        else:
            batch[item[0]] = item[1]
        advance(1)
        if len(batch) >= size or (batch and time.monotonic() >= due):
            yield batch
            batch, due = {}, time.monotonic() + LONGEST_WAIT_SECONDS
    if batch:
        yield batch


def _line(key: str, id: int | str | None, features: Features, caption: Caption) -> Line:
    line: Line = {"image": key, "caption": caption.text, "score": caption.score}
    if (source := next(iter(features[0].values())).source).digest:
        line["file_size"] = source.size
    if id is not None:
        line["image_id"] = id
    if caption.alternatives:
        line["alternatives"] = [{"caption": c.text, "score": c.score} for c in caption.alternatives]
    return line
