import os

import pytest

from multiview_core.files.guard import ForeignFileError, Guard
from multiview_core.jobs.skipped import Skipped, read_skipped, write_skipped


def test_our_own_bytes_are_replaced_and_removed(tmp_path):
    path = tmp_path / "scores.json"
    Guard().write(path, b"1", "first")
    Guard().write(path, b"2", "second")
    assert (path.read_bytes(), Guard().basis(path)) == (b"2", "second")
    Guard().remove(path)
    assert not path.exists()


def test_an_edited_file_is_kept_unless_overwrite_is_given(tmp_path):
    path = tmp_path / "scores.json"
    Guard().write(path, b"1")
    path.write_bytes(b"mine")
    with pytest.raises(ForeignFileError, match="--overwrite"):
        Guard().write(path, b"2")
    Guard().remove(path)
    assert (path.read_bytes(), Guard().basis(path)) == (b"mine", None)
    Guard(overwrite=True).write(path, b"2")
    assert path.read_bytes() == b"2"


def test_a_file_that_is_saved_while_ours_is_being_made_is_kept(tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(ForeignFileError), Guard().replacing(path) as partial:
        partial.write_bytes(b"ours")
        path.write_bytes(b"mine")
    assert path.read_bytes() == b"mine"
    assert not partial.exists()


def test_a_copy_of_our_file_under_another_name_is_a_persons(tmp_path):
    Guard().write(tmp_path / "a", b"1")
    (tmp_path / "b").write_bytes(b"1")
    assert Guard().basis(tmp_path / "b") is None


def test_a_fifo_is_never_replaced(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with pytest.raises(ForeignFileError, match="not a regular file"):
        Guard(overwrite=True).write(fifo, b"1")
    Guard(overwrite=True).remove(fifo)
    assert fifo.is_fifo()


def test_a_persons_skipped_list_is_neither_replaced_nor_deleted(tmp_path):
    (theirs := tmp_path / "skipped.jsonl").write_text("my notes\n")
    write_skipped(tmp_path, [Skipped("a.jpg", "it is empty")])
    assert read_skipped(tmp_path) == [Skipped("a.jpg", "it is empty")]
    write_skipped(tmp_path, [])
    assert read_skipped(tmp_path) == []
    assert theirs.read_text() == "my notes\n"
