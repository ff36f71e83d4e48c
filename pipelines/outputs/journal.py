"""The JSON Lines file that a captioning job appends to as it goes, and resumes from."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from extract.store.record import SourceFile
from multiview_core.errors import InputError
from multiview_core.files.atomic import atomic_path, exclusive, json_bytes, write_json
from multiview_core.files.text import read_versioned

FORMAT_VERSION = 1
SYNC_SECONDS = 5.0

Line = dict[str, Any]
SOURCE = "source"
"""A new line has its photo's `SourceFile` under this key, which is removed before it is written."""


def hidden_beside(out: Path, suffix: str) -> Path:
    return out.with_name(f".{out.name}.{suffix}")


def journal_path(out: Path, format: str) -> Path:
    return out if format == "jsonl" else hidden_beside(out, "jsonl")


def read_notes(out: Path) -> dict[str, Any]:
    """Return the `settings` that made `out` and whether it is `finished`, or else nothing."""
    path = hidden_beside(out, "settings.json")
    notes = read_versioned(path, FORMAT_VERSION) if path.exists() else {}
    if "settings" in notes:  # an earlier release's job had neither flag
        notes["settings"] = {"template": None, "match": False} | notes["settings"]
    if notes.get("settings", {}).get("sample"):  # before --top-p, any token could be drawn
        notes["settings"].setdefault("top_p", 1.0)
    return notes


def continued_settings(out: Path) -> dict[str, Any]:
    """Return the settings that `out` was begun with, if there is such an output to continue."""
    notes = {} if out.is_dir() else read_notes(out)
    continued = out.exists() or not notes.get("finished")
    return notes.get("settings", {}) if continued else {}


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the complete lines of a journal, without a last one that a kill cut short."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, content in enumerate(file, 1):
            if not content.endswith(b"\n") or not content.strip():
                continue
            try:
                line = json.loads(content)
            except ValueError:
                line = None
            if not (isinstance(line, dict) and isinstance(line.get("image"), str)):
                raise InputError(
                    f"Line {number} of {path} is not a caption line. Delete that line to "
                    "resume, or start again with --overwrite."
                )
            yield line


class Journal:
    """The journal of a JSONL `out` is `out` itself. Other formats are made from a hidden one."""

    def __init__(
        self, out: Path, settings: Mapping[str, Any], overwrite: bool, stack: ExitStack
    ) -> None:
        self.path = path = journal_path(out, settings["format"])
        self.out, self._rows = out, 0
        self._file: BinaryIO | None = None
        self._stack, self._synced = stack, time.monotonic()
        self._notes = hidden_beside(out, "settings.json")
        self._settings = json.loads(json.dumps(settings))
        if out.is_dir():
            raise InputError(f"{out} is a folder. Give --out a file, or add --format txt.")
        out.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(out.parent, os.W_OK):
            raise InputError(f"Cannot write {out}: its folder is read-only. Choose another --out.")
        busy = f"Another caption-images is writing {out}. Wait for it, or choose another --out."
        stack.enter_context(exclusive(hidden_beside(out, "lock"), busy))

        stored = read_notes(out)
        exists = out.exists() and out.stat().st_size > 0
        # A finished output that has since been deleted leaves nothing to protect or to resume.
        started = path.exists() and path.stat().st_size > 0 and not stored.get("finished")
        self._replacing, self._fresh, self._dropped = overwrite, True, set[str]()
        self._rendered: list[str] = []
        self.done: dict[str, SourceFile] = {}
        """The keys that have a caption, each with what is known of the photo that it describes."""
        self.lost_rows = False
        """Whether `out` has rows that its hidden journal no longer holds."""
        if overwrite and started and stored.get("replacing"):  # the same command, after a stop
            with suppress(InputError):
                self._resume(stored, exists)
        elif not overwrite and (exists or started):
            self._resume(stored, exists)

    def _resume(self, stored: Mapping[str, Any], exists: bool) -> None:
        self._check(stored.get("settings"))
        rendered, is_hidden = stored.get("rendered", []), self.path != self.out
        if is_hidden and exists and _digest(self.out) not in rendered:
            raise self.refusal("was changed after it was written")
        self.done = {
            line["image"]: SourceFile(line.get("file_size", 0), digest=line.get("digest", ""))
            for line in read_lines(self.path)
        }
        self.lost_rows = is_hidden and exists and len(self.done) < stored.get("rows", 1)
        self._fresh, self._rendered = False, rendered

    def drop(self, keys: Collection[str]) -> None:
        """Forget these keys' lines. The file loses them when it is next written to."""
        self._dropped.update(key for key in keys if self.done.pop(key, None))

    @property
    def is_needed(self) -> bool:
        """Whether the output has lines, or has to lose some."""
        return bool(self._file or self.done or self._dropped)

    def append(self, lines: Sequence[Line]) -> None:
        file, content = self._open(), b"".join(map(json_bytes, lines))
        try:
            while content:  # unbuffered, so that closing a file on a full disk cannot fail again
                content = content[os.write(file.fileno(), content) :]
            if time.monotonic() - self._synced > SYNC_SECONDS:
                os.fsync(file.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            error.filename = str(self.path)
            raise
        self._rows += len(lines)

    def finish(self, render: Callable[[Iterable[Line]], Iterable[bytes]], inputs: object) -> None:
        """Write `out` and mark it finished. `inputs` tells which job array a part belongs to."""
        os.fsync(self._open().fileno())
        if self.path != self.out:
            with atomic_path(self.out) as partial:
                with partial.open("wb") as file:
                    file.writelines(render(read_lines(self.path)))
                # Noted before the rename, so that after a kill either file is known as ours.
                self._rendered.append(_digest(partial))
                self._write_notes(finished=False)
            del self._rendered[:-1]
        self._write_notes(finished=True, rows=self._rows, inputs=inputs)

    def refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self.out} {reason}. Choose another --out, or replace it with --overwrite."
        )

    def _open(self) -> BinaryIO:
        """Nothing is replaced until there is a caption to write."""
        if self._file is None:
            if self._fresh:
                self.out.unlink(missing_ok=True)
                self.path.unlink(missing_ok=True)
            self._write_notes(finished=False)
            if self._dropped:
                kept = (it for it in read_lines(self.path) if it["image"] not in self._dropped)
                with atomic_path(self.path) as partial, partial.open("wb") as copy:
                    copy.writelines(map(json_bytes, kept))
            self._rows = len(self.done)
            self._file = file = self._stack.enter_context(self.path.open("a+b"))
            file.seek(0)
            if (whole := sum(len(line) for line in file if line.endswith(b"\n"))) < file.tell():
                file.truncate(whole)
        return self._file

    def _write_notes(self, finished: bool, **notes: object) -> None:
        notes |= {"finished": finished, "settings": self._settings, "rendered": self._rendered}
        notes["replacing"] = self._replacing and not finished
        write_json(self._notes, {"format_version": FORMAT_VERSION, **notes})

    def _check(self, stored: Mapping[str, Any] | None) -> None:
        if stored is None:
            raise self.refusal("exists, and nothing shows that it was made with these settings")
        if changed := [k for k, value in stored.items() if self._settings.get(k, value) != value]:
            raise self.refusal(f"was made with other settings ({', '.join(changed)})")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
