import hashlib
import os
from dataclasses import replace
from pathlib import Path

import pytest

from multiview_core.weights import search
from multiview_core.weights.search import WeightsFile, WeightsSearch, remember_place


def test_a_recorded_path_that_cannot_be_read_leads_on_to_the_download(tmp_path):
    (tmp_path / "fetched").write_bytes(b"weights")
    fetched = WeightsFile.at(tmp_path / "fetched")
    recorded = replace(fetched, path=Path("x" * 5000))  # looking at it raises, even for root
    assert WeightsSearch("r18", recorded=recorded).find(lambda: fetched.path) == fetched


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setenv(search.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(search, "REMEMBERED_BYTES", 1)
    monkeypatch.setattr(search, "TICK_SECONDS", 0.05)
    (path := tmp_path / "weights").write_bytes(b"first")
    return path


def test_an_unchanged_file_is_hashed_once(large, monkeypatch):
    first = WeightsFile.at(large)
    monkeypatch.delattr(hashlib, "file_digest")
    assert WeightsFile.at(large) == first


def test_a_change_that_keeps_the_size_and_the_mtime_is_seen(large):
    before = large.stat()
    WeightsFile.at(large)
    large.write_bytes(b"other")
    os.utime(large, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert WeightsFile.at(large).sha256 == hashlib.sha256(b"other").hexdigest()


def test_a_damaged_note_or_an_unusable_cache_costs_only_time(large, monkeypatch):
    first = WeightsFile.at(large)
    [note] = (search.cache_folder() / "hashes").iterdir()
    note.write_text(first.sha256[:10])
    assert WeightsFile.at(large) == first
    monkeypatch.setenv(search.CACHE_VARIABLE, str(large / "under a file"))
    assert WeightsFile.at(large) == first


def test_a_file_whose_place_was_noted_is_found_by_its_hash(large):
    remember_place(own := WeightsFile.at(large))
    recorded = replace(own, path=Path(large.name))
    assert WeightsSearch("r18", recorded=recorded).find(pytest.fail) == own


def test_deleting_a_later_copy_does_not_lose_the_first(tmp_path):
    for name in ("first", "copy"):
        (tmp_path / name).write_bytes(b"the same weights")
        remember_place(file := WeightsFile.at(tmp_path / name))
    file.path.unlink()
    search = WeightsSearch("view", recorded=WeightsFile(Path("copy"), file.sha256, file.size))
    assert search.find(download=pytest.fail).path == tmp_path / "first"
