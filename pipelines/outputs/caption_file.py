"""A file of captions that jobs add to and keep current, and that people may correct.

The rule for people's files holds for each row: one that is as we wrote it may be replaced or
removed, and any other stays as it is.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from extract.store.record import SourceFile
from multiview_core.errors import InputError
from multiview_core.files.atomic import exclusive
from multiview_core.files.guard import Guard, is_vacant, rewriting
from multiview_core.jobs.skipped import Skipped
from pipelines.outputs.formats import Output
from pipelines.outputs.journal import (
    EDITED,
    SOURCE,
    Journal,
    hidden_beside,
    read_notes,
    write_notes,
    write_whole,
)
from pipelines.outputs.layouts import (
    CocoResults,
    JsonLines,
    Layout,
    Line,
    Row,
    is_ended,
    layout_for,
    unreadable_row,
)

log = logging.getLogger(__name__)


class FoundRow(NamedTuple):
    row: Row
    key: str | None
    """The key of the journal's line for this image, if it has one."""
    is_ours: bool


def read_rows(out: Path, layout: Layout, journal: Journal) -> list[FoundRow]:
    """Tell our rows from people's, and leave out a last row of ours that was cut short."""
    rows, found = layout.read(out), []
    written: dict[int, str] = {}
    keys: dict[str, str] = {}
    for line in journal.history() if out.exists() else ():
        row = layout.row(line)
        written[row.fingerprint] = line["image"]
        keys.setdefault(row.name, line["image"])  # ids may have changed since `out` was written
    for row in rows:
        if (key := written.get(row.fingerprint)) is not None:
            found.append(FoundRow(Row(key, {}, ""), key, True))  # the journal has the rest
            continue
        if row.text.strip() and not is_ended(row.text):
            if any(_is_cut_from(row, layout.row(line)) for line in journal.history()):
                continue
            if not row.fields:
                raise unreadable_row(out, "The last line")
        found.append(FoundRow(row, keys.get(row.name), False))
    return found


def _is_cut_from(row: Row, whole: Row) -> bool:
    """A row that has all its cells may have been shortened on purpose."""
    return whole.text.startswith(row.text) and len(row.fields) < len(whole.fields)


def edited_keys(out: Path) -> set[str]:
    """Return the keys whose rows are not as we wrote them, or none if `out` is not our output."""
    notes = {}
    with suppress(OSError):  # notes of an earlier format cannot be migrated in a read-only folder
        notes = {} if out.is_dir() else read_notes(out)
    if "settings" not in notes:
        return set()
    found = read_rows(out, layout_for(notes["settings"]), journal := Journal(out))
    merged = {line["image"] for line in journal.history() if EDITED in line}
    return merged | {key or row.image for row, key, is_ours in found if not is_ours}


