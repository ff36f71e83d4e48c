"""What the user sees on stderr: log lines, and progress with a rate and the time left."""

import io
import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from multiview_core.files.keys import controls_as_symbols
from multiview_core.jobs import progress

log = logging.getLogger(__name__)

PACKAGES = ("multiview_core", "extract", "caption", "pipelines")
PLAIN_INTERVAL_SECONDS = 10.0

_IGNORED_WARNINGS = (
    # detectron2 0.6 is older than the libraries under it.
    "pkg_resources is deprecated",
    "Deprecated call to `pkg_resources",
    r"`torch\.jit\.\w+` is deprecated",
    r"`torch\.cuda\.amp\.\w+",
    r"torch\.meshgrid: in an upcoming release",
    "TypedStorage is deprecated",
)


class _Handler(logging.Handler):
    """Writes to whatever stderr is now, so that lines appear above a live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        _write_line(prefix + controls_as_symbols(record.getMessage()))


class _JsonHandler(logging.Handler):
    """A record's `event` and `fields`, from its `extra`, say for programs what its message says."""

    def emit(self, record: logging.LogRecord) -> None:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": getattr(record, "event", "log"),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = logging.Formatter().formatException(record.exc_info)
        _write_line(json.dumps(line))


class _SaidOnce(logging.Filter):
    """Each step of a pipeline reads the captions anew, and would repeat what it found in them."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("caption.data"):
            return True
        is_new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_new


def _write_line(line: str) -> None:
    try:
        sys.stderr.write(line + "\n")  # one write, as processes may share a log
        sys.stderr.flush()
    except OSError:  # whoever read the log has gone, and the job can do without
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def set_up(as_json: bool = False) -> None:
    if sys.stderr is None:  # it was closed, and the next file to be opened would take its number
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.captureWarnings(as_json)
    for package in (*PACKAGES, "py.warnings"):
        logger = logging.getLogger(package)
        logger.handlers = [_JsonHandler() if as_json else _Handler()]
        logger.handlers[0].addFilter(_SaidOnce())
        logger.setLevel(logging.INFO)
    shows_bars = sys.stderr.isatty() and not as_json
    progress.set_display(_bar if shows_bars else _plain_lines)
    quieten_libraries()


def quieten_libraries() -> None:
    """Hide what other libraries print that a user can do nothing about.

    Call it before they are imported, which is when they read these environment variables.
    """
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("TQDM_DISABLE", "1")
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it warns at length with no home
    # The first logs a traceback about its telemetry, the second each error that it also raises.
    for name in ("iopath.common.file_io", "detectron2.engine.train_loop"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    for message in _IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)


class _Meter:
    """The rate is the mean since the start, as a stage may work far ahead of the first result."""

    def __init__(self, total: int | None, unit: str) -> None:
        self.total, self.unit, self.done, self.start = total, unit, 0, time.monotonic()
        self.rate = 0.0

    def advance(self, count: int) -> None:
        self.done += count
        self.rate = self.done / max(time.monotonic() - self.start, 1e-9)

    def __str__(self) -> str:
        rate = self.rate
        scale, unit = (1e6, "MB") if self.unit == "bytes" else (1, self.unit)
        of_total = "" if self.total is None else f"/{self.total / scale:,.0f}"
        text = f"{self.done / scale:,.0f}{of_total} {unit}, {rate / scale:.{2 - (rate > 1)}f}/s"
        if self.total is not None and self.done:
            text += f", {timedelta(seconds=round(max(self.total - self.done, 0) / rate))} left"
        return text


@contextmanager
def _plain_lines(title: str, total: int | None, unit: str) -> Iterator[progress.Advance]:
    meter = _Meter(total, unit)
    due, shown = meter.start + PLAIN_INTERVAL_SECONDS, 0

    def show() -> None:
        fields = {"done": meter.done, "total": total, "unit": unit, "per_second": meter.rate}
        log.info("%s: %s", title, meter, extra={"event": "progress", "fields": fields})

    def advance(count: int) -> None:
        nonlocal due, shown
        meter.advance(count)
        if (now := time.monotonic()) >= due:
            # A long job reports less and less often, down to once a minute.
            due = now + min(60.0, max(PLAIN_INTERVAL_SECONDS, (now - meter.start) / 5))
            shown = meter.done
            show()

    yield advance
    if meter.done > shown and (shown or time.monotonic() - meter.start > 1):
        show()


@contextmanager
def _bar(title: str, total: int | None, unit: str) -> Iterator[progress.Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    meter = _Meter(total, unit)
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    with Progress(
        *columns,
        TextColumn("{task.fields[meter]}"),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(title, total=total, meter=meter)

        def advance(count: int) -> None:
            meter.advance(count)
            bar.advance(task, count)

        yield advance
