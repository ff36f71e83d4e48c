import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from multiview_core.errors import InputError, JobError
from multiview_core.weights.download import MIRROR_VARIABLE, download
from tests.file_server import serve

CONTENT = random.Random(0).randbytes(1000)
ADVICE = "Pass it with --flag."


@pytest.fixture
def server(monkeypatch):
    with serve(monkeypatch) as server:
        server.files["file"] = CONTENT
        yield server


@pytest.fixture
def target(tmp_path):
    return tmp_path / "cache" / "kept.bin"


def get(url, target, check=Path.stat):
    return download(url, target, what="the file", advice=ADVICE, check=check).read_bytes()


def fails(url, target, cause, check=Path.stat):
    with pytest.raises(JobError, match=cause) as caught:
        get(url, target, check)
    assert str(caught.value).endswith(ADVICE)
    assert not target.exists()


def left_in_cache(target):
    return [path.name for path in target.parent.iterdir() if path.suffix != ".lock"]


def test_follows_a_redirect_with_its_cookie_and_reports_progress(server, target, monkeypatch):
    steps = []

    @contextmanager
    def display(title, total, unit):
        assert (total, unit) == (len(CONTENT), "bytes")
        yield steps.append

    monkeypatch.setattr("multiview_core.jobs.progress._display", display)
    assert get(f"{server.url}/share/file", target) == CONTENT
    assert sum(steps) == len(CONTENT)
    assert left_in_cache(target) == [target.name]


def test_parallel_jobs_download_once(server, target):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(get, [f"{server.url}/file"] * 4, [target] * 4)) == {CONTENT}
    assert server.ranges == [None]


def test_keeps_resuming_while_it_gets_further(server, target):
    server.statuses, server.cuts = [503], [200] * 4
    assert get(f"{server.url}/share/file", target) == CONTENT
    assert server.ranges == [None, None, *(f"bytes={start}-" for start in (200, 400, 600, 800))]


@pytest.mark.parametrize("change", ["nothing", "the file", "no ranges"])
def test_a_later_run_resumes_but_never_splices_two_versions(server, target, change):
    server.cuts = [300, 0, 0]
    fails(f"{server.url}/file", target, "cut at 300 bytes; running again resumes")
    server.honours_ranges = change != "no ranges"
    if change == "the file":
        server.files["file"] = CONTENT[::-1]
    assert get(f"{server.url}/file", target) == server.files["file"]
    assert server.ranges[-1] == "bytes=300-"
    assert left_in_cache(target) == [target.name]


def test_gives_up_on_a_server_that_restarts_and_always_cuts(server, target):
    server.honours_ranges, server.cuts = False, [300] * 10
    fails(f"{server.url}/file", target, "cut at 300")
    assert len(server.ranges) == 3


def test_recovers_from_a_stop_during_the_check(server, target):
    def interrupt(path):
        assert path.read_bytes() == CONTENT and not target.exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get(f"{server.url}/file", target, interrupt)
    assert get(f"{server.url}/file", target) == CONTENT


@pytest.mark.parametrize(
    ("content", "content_type", "cause"),
    [
        (b"\n<!DOCTYPE html><title>Sign in</title>", "application/octet-stream", "a web page"),
        (b"Sign in", "text/html; charset=utf-8", "a web page"),
        (b"", "application/octet-stream", "an empty file"),
    ],
)
def test_keeps_no_web_page(server, target, content, content_type, cause):
    server.files["file"], server.content_type = content, content_type
    fails(f"{server.url}/file", target, cause)
    assert left_in_cache(target) == []


def test_sets_aside_what_fails_its_check(server, target):
    def reject(path):
        raise InputError(f"{path} is no checkpoint.")

    fails(f"{server.url}/file", target, ": what arrived is no checkpoint. It is kept", reject)
    assert left_in_cache(target) == [f"{target.name}.rejected"]


def test_a_long_retry_after_is_cut_short_and_announced(server, target, monkeypatch, caplog):
    caplog.set_level("INFO", "multiview_core")
    monkeypatch.setattr("urllib3.util.retry.time.sleep", (waits := []).append)
    server.statuses, server.retry_after = [429], {"Retry-After": "20000"}
    assert get(f"{server.url}/file", target) == CONTENT
    assert waits == [60] and "a pause of 20000 s. Waiting 60 s" in caplog.text


def test_does_not_retry_a_missing_file(server, target):
    fails(f"{server.url}/other", target, "404 Not Found")
    assert len(server.ranges) == 1


def test_an_unreachable_host(server, target):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        fails(f"http://127.0.0.1:{deaf.getsockname()[1]}/file", target, "cannot be reached")
    assert left_in_cache(target) == []


def test_a_cache_that_cannot_be_made(server, target):
    target.parent.write_text("a file in the folder's place")
    fails(f"{server.url}/file", target, "cannot write to")


@pytest.mark.parametrize("kind", ["http", "file"])
def test_a_mirror_serves_files_by_their_cached_names(server, target, tmp_path, monkeypatch, kind):
    server.files[target.name] = b"mirrored"
    (tmp_path / target.name).write_bytes(b"mirrored")
    monkeypatch.setenv(MIRROR_VARIABLE, f"{server.url}/" if kind == "http" else tmp_path.as_uri())
    assert get(f"{server.url}/file", target) == b"mirrored"


def test_a_file_that_a_mirror_folder_lacks(server, target, tmp_path, monkeypatch):
    monkeypatch.setenv(MIRROR_VARIABLE, tmp_path.as_uri())
    fails(f"{server.url}/file", target, "missing or unreadable")


def test_a_mirror_must_be_a_url(server, target, monkeypatch):
    monkeypatch.setenv(MIRROR_VARIABLE, "some/folder")
    with pytest.raises(InputError, match=MIRROR_VARIABLE):
        get(f"{server.url}/file", target)
