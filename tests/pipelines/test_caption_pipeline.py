"""`caption-pipeline`: each step runs once, and none harms a person's file."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pipelines.jobs import chain, steps
from tests.support import lines, run, sets


@pytest.fixture
def pipeline(trained, tmp_path, monkeypatch):
    """Run the command in `work`, whose store is filled already."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / "features", "work/features")
    flags = trained / "images", "--captions", trained / "captions.csv", "--out", "work"
    flags += "--metrics", "CIDEr", *sets(epochs=1)
    return lambda *more, status=0: run("caption-pipeline", *flags, *more, status=status)


def stop(*arguments, **keywords):
    raise KeyboardInterrupt


def test_the_pipeline_runs_every_step_once(tmp_path, trained, offline_views):
    out = tmp_path / "out"
    flags = [trained / "images", "--captions", trained / "captions.csv", "--out", out]
    flags += [*offline_views("r18"), "--metrics", "BLEU-1,CIDEr"]
    assert "no setting" in run("caption-pipeline", *flags, *sets(epoch=3), status=2).stderr
    assert "no split" in run("caption-pipeline", *flags, "--split", "tset", status=2).stderr
    assert not out.exists()

    def stamps():
        made = [*out.rglob("*.mdb"), *out.rglob("*.safetensors"), *out.glob("[rs]*.*")]
        return {path: path.stat().st_mtime_ns for path in made}

    scores = json.loads(run("caption-pipeline", *flags, *sets(epochs=5)).stdout)
    assert scores == json.loads((out / "scores.json").read_text()) and scores["BLEU-1"] > 50
    assert 0 < len(lines(Path(out, "results.jsonl"))) < 10
    before = stamps()
    assert json.loads(run("caption-pipeline", *flags, *sets(epochs=5)).stdout) == scores
    assert stamps() == before

    (out / "run/state.safetensors").unlink()
    model, scored = out / "run/model.safetensors", lines(out / "results.jsonl")[0]["image"]
    edited = re.sub(f"{scored},.*", f"{scored},other words", flags[2].read_text())
    flags[2] = tmp_path / "edited.csv"
    flags[2].write_text(edited)
    rescored = json.loads(run("caption-pipeline", *flags, *sets(epochs=5), "--beam", "2").stdout)
    assert rescored["BLEU-1"] < scores["BLEU-1"] and stamps()[model] == before[model]


@pytest.mark.parametrize("name", ["results.jsonl", "scores.json", "report.html"])
def test_a_persons_file_is_refused_before_training_and_every_time(pipeline, name):
    (mine := Path("work", name)).write_text(text := '{"image": "a.jpg", "caption": "Mine."}\n')
    for _ in range(2):
        assert name in pipeline(status=2).stderr
    assert mine.read_text() == text and not Path("work/run").exists()


def test_edited_outputs_are_kept_and_cut_results_are_made_whole(pipeline):
    (skipped := Path("work/skipped.jsonl")).write_text("my own notes\n")
    scores = pipeline().stdout
    assert skipped.read_text() == "my own notes\n"
    whole = (results := Path("work/results.jsonl")).read_text()
    results.write_text(whole.splitlines(keepends=True)[0][:-5])
    assert pipeline().stdout == scores and results.read_text() == whole
    for path in (Path("work/scores.json"), results):
        path.write_text(edited := path.read_text().replace('": ', '":  ', 1))
        assert path.name in pipeline(status=2).stderr and path.read_text() == edited


def test_it_trains_on_the_backbones_and_not_on_the_stores_other_views(pipeline, offline_views):
    pipeline(*offline_views("r18"))
    assert json.loads(Path("work/run/config.json").read_text())["views"] == ["r18"]


def test_overwrite_trains_once_though_it_is_stopped_in_its_last_step(pipeline, monkeypatch):
    def stopped(*flags):
        with monkeypatch.context() as patch:
            patch.setattr(chain, "write_report", stop)
            return pipeline("--overwrite", *flags, status=1).stderr

    assert "Epoch 1/1" in stopped()
    assert "Epoch 2/2" in stopped(*sets(epochs=2))
    assert "Epoch" not in pipeline("--overwrite", *sets(epochs=2)).stderr
    assert "Epoch 2/2" in pipeline("--overwrite", *sets(epochs=2)).stderr


def test_stopped_captioning_is_not_taken_for_the_results_before(pipeline, monkeypatch):
    pipeline()
    before = Path("work/results.jsonl").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(steps.Steps, "write", stop)
        pipeline("--beam", 1, status=1)
    assert Path("work/results.jsonl").read_text() == before
    assert "results.jsonl is up to date" in pipeline().stderr
    assert "results.jsonl is up to date" not in pipeline("--beam", 1).stderr
    assert not list(Path("work").glob(".*.unfinished"))


def test_fine_tuning_reports_its_gain_on_the_scored_split(pipeline, trained):
    said = pipeline("--init", trained / "run", "--split", "train").stderr
    files = "work/results-before-fine-tuning.jsonl", "work/results.jsonl"
    flags = "--captions", trained / "captions.csv", "--metrics", "CIDEr"
    [gain] = re.findall(r"[+-][\d.]+ \(.*\)", run("caption-eval", *files, *flags).stdout)
    assert f"train images, with a 95% interval: {gain}" in said


def test_fine_tuning_adds_a_backbone_to_the_views_of_its_start(pipeline, trained):
    shutil.rmtree("work")
    pipeline("--init", trained / "run", "--backbones", "pixels")
    config = json.loads(Path("work/run/config.json").read_text())
    assert (config["views"][2:], config["added_views"] > 0) == (["pixels"], True)


def test_outputs_that_a_steps_file_lists_are_set_aside(pipeline):
    Path("work/.steps.json").write_text('{"results.jsonl": "0", "scores.json": "1"}')
    Path("work/scores.json").write_text('{"CIDEr": 1}')
    assert json.loads(pipeline().stdout) == json.loads(Path("work/scores.json").read_text())
    assert Path("work/earlier-scores.json").read_text() == '{"CIDEr": 1}'


def test_what_the_captions_hold_is_said_once(pipeline):
    assert pipeline().stderr.count("Reading captions from") == 1
