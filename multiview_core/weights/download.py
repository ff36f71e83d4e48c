"""Large downloads that resume, happen once among parallel jobs, and are checked before use."""

import hashlib
import http.client
import logging
import os
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from multiview_core.errors import InputError, JobError
from multiview_core.files.atomic import PARTIAL_SUFFIX, sync
from multiview_core.jobs.progress import track

log = logging.getLogger(__name__)

MIRROR_VARIABLE = "MULTIVIEW_CAPTION_MIRROR"
TIMEOUT_SECONDS = 30.0
RETRY_SECONDS = (1.0, 3.0)
"""The pauses after attempts in a row that got no further than earlier ones."""

_BLOCK_BYTES = 1 << 18
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|script|\?xml)", re.I)


class _Failure(Exception):
    """Trying again now will not help."""


class _Interruption(Exception):
    """Trying again may help."""


def is_web_page(head: bytes) -> bool:
    """Whether a file that begins so is a sign-in or error page."""
    return _MARKUP.match(head) is not None


def download(
    url: str,
    destination: Path,
    *,
    what: str,
    advice: str,
    check: Callable[[Path], object] | None = None,
) -> Path:
    """Fetch `url` unless `destination` exists, and return `destination`.

    `what` names the file in messages ("the r101 weights"). `check` is given the whole file under
    a temporary name, and rejects it by raising `InputError`. Every failure is a `JobError` that
    ends with `advice`. Only an interrupted transfer leaves bytes behind, hidden, to resume from.
    """
    if destination.is_file():
        return destination
    if mirror := os.environ.get(MIRROR_VARIABLE):
        if urllib.parse.urlsplit(mirror).scheme not in ("http", "https", "file"):
            raise InputError(
                f"${MIRROR_VARIABLE} must begin with http://, https:// or file://, not {mirror!r}."
            )
        url = f"{mirror.rstrip('/')}/{urllib.parse.quote(destination.name)}"
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(destination.with_name(f".{destination.name}.lock"))
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another job that is downloading %s.", what)
            held = lock.acquire()
        with held:
            if not destination.is_file():
                log.info("Downloading %s from %s to %s.", what, url, destination)
                _Transfer(url, destination, what).run(check)
    except (_Failure, OSError) as error:
        cause = str(error).rstrip(".")
        if isinstance(error, OSError):
            cause = f"cannot write to {destination.parent} ({error.strerror})"
        raise JobError(f"Cannot download {what} from {url}: {cause}. {advice}") from error
    return destination


class _Transfer:
    def __init__(self, url: str, destination: Path, what: str) -> None:
        self.url, self.destination, self.what = url, destination, what
        stem = f".{destination.name}.{hashlib.sha256(url.encode()).hexdigest()[:8]}"
        self.partial = destination.with_name(stem + PARTIAL_SUFFIX)
        # The server's name for the version in `partial`, so that two versions are never spliced.
        self.version = destination.with_name(stem + ".version")
        self.opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())

    @property
    def size(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def run(self, check: Callable[[Path], object] | None) -> None:
        self._fetch_with_retries()
        try:
            with self.partial.open("rb") as file:
                head = file.read(1024)
            if not head or is_web_page(head):
                raise _Failure(f"the server sent {'a web page' if head else 'an empty file'}")
            if check is not None:
                check(self.partial)
        except (_Failure, InputError) as error:
            self._discard()
            raise _Failure(str(error).replace(str(self.partial), "what arrived")) from error
        sync(self.partial)
        self.partial.replace(self.destination)
        self._discard()

    def _discard(self) -> None:
        self.partial.unlink(missing_ok=True)
        self.version.unlink(missing_ok=True)

    def _fetch_with_retries(self) -> None:
        furthest, pauses = self.size, list(RETRY_SECONDS)
        while True:
            try:
                self._fetch()
                return
            except _Interruption as error:
                if self.size > furthest:
                    furthest, pauses = self.size, list(RETRY_SECONDS)
                if not pauses:
                    kept = f"; running again resumes at byte {self.size:,}" if self.size else ""
                    raise _Failure(f"{error}{kept}") from error
                log.info("The download stopped (%s). Trying again.", error)
                time.sleep(pauses.pop(0))

    def _fetch(self) -> None:
        with self._open() as response:
            headers = response.headers
            if headers.get_content_type() == "text/html":
                raise _Failure("the server sent a web page")
            length = headers.get("Content-Length", "")
            total = int(length) if length.isdigit() else None
            if response.status == http.HTTPStatus.PARTIAL_CONTENT:
                span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", ""))
                if span is None or int(span[1]) != self.size:
                    self._discard()
                    raise _Interruption("the server resumed at the wrong byte")
                total = int(span[2])
            else:
                self._discard()
                tag = headers.get("ETag", "")
                version = tag if tag.startswith('"') else headers.get("Last-Modified", "")
                self.version.write_text(version, "utf-8")
            left = None if total is None else total - self.size
            title = f"Downloading {self.what}"
            with self.partial.open("ab") as file, track(title, left, unit="bytes") as advance:
                while block := _read(response):
                    advance(file.write(block))
        if total is not None and self.size != total:
            raise _Interruption(f"the file was cut at {self.size:,} of {total:,} bytes")

    def _open(self) -> http.client.HTTPResponse:
        headers = {"User-Agent": "multiview-caption"}
        if self.size:
            headers["Range"] = f"bytes={self.size}-"
            if self.version.exists() and (version := self.version.read_text("utf-8")):
                headers["If-Range"] = version
        try:
            request = urllib.request.Request(self.url, headers=headers)
            return self.opener.open(request, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and self.size:
                self._discard()
                return self._open()
            kind = _Interruption if error.code in _PASSING_STATUSES else _Failure
            reason = http.client.responses.get(error.code, "")
            raise kind(f"the server answered {error.code} {reason}".strip()) from error
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", None) or str(error)
            raise _Interruption(f"it cannot be reached: {reason}") from error


def _read(response: http.client.HTTPResponse) -> bytes:
    try:
        return response.read1(_BLOCK_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise _Interruption(f"the connection broke: {error}") from error
