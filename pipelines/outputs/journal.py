"""The hidden files beside an output: the lines that were made for it, and notes on its job."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from multiview_core.files.atomic import json_bytes, write_bytes, write_json
from multiview_core.files.guard import rewriting
from multiview_core.files.text import read_versioned
from pipelines.outputs.layouts import Line

FORMAT_VERSION = 2
SYNC_SECONDS = 5.0

SOURCE = "_source"
"""A new line has its photo's `SourceFile` under this key, which no file holds."""
EDITED = "_edited"
"""It marks a line that a person edited in a part, before the parts were merged."""


def hidden_beside(out: Path, suffix: str) -> Path:
    return out.with_name(f".{out.name}.{suffix}")


class Journal:
    """Every line enters the journal before it enters the output. So a row of the output that is
    no line of the journal is a person's."""

    def __init__(self, out: Path) -> None:
        self.path = hidden_beside(out, "jsonl")
        self._file: BinaryIO | None = None
        self._synced = time.monotonic()
        self.current = {line["image"]: json_bytes(line) for line in self.history()}
        """Each key's newest line, as JSON, which takes far less memory than a dict."""

    def __getitem__(self, key: str) -> Line:
        return json.loads(self.current[key])

    def history(self) -> Iterator[Line]:
        """Yield the lines on disk, oldest first, with those that were since replaced or dropped."""
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from filter(None, map(_parse, file))

    def append(self, line: Line, stack: ExitStack) -> None:
        if self._file is None:
            self._file = stack.enter_context(self.path.open("ab", buffering=0))
            if self._file.tell():
                write_whole(self._file, b"\n")  # a kill may have cut the last line short
        write_whole(self._file, content := json_bytes(line))
        self.current[line["image"]] = content
        if time.monotonic() - self._synced > SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        if self._file:
            os.fsync(self._file.fileno())
        self._synced = time.monotonic()

    def forget_history(self) -> None:
        """Keep only the current lines. Call it once the output holds no others."""
        write_bytes(self.path, b"".join(self.current.values()))
        self._file = None


def write_whole(file: BinaryIO, content: bytes) -> None:
    """Write to an unbuffered file, which unlike a buffered one can be closed on a full disk."""
    while content:
        content = content[file.write(content) :]


def read_notes(out: Path) -> dict[str, Any]:
    """Return what `write_notes` was last given, or else nothing."""
    path = hidden_beside(out, "settings.json")
    notes = read_versioned(path, FORMAT_VERSION) if path.exists() else {}
    return _migrate(out, notes) if notes.get("format_version") == 1 else notes


def write_notes(out: Path, notes: dict[str, Any]) -> None:
    write_json(hidden_beside(out, "settings.json"), notes | {"format_version": FORMAT_VERSION})


def _parse(content: bytes) -> Line | None:
    with suppress(ValueError, RecursionError):
        if isinstance(line := json.loads(content), dict) and isinstance(line.get("image"), str):
            return line
    return None


def _migrate(out: Path, notes: dict[str, Any]) -> dict[str, Any]:
    """Bring an output from format 1, in which a JSONL file was its own journal."""
    settings = notes["settings"]
    settings.setdefault("match", False)
    if settings.get("sample"):
        settings.setdefault("top_p", 1.0)
    if settings["format"] == "jsonl" and out.is_file():
        rows = out.read_bytes().splitlines(keepends=True)
        if (
            rows
            and not (rows[-1].endswith(b"\n") or _parse(rows[-1]))
            and rows[-1].startswith(b"{")
        ):
            with rewriting(out) as partial:  # without the line that a kill cut short
                partial.write_bytes(b"".join(rows[:-1]))
        # A row that cannot be checked against its photo is left to count as a person's.
        ours = (
            line
            for line in filter(None, map(_parse, rows))
            if "digest" in line or ("score" in line and "file_size" not in line)
        )
        write_bytes(hidden_beside(out, "jsonl"), b"".join(map(json_bytes, ours)))
    write_notes(out, notes)
    return notes
