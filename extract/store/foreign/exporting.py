"""Writing a store as other tools read features: the work of `feature-store export`."""

import errno
import json
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extract.store.foreign import arrays, tsv
from extract.store.record import Record, Regions, content_hash
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.atomic import exclusive
from multiview_core.files.guard import Guard
from multiview_core.files.keys import coco_id, is_image_name
from multiview_core.jobs.progress import tracked
from multiview_core.jobs.skipped import Skipped, write_skipped

log = logging.getLogger(__name__)

_BAD_NAME = (
    *(errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL),
    *(errno.EEXIST, errno.EISDIR, errno.ENOTDIR),  # one key's file is another's folder
)


def export_features(
    store: FeatureStore,
    out: Path,
    format: str,
    views: Sequence[str] | None = None,
    *,
    overwrite: bool = False,
) -> list[Skipped]:
    """Write every image, with `views` (by default, all) joined along the width in that order.

    Returns the images that could not be written.
    """
    views = list(store.views if views is None else views)
    export = _Export(store, views, store.keys(views), out, format, overwrite)
    failed = export.write_tsv() if format == "tsv" else export.write_npz()
    reason = "it lacks one of the views, or its views disagree"
    skipped = [Skipped(key, reason) for key in store.incomplete_keys(views)] + failed
    write_skipped(out, skipped)
    if len(failed) == len(export.keys):
        raise InputError(f"Nothing could be exported: for {failed[0].image}, {failed[0].reason}.")
    log.info("Exported %d images to %s.", len(export.keys) - len(failed), out)
    return skipped


@dataclass(frozen=True)
class _Export:
    store: FeatureStore
    views: list[str]
    keys: list[str]
    out: Path
    format: str
    """`npz`, `mcan` or `tsv`."""
    overwrite: bool

    def __post_init__(self) -> None:
        store, names = self.store, ",".join(self.views)
        if len(set(self.views)) < len(self.views):
            raise InputError(f"--views names a view twice: {names}.")
        if len(self.views) > 1 and store.mode == "umv":
            raise InputError(
                f"{store.path} is a UMV store: each view has regions of its own, so views cannot "
                f"be joined. Export one at a time, as with --views {self.views[0]}."
            )
        if not self.keys:
            raise InputError(f"No image in {store.path} has the views {names or 'asked for'}.")
        if self.out.exists() and self.out.is_dir() == (self.format == "tsv"):
            wanted = "a file" if self.format == "tsv" else "a folder"
            raise InputError(f"--format {self.format} needs {wanted}, and {self.out} is not one.")

    def write_tsv(self) -> list[Skipped]:
        """Write one file. If it exists, it must be the beginning of this export, which resumes."""
        # Bottom-up readers call `int` on an id, so COCO's photos go by their numbers.
        ids = {key: coco_id(key) if is_image_name(key) else None for key in self.keys}
        numbered = len(set(ids.values()) - {None}) == len(ids)
        sizeless = 0

        def write(key: str) -> None:
            nonlocal sizeless
            record = self._joined(key)
            line = tsv.format_row(str(ids[key]) if numbered else key, record)
            sizeless += record.image_size is None
            if not line.startswith(found := file.read(len(line))):
                give_up_rest(found)
                found = b""
            file.write(line[len(found) :])

        def give_up_rest(found: bytes) -> None:
            """Cut the file where it departs from this export, so that a stopped one can go on."""
            if not self.overwrite:
                raise _refusal(self.out)
            file.truncate(file.seek(-len(found), os.SEEK_CUR))

        Guard(overwrite=True).check(self.out)  # it must be a regular file, and its bytes decide
        self.out.parent.mkdir(parents=True, exist_ok=True)
        busy = f"Another export is writing {self.out}. Wait for it, or choose another --out."
        with (
            exclusive(self.out.with_name(f".{self.out.name}.lock"), busy),
            self.out.open("r+b" if self.out.exists() else "w+b") as file,
        ):
            failed = self._write_each(write)
            if rest := file.read(1):
                give_up_rest(rest)
        if sizeless:
            log.warning("The size of %d images is unknown, and is written as 0 by 0.", sizeless)
        return failed

    def write_npz(self) -> list[Skipped]:
        """Write a file for each image, but keep those that are up to date."""
        mcan, guard = self.format == "mcan", Guard(self.overwrite)
        recipes = [(view, self.store.info(view).recipe.to_json()) for view in self.views]
        settings = content_hash(json.dumps([self.format, recipes], sort_keys=True).encode())
        owners = _file_owners(self.keys, mcan)

        def basis(key: str) -> str:
            times = [str(self.store.table(view)[key].written_ns) for view in self.views]
            return " ".join([settings, *times])

        def encode(key: str) -> bytes:
            comment = basis(key).encode()
            return arrays.encode_npz(self._joined(key), transposed=mcan, comment=comment)

        def is_current(path: Path, key: str) -> bool:
            """Raise for a file that is not this export's, so that nothing is written beside it."""
            if self.overwrite or not os.path.isfile(path):  # noqa: PTH113 (`is_file` can raise)
                return False
            if (found := guard.basis(path) or "").startswith(settings):
                return found == basis(key)
            if path.read_bytes() != encode(key):
                raise _refusal(path)
            return True

        current = {key for name, key in owners.items() if is_current(self.out / name, key)}

        def write(key: str) -> None:
            if owners[name := _file_name(key, mcan)] != key:
                raise ValueError(f"its file, {name}, belongs to {owners[name]}")
            if key not in current:
                guard.write(self.out / name, encode(key), basis(key), durable=False)

        self.out.mkdir(parents=True, exist_ok=True)
        return self._write_each(write)

    def _write_each(self, write: Callable[[str], None]) -> list[Skipped]:
        """Call `write` for each key, and return those that it cannot write, with the reasons."""
        failed = []
        for key in tracked("Exporting", self.keys, len(self.keys)):
            try:
                write(key)
            except ValueError as error:
                failed.append(Skipped(key, str(error)))
            except OSError as error:
                if error.errno not in _BAD_NAME:
                    raise
                failed.append(Skipped(key, f"its key cannot name a file ({error.strerror})"))
        return failed

    def _joined(self, key: str) -> Record:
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


def _file_owners(keys: list[str], mcan: bool) -> dict[str, str]:
    """Map each file's name to its key. Of keys that collide, one that needed no change wins."""
    owners: dict[str, str] = {}
    for key in sorted(keys, key=lambda key: _file_name(key, mcan) != f"{key}.npz"):
        owners.setdefault(_file_name(key, mcan), key)
    if mcan and (odd := [name for name in owners if not _has_mcan_id(name)]):
        log.warning("MCAN needs a number at the end of a name, and will not find %s.", odd[0])
    return owners


def _file_name(key: str, mcan: bool) -> str:
    """Return a relative path that stays below the output folder, whatever the key."""
    name = f"{key}.jpg.npz" if mcan and not is_image_name(key) else f"{key}.npz"
    parts = (part for part in name.split("/") if part not in ("", "."))
    return "/".join("__" if part == ".." else part for part in parts)


def _has_mcan_id(name: str) -> bool:
    return name.rpartition("/")[2].rpartition("_")[2].partition(".")[0].isdecimal()
