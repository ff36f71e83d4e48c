"""`caption-images --tags` and `--names`, on a store whose keys are the names of what they show."""

import csv
from pathlib import Path

import pytest

from tests.pipelines.test_names import UNSEEN, work  # noqa: F401
from tests.support import lines, run


@pytest.fixture
def caption(work, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    Path("names.txt").write_text("\n".join(UNSEEN))
    given = "--features", work / "features", "--model", work / "run"
    return lambda *flags, status=0: run("caption-images", *given, *flags, status=status)


def test_tags_are_a_field_a_column_and_a_placeholder(caption):
    flags = "--names", "names.txt", "--tags", 2
    found = lines(caption(*flags).stdout)
    assert all(line["tags"][0] == line["image"] and len(line["tags"]) == 2 for line in found)
    table = caption(*flags, "--format", "csv", "--template", "{caption} | {tags}").stdout
    for line, row in zip(found, csv.DictReader(table.splitlines()), strict=True):
        assert row["tags"] == ", ".join(line["tags"])
        assert row["caption"] == f"{line['caption']} | {row['tags']}"


def test_an_output_never_mixes_names_or_numbers_of_tags(caption):
    caption("--out", "out.csv", "--tags", 2)
    assert "Captioned 0 " in caption("--out", "out.csv", "--tags", 2).stderr
    assert "(tags)" in caption("--out", "out.csv", status=2).stderr
    more = "--out", "out.csv", "--tags", 2, "--names", "names.txt"
    assert "(model)" in caption(*more, status=2).stderr


def test_tags_need_a_place_and_the_placeholder_needs_tags(caption):
    assert "--template" in caption("--tags", 2, "--format", "coco", status=2).stderr
    assert "--tags N" in caption("--template", "{caption} {tags}", status=2).stderr
