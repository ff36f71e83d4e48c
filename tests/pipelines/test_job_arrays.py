import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.store.store import FeatureStore
from multiview_core.jobs.job_array import JobPart
from tests.jobs import Job, assert_each_record_once, assert_same_captions, assert_same_features
from tests.support import lines, run


@given(st.text(), st.integers(1, 9))
def test_a_key_is_in_one_part_whether_the_array_counts_from_0_or_1(key, count):
    for first in (0, 1):
        assert sum(key in JobPart.parse(f"{n + first}/{count}") for n in range(count)) == 1


def test_parts_are_even_stable_and_keep_a_sidecars_images_together():
    def part_of(key):
        return next(n for n in range(4) if key in JobPart(n, 4))

    sizes = Counter(part_of(f"{n:09d}.jpg") for n in range(4000))
    assert all(900 < size < 1100 for size in sizes.values())
    assert all(part_of(f"a.b/{n}.jpg") == part_of(f"a.b/{n}.png") for n in range(20))
    # From `printf a | b2sum -l 64`: an array that was begun must resume in a later release.
    assert "a.jpg" in JobPart(0x40F89E395B66422F % 1000, 1000)


@pytest.mark.parametrize("text", ["3", "5/4", "0/0", "-1/4", "a/b", "1/2/3"])
def test_a_wrong_shard_is_explained(text):
    assert "0 to N-1" in run("caption-images", f"--shard={text}", status=2).stderr


@pytest.mark.slow
def test_four_jobs_at_once_write_the_store_of_one(photos, offline_views):
    flags = [*offline_views(), "--shard-size", 4]
    jobs = [Job("extract-features", *flags, "--shard", f"{n}/4") for n in range(4)]
    run("extract-features", *flags, "--out", "whole", status=3)
    for n, job in enumerate(jobs):
        job.finish(3 if any(key in JobPart(n, 4) for key in ("empty.jpg", "words.jpg")) else 0)
    assert_same_features("features", "whole")
    assert_each_record_once("features")
    assert lines(Path("features/skipped.jsonl")) == lines(Path("whole/skipped.jsonl"))

    shutil.copy("images/scene-000.png", "images/empty.jpg")
    mended = next(n for n in range(4) if "empty.jpg" in JobPart(n, 4))
    run("extract-features", "--shard", f"{mended}/4", status=None)
    assert [line["image"] for line in lines(Path("features/skipped.jsonl"))] == ["words.jpg"]


def test_each_part_repairs_its_share_of_a_lost_shard(photos, trained):
    shutil.copytree(trained / "features", "features")
    min(Path("features").rglob("*.mdb")).unlink()
    for n in (1, 2):
        assert run("extract-features", "--shard", f"{n}/2", status=None).exit_code in (0, 3)
    run("feature-store", "verify", "features")
    assert len(FeatureStore("features").keys()) == 40


def caption_parts(count, *flags, suffix="jsonl"):
    names = [f"part-{n}.{suffix}" for n in range(count)]
    for n, name in enumerate(names):
        done = run("caption-images", *flags, "--shard", f"{n}/{count}", "--out", name, status=None)
        assert done.exit_code in (0, 3), done.stderr
    return names


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_merged_parts_are_one_jobs_output_which_it_can_resume(photos, suffix):
    run("caption-images", "--out", "whole.jsonl", status=3)
    caption_parts(3, suffix=suffix)
    for _ in range(2):
        run("caption-merge", *Path().glob("part-*"), "--out", "all.jsonl", status=3)
        assert_same_captions(lines(Path("all.jsonl")), lines(Path("whole.jsonl")))
    assert len(lines(Path("all.jsonl.skipped.jsonl"))) == 2
    assert "40 were done" in run("caption-images", "--out", "all.jsonl", status=3).stderr


def test_a_folder_stands_for_the_parts_in_it(photos):
    for part in range(2):
        run("caption-images", "--shard", f"{part}/2", "--out", f"parts/{part}.csv", status=None)
    run("caption-merge", "parts", "--out", "all.jsonl", status=3)
    assert len(lines(Path("all.jsonl"))) == 40


def test_parts_without_a_caption_finish_and_merge_into_coco_results(photos):
    shutil.copy("images/scene-000.png", "COCO_val2014_000000000042.jpg")
    parts = caption_parts(4, "COCO_val2014_000000000042.jpg", "images/empty.jpg")
    run("caption-merge", *parts, "--out", "all.json", status=3)
    assert [it["image_id"] for it in json.loads(Path("all.json").read_text())] == [42]


def test_images_that_share_a_coco_id_are_named(photos):
    names = "000000000042.jpg", "COCO_val2014_000000000042.jpg"
    for name in names:
        shutil.copy("images/scene-000.png", name)
    assert "share a COCO id" in run("caption-images", *names, "--out", "all.json").stderr
    assert {it["image_id"] for it in json.loads(Path("all.json").read_text())} == set(names)


def test_merging_refuses_parts_that_do_not_make_a_whole(photos, trained):
    def refusal(*parts):
        said = run("caption-merge", *parts, "--out", "all.jsonl", status=2).stderr
        assert not Path("all.jsonl").exists()
        return said

    store = "--features", trained / "features"
    first, second = caption_parts(2, *store)
    assert "--shard '1/2' is not among" in refusal(first)
    assert "does not exist" in refusal(first, "gone.jsonl")
    shutil.copy(second, "copy.jsonl")
    assert "hidden" in refusal(first, "copy.jsonl")
    run("caption-images", *store, "--shard", "1/3", "--out", "third.jsonl")
    assert "into 2 and into 3" in refusal(first, second, "third.jsonl")
    run("caption-images", *store, "--shard", "1/2", "--beam", 1, "--out", "greedy.jsonl")
    assert "(beam)" in refusal(first, "greedy.jsonl")
    assert "(shard)" in run("caption-images", *store, "--out", first, status=2).stderr
    notes = Path(f".{second}.settings.json")
    notes.write_text(notes.read_text().replace('"finished": true', '"finished": false'))
    assert "unfinished" in refusal(first, second)


def test_parts_share_a_folder_of_sidecars_and_its_list_of_skipped_images(photos):
    for n in range(3):
        run("caption-images", "--format", "txt", "--out", "out", "--shard", f"{n}/3", status=None)
    assert len(list(Path("out").glob("*.txt"))) == 40
    assert [it["image"] for it in lines(Path("out/skipped.jsonl"))] == ["empty.jpg", "words.jpg"]
