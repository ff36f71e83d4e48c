"""Writes that a crash cannot leave half done."""

import hashlib
import json
import logging
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from multiview_core.errors import InputError

log = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".partial"
ABANDONED_AFTER_SECONDS = 24 * 3600


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def partial_path(path: Path) -> Path:
    """Return a hidden, unique name beside `path` for its unfinished content."""
    return path.with_name(f".{_host()}-{os.getpid()}-{secrets.token_hex(4)}{PARTIAL_SUFFIX}")


def remove_abandoned(folder: Path) -> None:
    """Delete the unfinished files of writers that died."""
    for path in folder.glob(f".*-*-*{PARTIAL_SUFFIX}"):
        with suppress(OSError, ValueError):  # another user's process gives a `PermissionError`
            host, process, _ = path.name[1:].split("-")
            if time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                path.unlink()
            elif host == _host():
                try:
                    os.kill(int(process), 0)  # this only asks whether it runs
                except ProcessLookupError:
                    path.unlink()


_remove_abandoned_once = cache(remove_abandoned)


def _host() -> str:
    """Identify this machine and container, within which a process id is unique."""
    namespace = Path("/proc/self/ns/pid")
    identity = socket.gethostname(), namespace.stat().st_ino if namespace.exists() else 0
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:8]


@contextmanager
def exclusive(path: Path, busy: str, *, wait: bool = False) -> Iterator[None]:
    """Hold the lock file `path`, which is released even if this process is killed.

    If another job holds it, raise `InputError(busy)`, or with `wait`, log `busy` and wait.
    """
    lock = FileLock(path)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise InputError(busy) from None
        log.info("%s", busy)
        held = lock.acquire()
    with held:
        yield


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to fill; it replaces `path` only if the block finishes.

    With `durable=False` the result survives a killed process but perhaps not a power cut,
    which is the better trade for thousands of small files that can be made again.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    (remove_abandoned if durable else _remove_abandoned_once)(path.parent.absolute())
    partial = partial_path(path)
    try:
        yield partial
        if durable:
            sync(partial)
        partial.replace(path)
        if durable:
            sync(path.parent)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, *, durable: bool = True) -> None:
    with atomic_path(path, durable=durable) as partial:
        partial.write_bytes(content)


def json_bytes(value: Any, *, indent: int | None = None) -> bytes:
    """Encode a line of JSON. Bytes of a file name that are not UTF-8 become `\\udcXX`."""
    text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)
    return (text + "\n").encode("utf-8", "backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json_bytes(value, indent=2))


def write_json_once(path: Path, value: Any) -> None:
    """Create `path` unless it exists. Of several racing writers exactly one succeeds."""
    if path.exists():
        return
    with suppress(FileExistsError), atomic_path(path) as partial:
        partial.write_bytes(json_bytes(value, indent=2))
        sync(partial)
        with suppress(OSError):  # exFAT and bucket mounts have no hard links
            os.link(partial, path)
        if path.exists() and not path.samefile(partial):
            raise FileExistsError
