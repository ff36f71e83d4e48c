"""Captions for training sets: templates, and sidecars that people may have edited."""

import shutil
from pathlib import Path

import pytest

from caption.data.results import read_results
from tests.support import grid_data, lines, run, sets


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    grid_data(folder := tmp_path_factory.mktemp("squares"))
    data = "--features", folder / "features", "--captions", folder / "captions.jsonl"
    run("caption-train", *data, "--out", folder / "run", *sets(epochs=8))
    return folder


@pytest.fixture(autouse=True)
def folder(squares, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run").symlink_to(squares / "run")
    Path("features").symlink_to(squares / "features")
    Path("images").mkdir()
    for number in range(5):
        shutil.copy(squares / f"images/00{number}.png", "images")


@pytest.mark.parametrize("out", ["a.jsonl", "a.json", "a.csv", "folder --format txt"])
def test_a_template_holds_in_every_format(out):
    plain = [
        line["caption"] for line in lines(run("caption-images", "--features", "features").stdout)
    ]
    flags = "--features", "features", "--out", *out.split()
    run("caption-images", *flags, "--template", "ohwx {v2}, {caption}!")
    assert list(read_results(Path(out.split()[0])).values()) == [
        f"ohwx {{v2}}, {it}!" for it in plain
    ]


def test_a_template_needs_its_caption_and_never_mixes_with_another():
    flags = "--features", "features", "--out", "a.jsonl", "--n-best", 2
    assert "{caption}" in run("caption-images", *flags, "--template", "{text}", status=2).stderr
    run("caption-images", *flags)
    flags += "--template", "x {caption}"
    assert "other settings (template)" in run("caption-images", *flags, status=2).stderr
    run("caption-images", *flags, "--overwrite")
    assert lines(Path("a.jsonl"))[0]["alternatives"][0]["caption"].startswith("x a ")


def test_redo_replaces_only_our_own_sidecars_and_resumes():
    sidecars = [Path(f"images/00{number}.txt") for number in range(5)]
    sidecars[0].write_text("Written by a person.")
    sidecars[1].write_text("\ufeff\r\n")
    run("caption-images", "--format", "txt")
    assert sidecars[1].read_text().startswith("a green square")
    sidecars[2].write_text(edited := sidecars[2].read_text().replace("square", "tile"))

    flags = "--format", "txt", "--template", "ohwx, {caption}"
    sidecars[4].unlink()
    refusal = run("caption-images", *flags, status=2).stderr
    assert "of 2 photos" in refusal and "--redo" in refusal and not sidecars[4].exists()
    assert "Keeping 2 sidecars" in run("caption-images", *flags, "--redo").stderr
    assert [it.read_text()[:4] for it in sidecars] == ["Writ", "ohwx", edited[:4], "ohwx", "ohwx"]
    assert sidecars[2].read_text() == edited

    shutil.copy("images/000.png", "images/004.png")
    assert "Captioned 1 " in run("caption-images", *flags, "--redo").stderr
    assert "red" in sidecars[4].read_text()


def test_a_review_joins_a_sidecars_lines_and_lists_a_result_without_a_photo(squares):
    for number in range(3):
        Path(f"images/00{number}.txt").write_text("a square\nby day\n")
    flags = "--results", "images", "--captions", squares / "captions.jsonl", "--out", "a.html"
    run("caption-report", "images/000.png", "images/001.png", *flags, status=3)
    page = Path("a.html").read_text()
    assert page.count(">a square by day</textarea>") == 2 and "--limit" not in page
    assert [line["image"] for line in lines(Path("a.html.skipped.jsonl"))] == ["002.png"]
