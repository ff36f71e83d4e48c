"""Paths as callers of the Python API give them."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from multiview_core.errors import InputError

PathName = str | PathLike[str]


def as_paths(paths: PathName | Sequence[PathName]) -> list[Path]:
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not all(isinstance(path, str | PathLike) for path in listed):
        raise InputError(f"Expected a path or a list of paths, not {paths!r:.60}.")
    return [Path(path) for path in listed]
