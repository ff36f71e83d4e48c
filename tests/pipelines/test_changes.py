"""Photos change between runs, and jobs stop. A finished output must still equal a fresh one."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from PIL import Image

from caption.data.results import read_results
from extract.images import decode, identity
from extract.store.store import FeatureStore
from pipelines.outputs.caption_file import CaptionFile
from tests.jobs import assert_same_captions
from tests.pipelines.squares import BROKEN, COLOURS, NAMES, SIZES, draw, fresh, model, photos  # noqa: F401
from tests.support import lines, run


@contextmanager
def stopping():
    """The job is stopped once it has written one line."""
    honest = CaptionFile._append

    def append(journal, batch):
        honest(journal, batch[:1])
        raise KeyboardInterrupt

    with patch.object(CaptionFile, "_append", append):
        yield


@pytest.mark.slow
def test_outputs_equal_a_fresh_runs_whatever_happened_before(model):  # noqa: F811
    names, stops = st.sampled_from(NAMES), st.booleans()

    class Jobs(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            os.chdir(tempfile.mkdtemp(dir=model.parent))
            Path("run").symlink_to(model)
            Path("images").mkdir()
            for kind, name in enumerate(["kept.bmp", *NAMES[:3]]):
                draw(f"images/{name}", kind)
            for job in (self.caption, self.from_store, self.shards):
                job(False)

        @rule(name=names, kind=st.sampled_from([*COLOURS, BROKEN]))
        def add_or_replace(self, name, kind):
            draw(f"images/{name}", kind)

        @rule(name=names)
        def delete(self, name):
            Path("images", name).unlink(missing_ok=True)

        @rule(first=names, second=names)
        def swap_or_rename(self, first, second):
            for old, new in ((first, "held"), (second, first), ("held", second)):
                with suppress(FileNotFoundError):
                    Path("images", old).rename(Path("images", new))

        def job(self, stop, *flags):
            with stopping() if stop else nullcontext():
                status = run("caption-images", *flags, status=None).exit_code
            assert status in (0, 3, *[1] * stop)
            return status != 1

        def check(self, out):
            found = read_results(Path(out))
            present = {key: found[key] for key in found if Path("images", key).exists()}
            assert present == {line["image"]: line["caption"] for line in fresh()}

        @rule(stop=stops)
        def caption(self, stop):
            for out in ("out.jsonl", "out.csv"):
                if self.job(stop, "--out", out):
                    self.check(out)

        @rule(stop=stops)
        def from_store(self, stop):
            assert run("extract-features", *SIZES, status=None).exit_code in (0, 3)
            if self.job(stop, "--features", "features", "--out", "stored.jsonl"):
                self.check("stored.jsonl")

        @rule(stop=stops)
        def shards(self, stop):
            done = [
                self.job(stop, "--shard", f"{n}/2", "--out", f"parts/{n}.jsonl") for n in (0, 1)
            ]
            status = run("caption-merge", "parts", "--out", "merged.csv", status=None).exit_code
            assert (status in (0, 3)) == all(done)
            if all(done):
                self.check("merged.csv")

        def teardown(self):
            for job in (self.caption, self.from_store, self.shards):
                job(False)

    limits = settings(
        max_examples=5,
        stateful_step_count=12,
        phases=[Phase.generate],  # shrinking would take many minutes
        suppress_health_check=[*HealthCheck],
    )
    run_state_machine_as_test(Jobs, settings=limits)


@pytest.mark.parametrize("source", [(), ("--features", "features")])
def test_only_a_changed_photo_is_captioned_again_and_gone_ones_are_counted(source):
    def caption():
        run("extract-features", *SIZES)
        return run("caption-images", *source, "--out", "out.jsonl").stderr

    caption()
    draw("images/a.bmp", 5)
    Image.new("RGB", (9, 9)).save("images/b.bmp")
    os.utime("images/c.bmp")
    assert "Captioned 2 images" in caption()
    assert_same_captions(lines(Path("out.jsonl")), fresh())
    Path("images/e.bmp").unlink()
    assert ("keeps 1 rows of photos that are gone" in caption()) == (not source)


def test_a_rerun_opens_no_unchanged_photo(monkeypatch):
    jobs = ("extract-features", *SIZES), ("caption-images", "--out", "out.csv")
    for job in jobs:
        run(*job)
    for module in (decode, identity):
        monkeypatch.setattr(module, "read_file", None)
    assert all("5 were done" in run(*job).stderr for job in jobs)


def test_a_store_drops_a_photo_that_became_unreadable():
    run("extract-features", *SIZES)
    draw("images/a.bmp", BROKEN)
    run("extract-features", status=3)
    assert FeatureStore("features").keys() == NAMES[1:]


def test_merging_refuses_a_cut_part_and_parts_of_other_inputs():
    def part(number, images="images"):
        run("caption-images", images, "--shard", f"{number}/2", "--out", f"parts/{number}.jsonl")

    def refusal():
        return run("caption-merge", "parts", "--out", "all.jsonl", status=2).stderr

    part(0), part(1)
    longer = max(Path("parts").glob("?.jsonl"), key=lambda path: path.stat().st_size)
    for kept in (longer.read_bytes()[:-9], b""):
        longer.write_bytes(kept)
        assert "was finished with" in refusal()
    part(0), part(1)
    shutil.copytree("images", "others")
    for kind, name in enumerate(NAMES, 1):
        draw(f"others/{name}", kind)
    part(1, "others")
    assert "different inputs" in refusal()
    draw("images/f.bmp", 0)
    part(1)
    assert "different inputs" in refusal()


def test_a_stopped_overwrite_goes_on_with_the_same_command():
    run("caption-images", "--out", "out.csv", "--beam", 1)
    command = "caption-images", "--out", "out.csv", "--overwrite"
    with stopping():
        assert "same command" in run(*command, status=1).stderr
    assert "1 were done" in run(*command).stderr
    assert "0 were done" in run(*command).stderr


def test_a_csv_never_loses_rows_with_its_journal():
    run("caption-images", "--out", "out.csv")
    Path(".out.csv.jsonl").unlink()
    draw("images/a.bmp", 5)
    assert "Captioned 1 " in run("caption-images", "images/a.bmp", "--out", "out.csv").stderr
    assert sorted(read_results(Path("out.csv"))) == NAMES


def test_control_characters_in_a_name_stay_text():
    name = "\x1b[2J\r\n=1.bmp"
    draw(f"images/{name}", 0)
    draw(f"images/x{name}", BROKEN)
    said = run("caption-images", "--out", "out.csv", status=3).stderr
    assert "Skipped x␛[2J␍␊=1.bmp" in said and "\x1b" not in Path("out.csv").read_text()
    assert name in read_results(Path("out.csv"))


@pytest.mark.parametrize(
    ("box", "status", "said"),
    [([0, 0, 0.5, 1], 2, "fractions"), ([0, 0, 32, 48], 3, "outside"), ([0, 0, 49, 33], 0, "")],
)
def test_boxes_in_other_units_give_no_caption(box, status, said):
    Path("boxes.json").write_text(json.dumps({"a.bmp": [box], "b.bmp": [[0, 0, 9, 9]]}))
    paths = "images/a.bmp", "images/b.bmp"
    done = run("caption-images", *paths, "--boxes", "boxes.json", status=status)
    assert said in done.stderr and ("a.bmp" in done.stdout) == (status == 0)


def test_a_moved_photo_has_one_row_in_coco_results():
    draw(name := "images/000000000042.bmp", 0)
    run("caption-images", "--out", "out.json")
    os.renames(name, name.replace("/", "/moved/"))
    run("caption-images", "--out", "out.json")
    assert set(read_results(Path("out.json"))) == {42, *NAMES}


def test_a_second_folder_with_the_same_names_replaces_no_features():
    run("extract-features", *SIZES)
    before = FeatureStore("features").read("a.bmp", "pixels").source
    Path("other").mkdir()
    for name in ("a.bmp", "z.bmp"):
        draw(f"other/{name}", 5)
    assert "--overwrite" in run("extract-features", "other", status=2).stderr
    assert FeatureStore("features").read("a.bmp", "pixels").source == before
    assert "Extracted 2 " in run("extract-features", "other", "--overwrite").stderr
    run("extract-features", "images", status=2)


def test_a_folder_that_was_edited_or_copied_is_no_second_folder():
    run("extract-features", *SIZES)
    for name in NAMES:
        draw(f"images/{name}", 5)
    assert "Extracted 5 " in run("extract-features").stderr
    shutil.copytree("images", "copy")
    draw("copy/a.bmp", 0)
    assert "Extracted 1 " in run("extract-features", "copy").stderr


def test_excluded_photos_are_neither_extracted_nor_captioned():
    run("extract-features", *SIZES, "--exclude", "[ab].*", "--exclude", "e*")
    assert FeatureStore("features").keys() == ["c.bmp", "d.bmp"]
    assert len(lines(run("caption-images", "--exclude", "[ab].*").stdout)) == 3


@pytest.mark.parametrize("source", [(), ("--features", "features")])
def test_a_coco_list_without_annotations_selects_photos_and_gives_their_ids(source):
    run("extract-features", *SIZES)
    images = [{"id": number, "file_name": name} for number, name in enumerate(NAMES[2:])]
    Path("image_info.json").write_text(json.dumps({"images": images}))
    run("caption-images", *source, "--captions", "image_info.json", "--out", "out.json")
    assert read_results(Path("out.json")) == dict(enumerate(row["caption"] for row in fresh()[2:]))
