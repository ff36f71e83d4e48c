"""Writing a store as other tools read features: the work of `feature-store export`."""

import errno
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extract.store.foreign import arrays, tsv
from extract.store.record import Record, Regions, content_hash
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.keys import coco_id, is_image_name
from multiview_core.jobs.progress import track
from multiview_core.jobs.skipped import Skipped, write_skipped

log = logging.getLogger(__name__)

FORMATS = ("npz", "mcan", "tsv")
_BAD_NAME = (
    *(errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL),
    *(errno.EEXIST, errno.EISDIR, errno.ENOTDIR),  # one key's file is another's folder
)

Write = Callable[[str], None]
"""Exports one key, or raises `ValueError` with the reason why it cannot."""


@dataclass(frozen=True)
class ExportResult:
    exported: int
    skipped: list[Skipped]


def export_features(
    store: FeatureStore,
    out: Path,
    format: str,
    views: Sequence[str] | None = None,
    *,
    overwrite: bool = False,
) -> ExportResult:
    """Write every image, with `views` (by default, all) joined along the width in that order."""
    views = list(store.views if views is None else views)
    if format not in FORMATS:
        raise InputError(f"The format must be one of {', '.join(FORMATS)}, not {format!r}.")
    keys = store.keys(views)
    if len(set(views)) < len(views):
        raise InputError(f"--views names a view twice: {','.join(views)}.")
    if len(views) > 1 and store.mode == "umv":
        raise InputError(
            f"{store.path} is a UMV store: each view has regions of its own, so views cannot be "
            f"joined. Export one at a time, as with --views {views[0]}."
        )
    if not keys:
        raise InputError(
            f"No image in {store.path} has the views {','.join(views) or 'asked for'}."
        )
    if out.exists() and out.is_dir() == (format == "tsv"):
        wanted = "a file" if format == "tsv" else "a folder"
        raise InputError(f"--format {format} needs {wanted} as --out, and {out} is not one.")

    known = set().union(*(store.table(view).rows for view in views))
    reason = "it lacks one of the views, or its views disagree"
    skipped = [Skipped(key, reason) for key in sorted(known.difference(keys))]
    exported, opener = 0, _tsv_file if format == "tsv" else _npz_folder
    with (
        opener(_Export(store, views, keys, out, format, overwrite)) as write,
        track("Exporting", len(keys)) as advance,
    ):
        for key in keys:
            try:
                write(key)
                exported += 1
            except ValueError as error:
                skipped.append(Skipped(key, str(error)))
            advance(1)
    write_skipped(out, skipped)
    if not exported:
        raise InputError(
            f"Nothing could be exported: for {skipped[-1].image}, {skipped[-1].reason}."
        )
    log.info("Exported %d images to %s.", exported, out)
    return ExportResult(exported, skipped)


@dataclass(frozen=True)
class _Export:
    store: FeatureStore
    views: list[str]
    keys: list[str]
    out: Path
    format: str
    overwrite: bool

    def joined(self, key: str) -> Record:
        records = [self.store.read(key, view) for view in self.views]
        features = np.concatenate([record.regions.features for record in records], axis=1)
        boxes = next((r.regions.boxes for r in records if r.regions.boxes is not None), None)
        size = next((record.image_size for record in records if record.image_size), None)
        return Record(key, Regions(features, boxes), size)


def _refusal(path: Path) -> InputError:
    return InputError(
        f"{path} exists, and is not what this export would write. Give --out another place, or "
        "pass --overwrite."
    )


@contextmanager
def _tsv_file(export: _Export) -> Iterator[Write]:
    """Resumes by comparing: what the file holds must be the beginning of this export."""
    # Bottom-up readers call `int` on an id, so COCO's photos go by their numbers.
    ids = {key: coco_id(key) if is_image_name(key) else None for key in export.keys}
    numbered = len(set(ids.values()) - {None}) == len(ids)
    sizeless = 0

    def write(key: str) -> None:
        nonlocal sizeless
        record = export.joined(key)
        line = tsv.format_row(str(ids[key]) if numbered else key, record)
        sizeless += record.image_size is None
        if not line.startswith(found := file.read(len(line))):
            raise _refusal(export.out)
        file.write(line[len(found) :])

    export.out.parent.mkdir(parents=True, exist_ok=True)
    with export.out.open("r+b" if export.out.exists() and not export.overwrite else "w+b") as file:
        yield write
        if file.read(1):
            raise _refusal(export.out)
    if sizeless:
        log.warning("The size of %d images is unknown, and is written as 0 by 0.", sizeless)


@contextmanager
def _npz_folder(export: _Export) -> Iterator[Write]:
    """Resumes by each file's zip comment, which names the settings and the records in it."""
    mcan = export.format == "mcan"
    recipes = [(view, export.store.info(view).recipe) for view in export.views]
    settings = content_hash(json.dumps([export.format, recipes], sort_keys=True).encode()).encode()
    owners: dict[str, str] = {}
    for key in sorted(export.keys, key=lambda key: _file_name(key, mcan) != f"{key}.npz"):
        owners.setdefault(_file_name(key, mcan), key)  # a key that is its own name goes first
    comments = {name: arrays.read_comment(export.out / name) for name in owners}
    for name, comment in comments.items():
        if not (export.overwrite or comment is None or comment.startswith(settings)):
            raise _refusal(export.out / name)
    if mcan and (odd := [name for name in owners if not _has_mcan_id(name)]):
        log.warning("MCAN needs a number at the end of a name, and will not find %s.", odd[0])

    def write(key: str) -> None:
        if owners[name := _file_name(key, mcan)] != key:
            raise ValueError(f"its file, {name}, belongs to {owners[name]}")
        times = [export.store.table(view).column("written_ns", [key])[0] for view in export.views]
        comment = settings + "".join(f" {time}" for time in times).encode()
        if comments[name] == comment and not export.overwrite:
            return
        try:
            arrays.write_npz(
                export.out / name, export.joined(key), transposed=mcan, comment=comment
            )
        except OSError as error:
            if error.errno not in _BAD_NAME:
                raise
            raise ValueError(f"its key cannot name a file ({error.strerror})") from error

    export.out.mkdir(parents=True, exist_ok=True)
    yield write


def _file_name(key: str, mcan: bool) -> str:
    """A path that stays below the output folder, whatever the key."""
    name = f"{key}.jpg.npz" if mcan and not is_image_name(key) else f"{key}.npz"
    parts = (part for part in name.split("/") if part not in ("", "."))
    return "/".join("__" if part == ".." else part for part in parts)


def _has_mcan_id(name: str) -> bool:
    return name.rpartition("/")[2].rpartition("_")[2].partition(".")[0].isdecimal()
