"""`caption-experiment` on toy features, and on photos with seeded views."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from extract.extraction.extractor import Extractor
from extract.store.store import FeatureStore
from pipelines import evaluate
from pipelines.experiment import estimate
from pipelines.experiment.plan import read_plan
from tests.support import lines, run, start, toy_data

PLAN = """\
features: features
captions: [captions.jsonl]
config: tiny
settings: {epochs: 2, width: 16, word_width: 16}
metrics: [ROUGE-L, CIDEr]
seeds: [0, 1]
rows:
  one view: {views: [a]}
  "<b>two|views": {views: [b, a], encoder: umv}
  longer: {init: one view, epochs: 1}
  both: {ensemble: [one view, longer]}
"""


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """A plan in a folder of its own, whose last ten images are for testing."""
    monkeypatch.chdir(tmp_path)
    toy_data(Path("study"), count=72)
    rows = lines(captions := Path("study/captions.jsonl"))
    rows = [row | {"split": "test"} if n in range(50, 60) else row for n, row in enumerate(rows)]
    captions.write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("study/plan.yaml").write_text(PLAN)


def experiment(*flags, status=0, **changes):
    plan = Path("study/plan.yaml")
    plan.write_text(yaml.safe_dump(yaml.safe_load(plan.read_text()) | changes, sort_keys=False))
    return run("caption-experiment", plan, *flags, status=status)


def table(name="table"):
    return json.loads(Path(f"work/{name}.json").read_text())["rows"]


def folder(prefix):
    [found] = Path("work/runs").glob(f"{prefix}-*")
    return found


def test_the_table_pools_the_seeds_and_a_rerun_trains_only_what_changed():
    done = experiment()
    rows = table()
    assert list(rows) == ["one view", "<b>two|views", "longer", "both"]
    assert done.stdout == Path("work/table.md").read_text()
    assert r"| \<b\>two\|views |" in done.stdout
    for name, prefix in (("one view", "one-view"), ("both", "both")):
        files = [folder(prefix) / f"seed-{seed}.test.jsonl" for seed in (0, 1)]
        each = [evaluate(file, "study/captions.jsonl", metrics=["CIDEr"]) for file in files]
        assert rows[name]["scores"]["CIDEr"] == pytest.approx(sum(s["CIDEr"] for s in each) / 2)
        assert files[0].read_text() != files[1].read_text()
    gap = rows["longer"]["differences"]["CIDEr"]
    gained = rows["longer"]["scores"]["CIDEr"] - rows["one view"]["scores"]["CIDEr"]
    assert gap["low"] <= gap["difference"] == pytest.approx(gained) and gained <= gap["high"]
    assert rows["one view"]["differences"] == {}
    config = json.loads((folder("b-two-views") / "seed-1/config.json").read_text())
    assert (config["seed"], config["primary"], config["encoder"]) == (1, "b", "umv")
    assert "| Started from | seed-1 |" in (folder("longer") / "seed-1/README.md").read_text()

    changed = yaml.safe_load(PLAN)["rows"] | {"longer": {"init": "one view", "epochs": 3}}
    said = experiment(rows=changed).stderr
    assert re.findall(r"Epoch 1/\d", said) == ["Epoch 1/3"] * 2
    assert table()["one view"] == rows["one view"] and table()["longer"] != rows["longer"]


def test_both_phases_are_reported_on_val_and_an_edited_table_is_kept():
    rows = {"first": {"views": "a"}, "both": {"views": "a", "self_critical_epochs": 1}}
    changes = {"rows": rows, "seeds": 0, "phases": ["cross_entropy", "self_critical"]}
    experiment("--split", "val", **changes)
    found = table("table-val")
    assert list(found) == ["first, cross-entropy", "both, cross-entropy", "both, self-critical"]
    assert found["both, cross-entropy"]["differences"]["CIDEr"]["difference"] == 0
    last = lines(folder("both") / "seed-0/metrics.jsonl")[-1]
    assert found["both, self-critical"]["scores"]["CIDEr"] == pytest.approx(last["CIDEr"])
    Path("work/table-val.md").write_text("Mine.")
    assert "move that file" in experiment("--split", "val", status=2).stderr
    assert Path("work/table-val.md").read_text() == "Mine." and not Path("work/table.md").exists()


@pytest.mark.slow
def test_processes_share_the_rows_and_train_a_common_start_once():
    rows = "longer", "both"
    processes = [start("caption-experiment", "study/plan.yaml", "--only", row) for row in rows]
    said = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], said
    assert "".join(said).count("Epoch 1/") == 4 and not Path("work/table.json").exists()
    assert experiment().stderr.count("Epoch 1/") == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 3}, "Did you mean 'seeds'?"),
        ({"rows": {"x": {"epoch": 3}}}, "In the row 'x': There is no setting 'epoch'"),
        ({"rows": {"x": {"ensemble": ["y"]}, "y": {}}}, "no earlier row 'y'"),
        ({"rows": {"x": {"init": "y"}, "y": {}}}, "neither an earlier row nor a model"),
        ({"rows": {"x": {"views": ["c"]}}}, "no view 'c'"),
        ({"rows": {"x": {"seed": 3}}}, "conflicts with the plan's seeds"),
        ({"rows": ["x"]}, "rows must give values by name"),
        ({"captions": "lost.csv"}, "study/lost.csv"),
        ({"images": "."}, "either images"),
        ({"extraction": {"image_sizes": {"r18": 96}}}, "no view of a row 'r18'"),
    ],
)
def test_a_faulty_plan_is_refused_before_anything_is_written(changes, message):
    assert message in experiment(status=2, **changes).stderr
    assert not Path("work").exists()


def test_a_dry_run_on_a_store_finds_what_only_training_would():
    rows = {"first": {"self_critical_epochs": 1}, "longer": {"init": "first"}}
    shown = experiment("--dry-run", config=None, rows=rows).stdout
    assert re.findall(r"^\| (\w+) \| \d", shown, re.M) == [*rows, "Scoring", "Total"]
    rows["longer"]["width"] = 32
    assert "cannot change" in experiment("--dry-run", rows=rows, status=2).stderr
    assert not Path("work").exists()


def test_a_rows_name_is_read_as_typed_and_may_not_come_twice():
    (plan := Path("study/plan.yaml")).write_text(PLAN + "  no: {}\n  1.10: {init: no}\n")
    *_, first, second = read_plan(plan).rows
    assert (first.name, second.name, second.parent) == ("no", "1.10", first)
    plan.write_text(PLAN + "  longer: {epochs: 9}\n")
    assert "'longer' comes twice" in run("caption-experiment", plan, status=2).stderr


@pytest.fixture
def photo_plan(trained, offline_views):
    """The keys of a plan on photos, whose views have grids of different sizes."""
    flags = offline_views()[2:]
    weights, sizes = (dict(flag.split("=") for flag in flags[n::4]) for n in (1, 3))
    shutil.copytree(trained / "run", "study/saved")
    return {
        "features": None,
        "images": str(trained / "images"),
        "captions": str(trained / "captions.csv"),
        "extraction": {"weights": weights, "image_sizes": sizes},
        "seeds": 0,
        "rows": {
            "first": {"views": ["r18"]},
            "second": {"views": ["timm:test_resnet"]},
            "AMV": {"views": ["r18", "timm:test_resnet"], "encoder": "amv"},
            "all": {"ensemble": ["second", "AMV"]},
        },
    }


def test_a_view_is_extracted_once_for_its_own_regions(photo_plan, monkeypatch):
    extracted, honest = [], Extractor.run

    def run_tasks(self, tasks):
        tasks = list(tasks)
        extracted.extend(view for task in tasks for view in task.views)
        return honest(self, tasks)

    monkeypatch.setattr(Extractor, "run", run_tasks)
    experiment(**photo_plan)
    assert (extracted.count("r18"), extracted.count("timm:test_resnet")) == (40, 80)
    for store, cells in (("features", 9), ("features-amv-r18", 4)):
        record = FeatureStore(f"work/{store}").read("scene-000.png", "timm:test_resnet")
        assert len(record.regions) == cells
    run("feature-store", "verify", "work/features-amv-r18")
    assert json.loads((folder("second") / "seed-0/model.json").read_text())["box_source"] is None


def test_a_saved_model_is_a_row_or_a_start_and_brings_its_own_recipes(photo_plan):
    rows = {"as it is": {"model": "saved"}, "tuned": {"init": "saved", "epochs": 1}}
    experiment(**photo_plan | {"rows": rows, "settings": None, "extraction": None})
    assert list(table()) == ["as it is", "tuned"]


@pytest.mark.slow
def test_a_dry_run_writes_nothing_and_foresees_the_disk(photo_plan, monkeypatch):
    monkeypatch.setattr(estimate, "LONG_ENOUGH", 0)
    shown = experiment("--dry-run", **photo_plan).stdout
    assert not Path("work").exists()
    experiment()
    used = sum(path.stat().st_size for path in Path("work").rglob("*") if path.is_file())
    number, unit = re.search(r"Total \|.*\| (.*) (.)B", shown).groups()
    assert 0.5 < float(number) * {"k": 1e3, "M": 1e6}[unit] / used < 2
