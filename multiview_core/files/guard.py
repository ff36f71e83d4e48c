"""The rule that protects people's files: replace or delete only the very bytes that we wrote."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.files.atomic import atomic_path

LEDGER_NAME = ".multiview-caption.ledger"
"""A line for each file that was written in its folder: a hash of name and content, and a basis."""
_BLANK = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"
"""White space and byte order marks, in UTF-8 and UTF-16."""


class ForeignFileError(InputError):
    """A file that is not ours to replace is in the way."""


class Guard:
    """Every output goes through a guard. With `overwrite`, it may replace any regular file."""

    def __init__(self, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._ledgers: dict[Path, dict[str, str]] = {}

    def basis(self, path: Path) -> str | None:
        """Return the `basis` that `path` was written with, or None unless it is as we wrote it."""
        if path.is_symlink() or not path.is_file():
            return None
        return self._ledger(path.parent).get(_identity(path.name, path))

    def check(self, path: Path) -> None:
        """Refuse a file that may not be replaced. Call it before long work, to fail early."""
        if (path.exists() and not path.is_file()) or path.parent == Path("/dev"):
            raise ForeignFileError(f"{path} is not a regular file. Choose another name.")
        if not (self.overwrite or is_vacant(path)) and self.basis(path) is None:
            raise ForeignFileError(
                f"{path} exists, and was written or edited by someone else. Choose another name, "
                "or replace it with --overwrite."
            )

    @contextmanager
    def replacing(self, path: Path, basis: str = "", *, durable: bool = True) -> Iterator[Path]:
        """Yield a path to fill, which then takes the place of `path` if the rule still allows.

        `basis` is one line of ASCII, such as a hash of all that the file was made from.
        """
        self.check(path)
        with atomic_path(path, durable=durable) as partial:
            yield partial
            identity = _identity(path.name, partial)
            # The ledger goes first, so that no kill leaves a file of ours that it lacks.
            with suppress(PermissionError), path.with_name(LEDGER_NAME).open("a") as ledger:
                ledger.write(f"\n{identity} {basis}")
            self._ledgers.get(path.parent, {})[identity] = basis
            self.check(path)

    def write(self, path: Path, content: bytes, basis: str = "", *, durable: bool = True) -> None:
        with self.replacing(path, basis, durable=durable) as partial:
            partial.write_bytes(content)

    def remove(self, path: Path) -> None:
        """Delete `path` if the rule allows, and otherwise leave it."""
        with suppress(ForeignFileError):
            self.check(path)
            path.unlink(missing_ok=True)

    def _ledger(self, folder: Path) -> dict[str, str]:
        if folder not in self._ledgers:
            path = folder / LEDGER_NAME
            lines = path.read_text("ascii", "replace").split("\n") if path.exists() else []
            self._ledgers[folder] = dict(line.partition(" ")[::2] for line in lines)
        return self._ledgers[folder]


@contextmanager
def rewriting(path: Path) -> Iterator[Path]:
    """Yield a path to fill with all that people wrote in `path`, and more. It takes the place of
    `path`, unless that is saved meanwhile, and no guard will count it as ours."""
    Guard(overwrite=True).check(path := path.resolve() if path.is_symlink() else path)
    before = path.exists() and _identity("", path)
    with atomic_path(path) as partial:
        yield partial
        if before != (path.exists() and _identity("", path)):
            raise ForeignFileError(f"{path} was saved just now. Run the same command again.")
        if before:
            shutil.copymode(path, partial)


def is_vacant(path: Path) -> bool:
    """Tell whether there is nothing to lose at `path`: no file, or a blank one."""
    if path.is_symlink() or not path.is_file():
        return not os.path.lexists(path)
    return path.stat().st_size < 32 and not path.read_bytes().strip(_BLANK)


def _identity(name: str, content: Path) -> str:
    with content.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(ascii(name).encode()))
    return digest.hexdigest()[:32]
