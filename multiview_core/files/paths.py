"""Paths as callers of the Python API give them."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

PathName = str | PathLike[str]


def as_paths(paths: PathName | Sequence[PathName]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
