"""Large downloads that resume, happen once among parallel jobs, and are checked before use."""

import hashlib
import logging
import math
import os
import re
import shutil
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import requests
import urllib3
from requests.adapters import HTTPAdapter

from multiview_core.errors import InputError, JobError
from multiview_core.files.atomic import PARTIAL_SUFFIX, exclusive, sync
from multiview_core.jobs.progress import track

log = logging.getLogger(__name__)

MIRROR_VARIABLE = "MULTIVIEW_CAPTION_MIRROR"
TIMEOUT_SECONDS = 30.0
MAX_WAIT_SECONDS = 60
MAX_STALLS = 2
"""How many transfers in a row may break without getting further than an earlier one."""

_BLOCK_BYTES = 1 << 18
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|script|\?xml)", re.I)


def announce_wait(asked: int) -> int:
    """Say that a server asks for a pause of that many seconds, and return how long to wait."""
    seconds = min(asked, MAX_WAIT_SECONDS)
    log.info("The server is busy, and asks for a pause of %d s. Waiting %d s.", asked, seconds)
    return seconds


class _Retry(urllib3.Retry):
    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        asked = super().get_retry_after(response)
        return asked and announce_wait(math.ceil(asked))


RETRY = _Retry(
    total=2,
    backoff_factor=2,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    raise_on_status=False,
)


def is_web_page(head: bytes) -> bool:
    """Tell whether a file that begins with `head` is a sign-in or error page."""
    return _MARKUP.match(head) is not None


def download(
    url: str, destination: Path, *, what: str, advice: str, check: Callable[[Path], object]
) -> Path:
    """Fetch `url` unless `destination` exists, and return `destination`.

    `what` names the file in messages ("the r101 weights"). `check` is given the whole file under
    a temporary name, and rejects it by raising `InputError`. Every failure is a `JobError` that
    ends with `advice`. An interrupted transfer resumes, and a rejected file is kept.
    """
    if destination.is_file():
        return destination
    url = _mirror_url(destination.name) or url
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        busy = f"Waiting for another job that is downloading {what}."
        with exclusive(destination.with_name(f".{destination.name}.lock"), busy, wait=True):
            if not destination.is_file():
                log.info("Downloading %s from %s to %s.", what, url, destination)
                transfer = _Transfer(url, destination, what)
                try:
                    transfer.run(check)
                finally:
                    if not transfer.size:
                        transfer.version.unlink(missing_ok=True)
    except (JobError, OSError) as error:
        cause = str(error).rstrip(".")
        if isinstance(error, requests.RequestException):
            cause = f"it cannot be reached ({error})"
        elif isinstance(error, OSError):
            cause = f"cannot write to {destination.parent} ({error.strerror})"
        raise JobError(f"Cannot download {what} from {url}: {cause}. {advice}") from error
    return destination


def _mirror_url(name: str) -> str | None:
    if not (mirror := os.environ.get(MIRROR_VARIABLE)):
        return None
    if urlsplit(mirror).scheme not in ("http", "https", "file"):
        raise InputError(
            f"${MIRROR_VARIABLE} must begin with http://, https:// or file://, not {mirror!r}."
        )
    return f"{mirror.rstrip('/')}/{quote(name)}"


class _Transfer:
    """Fills a hidden partial file, which becomes the destination once it has passed its checks."""

    def __init__(self, url: str, destination: Path, what: str) -> None:
        self.url, self.destination, self.what = url, destination, what
        stem = f".{destination.name}.{hashlib.sha256(url.encode()).hexdigest()[:8]}"
        self.partial = destination.with_name(stem + PARTIAL_SUFFIX)
        # The server's name for the version in `partial`, so that two versions are never spliced.
        self.version = destination.with_name(stem + ".version")

    @property
    def size(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def run(self, check: Callable[[Path], object]) -> None:
        if (address := urlsplit(self.url)).scheme != "file":
            self._fetch()
        elif os.access(source := url2pathname(address.path), os.R_OK):
            shutil.copyfile(source, self.partial)
        else:
            raise JobError("the file is missing or unreadable")
        with self.partial.open("rb") as file:
            head = file.read(1024)
        if not head or is_web_page(head):
            self.partial.unlink()
            raise JobError(f"the server sent {'a web page' if head else 'an empty file'}")
        try:
            check(self.partial)
        except InputError as error:  # it may be sound, and hard to get again
            kept = self.partial.replace(f"{self.destination}.rejected")
            cause = str(error).replace(str(self.partial), "what arrived").rstrip(".")
            raise JobError(f"{cause}. It is kept as {kept}") from error
        sync(self.partial)
        self.partial.replace(self.destination)

    def _fetch(self) -> None:
        """`RETRY` repeats a request that fails. This resumes one that breaks off midway."""
        furthest, stalls = self.size, 0
        with requests.Session() as session:
            for prefix in ("http://", "https://"):
                session.mount(prefix, HTTPAdapter(max_retries=RETRY))
            while True:
                try:
                    return self._fetch_rest(session)
                except urllib3.exceptions.HTTPError as error:
                    stalls = 0 if self.size > furthest else stalls + 1
                    furthest = max(furthest, self.size)
                    cause = f"the transfer was cut at {self.size:,} bytes"
                    if stalls == MAX_STALLS:
                        raise JobError(f"{cause}; running again resumes there") from error
                    log.info("Resuming, because %s.", cause)

    def _fetch_rest(self, session: requests.Session) -> None:
        headers = {"User-Agent": "multiview-caption", "Accept-Encoding": "identity"}
        if self.size and self.version.exists():
            headers["Range"] = f"bytes={self.size}-"
            if version := self.version.read_text("utf-8"):
                headers["If-Range"] = version
        with session.get(self.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as reply:
            if reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and self.size:
                return  # the last run was stopped just after the last byte
            if not reply.ok:
                raise JobError(f"the server answered {reply.status_code} {reply.reason}")
            if reply.headers.get("Content-Type", "").startswith("text/html"):
                raise JobError("the server sent a web page")
            if reply.status_code != HTTPStatus.PARTIAL_CONTENT:
                self.partial.unlink(missing_ok=True)
                tag = reply.headers.get("ETag", "")  # If-Range takes no weak tag, such as W/"1"
                version = tag if tag.startswith('"') else reply.headers.get("Last-Modified", "")
                self.version.write_text(version, "utf-8")
            with (
                self.partial.open("ab") as file,
                track(f"Downloading {self.what}", reply.raw.length_remaining, "bytes") as advance,
            ):
                while block := reply.raw.read1(_BLOCK_BYTES):
                    advance(file.write(block))
