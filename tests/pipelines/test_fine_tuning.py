"""From a saved model to its views, and the tutorial's commands."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from extract.store.store import FeatureStore
from pipelines.commands import demo
from tests.jobs import assert_same_features
from tests.support import lines, run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_extraction_follows_a_models_recipes_and_no_other_flag(trained):
    flags = trained / "images", "--model", trained / "run"
    assert (
        "Leave those flags out" in run("extract-features", *flags, "--mode", "umv", status=2).stderr
    )
    run("extract-features", *flags)
    assert_same_features("features", trained / "features")
    assert "40 of them done already" in run("extract-features", *flags).stderr


def test_the_pipeline_extracts_what_the_model_that_it_fine_tunes_reads(trained):
    flags = trained / "images", "--captions", trained / "captions.csv", "--metrics", "CIDEr"
    run("caption-pipeline", *flags, "--init", trained / "run", "--set", "epochs=1", "--out", "work")
    assert FeatureStore("work/features").views == FeatureStore(trained / "features").views
    refusal = run("caption-pipeline", *flags, "--init", "nothing", "--out", "other", status=2)
    assert "does not exist" in refusal.stderr and not Path("other").exists()


def test_the_tutorials_commands_run(general):
    captions = demo.draw_scenes(Path("photos"), 14)
    splits = ["train"] * 10 + ["val", "val", "test", "test"]
    rows = (f"{key},{captions[key]},{split}" for key, split in zip(captions, splits, strict=True))
    Path("mine.csv").write_text("\n".join(["image,caption,split", *rows]))
    Path("new-photos").mkdir()
    shutil.copy(min(Path("photos").iterdir()), "new-photos")
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace("\\\n", "").splitlines()
    for command, *flags in (shlex.split(line, comments=True) for line in commands):
        scores = ["--metrics", "CIDEr"] * (command in ("caption-pipeline", "caption-eval"))
        run(command, *flags, *scores)  # METEOR would take most of the time
    assert len(commands) > 3 and "CIDEr" in json.loads(Path("work/scores.json").read_text())
    shapes = "|".join(demo.SHAPES)
    assert all(re.search(shapes, line["caption"]) for line in lines(Path("work/results.jsonl")))