class CaptionFile(Output):
    """A JSONL file grows with each line. The other formats are written when the job ends."""

    def __init__(
        self, out: Path, settings: Mapping[str, Any], overwrite: bool, stack: ExitStack
    ) -> None:
        if out.is_dir():
            raise InputError(f"{out} is a folder. Give --out a file, or add --format txt.")
        out.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(out.parent, os.W_OK):
            raise InputError(f"Cannot write {out}: its folder is read-only. Choose another --out.")
        busy = f"Another caption-images is writing {out}. Wait for it, or choose another --out."
        stack.enter_context(exclusive(hidden_beside(out, "lock"), busy))

        self.out, self.layout = out, layout_for(settings)
        self.inputs: object = None
        """For a part of a job array, this identifies the images of the whole array."""
        self.may_be_empty = False
        """Otherwise a job without a single caption leaves no file."""
        self.on_written: Callable[[Iterable[SourceFile]], None] = lambda sources: None
        self._settings, self._overwrite = json.loads(json.dumps(settings)), overwrite
        self._stack, self._grows = stack, isinstance(self.layout, JsonLines)
        self._notes = read_notes(out)
        self.journal = Journal(out)
        self._edited: list[FoundRow] = []
        self._ids: Mapping[str, int | str] = {}
        self._is_fresh, self._has_begun, self._is_outdated = True, False, True
        self._growing: BinaryIO | None = None
        self._hash = hashlib.sha256()

        # An output that has been deleted leaves nothing to protect or to resume.
        is_unwritten = self.journal.current and not (self._grows or self._notes.get("finished"))
        if is_unwritten or not is_vacant(out):
            if not overwrite:
                self._resume()
            elif self._notes.get("replacing"):  # the same command, after a stop
                with suppress(InputError):
                    self._resume()
        if self._is_fresh:
            self.layout = layout_for(settings)
            self.journal.current.clear()

    def _resume(self) -> None:
        self._check_settings()
        found = read_rows(self.out, self.layout, self.journal)
        if not all(row.is_ours for row in found) and self._is_wholly_ours():
            for row, key, is_ours in found:  # the journal is gone or cut
                if not is_ours:
                    self.journal.append(row.fields | {"image": key or row.image}, self._stack)
            found = read_rows(self.out, self.layout, self.journal)
        self._edited = [row for row in found if not row.is_ours]
        self._is_fresh, self._is_outdated = False, not self._notes.get("finished")
        if self._grows or self._notes.get("finished"):
            self.drop(self.journal.current.keys() - {row.key for row in found})
        if count := sum(bool(entry.row.name) for entry in self._edited):
            log.info("Keeping %d rows that were edited or added by others.", count)

    def _check_settings(self) -> None:
        if (stored := self._notes.get("settings")) is None:
            raise self.refusal("exists, and nothing shows that it was made with these settings")
        names = self._settings | stored
        if changed := [name for name in names if self._settings.get(name) != stored.get(name)]:
            numbers = [name for name in changed if type(stored.get(name)) in (int, float)]
            values = [f"{name} was {stored[name]}" for name in numbers]
            reason = f"was made with other settings ({', '.join(changed)})"
            raise self.refusal("; ".join([reason, *values]))

    def _is_wholly_ours(self) -> bool:
        return hashlib.sha256(self.out.read_bytes()).hexdigest() in self._notes.get("rendered", ())

    def edited_among(self, keys: set[str]) -> set[str]:
        """Return those of the journal's `keys` whose rows hold a person's words."""
        edited = {entry.key for entry in self._edited}
        return {key for key in keys if key in edited or EDITED in self.journal[key]}

    def drop(self, keys: Iterable[str]) -> None:
        """Forget these keys' lines. The file loses our rows of them when it is next written."""
        for key in list(keys):
            self._is_outdated |= self.journal.current.pop(key, None) is not None

    def set_ids(self, keys: Iterable[str], ids: Mapping[str, int | str]) -> None:
        """Give the rows of `keys` these ids, or none."""
        self._ids = ids
        for line in (self.journal[key] for key in keys if key in self.journal.current):
            if line.pop("image_id", None) != ids.get(line["image"]):
                self._begin()
                self.journal.append(with_id(line, ids), self._stack)

    def pending(self, keys: Sequence[str]) -> tuple[Sequence[str], list[Skipped]]:
        missing = [key for key in keys if key not in self.journal.current]
        if taken := {self._as_kept(row).name for row in self._edited}:
            rows = (self.layout.row(with_id({"image": key}, self._ids)) for key in missing)
            missing = [key for key, row in zip(missing, rows, strict=True) if row.name not in taken]
        return missing, []

    def write(self, batches: Iterable[Sequence[Line]]) -> None:
        try:
            for batch in batches:
                sources = [line.pop(SOURCE) for line in batch if SOURCE in line]
                self._append(batch)
                self.on_written(sources)
            if self.journal.current or self.may_be_empty or not self._is_fresh:
                self._finish()
        except OSError as error:
            if error.errno is not None:
                error.filename = error.filename or str(self.out)
            raise

    def refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self.out} {reason}. Choose another --out, or replace it with --overwrite."
        )

    def _begin(self) -> None:
        """Mark the output as unfinished. Nothing is replaced until there is a caption to write."""
        if self._has_begun:
            return
        if self._is_fresh:
            if not (self._overwrite or is_vacant(self.out)):
                raise self.refusal("was saved by someone else while this job was starting")
            Guard(self._overwrite).remove(self.out)
            self.journal.path.unlink(missing_ok=True)
            self._notes = {"settings": self._settings}
        write_notes(self.out, self._notes | {"finished": False, "replacing": self._overwrite})
        self._has_begun = self._is_outdated = True

    def _append(self, lines: Sequence[Line]) -> None:
        self._begin()
        if self._grows and self._growing is None:
            self._rewrite()
            self._growing = self._stack.enter_context(self.out.open("ab", buffering=0))
        # Once a person has saved the file, new rows wait in the journal until the job ends.
        self._is_outdated |= not self._is_as_we_left_it()
        taken = {entry.row.name for entry in self._edited} if self._grows else ()
        for line in lines:
            self.journal.append(line, self._stack)
            if self._growing is None or self._is_outdated:
                continue
            if (row := self.layout.row(line)).name not in taken:
                write_whole(self._growing, content := row.text.encode())
                self._hash.update(content)

    def _is_as_we_left_it(self) -> bool:
        if self._growing is None or not self.out.exists():
            return False
        now, ours = self.out.stat(), os.fstat(self._growing.fileno())
        return os.path.samestat(now, ours) and now.st_size == self._growing.tell()

    def _finish(self) -> None:
        if self._is_outdated or (self._growing and not self._is_as_we_left_it()):
            self._begin()
            self._rewrite()
        elif self._growing:
            self.journal.sync()
            os.fsync(self._growing.fileno())
        if self._has_begun:
            self._notes["rendered"] = [] if self._edited else [self._hash.hexdigest()]
        ending = {"finished": True, "replacing": False, "inputs": self.inputs}
        write_notes(self.out, self._notes | ending)

    def _rewrite(self) -> None:
        """Bring our rows in the file up to date, and add those that it lacks."""
        self.journal.sync()
        self._hash = hashlib.sha256()
        with rewriting(self.out) as partial, partial.open("wb") as file:
            found = read_rows(self.out, self.layout, self.journal)
            self._edited = [row for row in found if not row.is_ours]
            for text in self.layout.join(self._texts(found)):
                file.write(content := text.encode())
                self._hash.update(content)
        self.journal.forget_history()
        self._is_outdated = False

    def _texts(self, found: Sequence[FoundRow]) -> Iterator[str]:
        unwritten = dict.fromkeys(self.journal.current)
        for entry in found:
            if not entry.is_ours:
                yield self._as_kept(entry).text
            elif entry.key is not None and entry.key in unwritten:
                del unwritten[entry.key]
                yield self.layout.row(self.journal[entry.key]).text
        taken = {self._as_kept(entry).name for entry in self._edited}
        rows = (self.layout.row(self.journal[key]) for key in unwritten)
        yield from (row.text for row in rows if row.name not in taken)

    def _as_kept(self, entry: FoundRow) -> Row:
        """Return a person's row as it stays. Only its COCO id follows the job."""
        if isinstance(self.layout, CocoResults) and entry.key and entry.key in self.journal.current:
            image_id = self.layout.row(self.journal[entry.key]).fields["image_id"]
            return self.layout.row_of_item(entry.row.fields | {"image_id": image_id})
        return entry.row


def with_id(line: Line, ids: Mapping[str, int | str]) -> Line:
    return line | {"image_id": ids[line["image"]]} if line["image"] in ids else line
