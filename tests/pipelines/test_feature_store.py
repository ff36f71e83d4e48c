import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from pipelines.commands.feature_store import main
from tests.extract.store.foreign.files import row, write_tsv
from tests.extract.store.stores import add, flip, make_store, shard_of


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_info_counts_the_images_that_have_every_view():
    add(make_store(Path("features"), ["x", "y"], "ab"), ["z"])
    summary = json.loads(run("info --json").stdout)
    assert (summary["images"], summary["mode"], summary["views"]) == (2, "amv", ["a", "b"])
    head, _, first, second = run("info features").stdout.splitlines()
    assert "2 images" in head
    assert (first.split()[:4], second.split()[:4]) == (["a", "3", "3", "8"], ["b", "2", "3", "8"])


def test_verify_names_each_bad_shard_and_no_other():
    store = make_store(Path("features"), "wxyz", shard_size=1)
    assert "sound" in run("verify").stdout
    sound, cut, altered, missing = (shard_of(store, key) for key in "wxyz")
    cut.write_bytes(cut.read_bytes()[:5000])
    flip(altered, -1)
    missing.unlink()
    result = run("verify", 1)
    assert all(shard.name in result.stdout for shard in (cut, altered, missing))
    assert sound.name not in result.stdout and "To repair" in result.stderr
    assert "damaged" in run("info").stderr
    assert "damaged" in run("export --format npz --out npz", 2).stderr


def test_merge_then_compact():
    make_store(Path("one"), "xy", shard_size=1)
    make_store(Path("two"), "z")
    run("merge one --out features")
    run("merge two --out features")
    assert "had 2 shard(s), and now has 1" in run("compact").stderr
    assert json.loads(run("info --json").stdout)["images"] == 3


def test_remove_takes_a_view_out():
    make_store(Path("features"), "xy", "abc")
    assert "has the views a, c" in run("remove b").stderr
    assert "no view 'b'" in run("remove b features", 2).stderr
    run("verify")


def test_import_two_views_and_export_them_joined():
    write_tsv(Path("train.tsv"), [row("1"), row("2")[:4]])
    write_tsv(Path("val.tsv"), [row("3")])
    write_tsv(Path("b.tsv"), [row("1", "b", width=2), row("3", "b", width=2)])
    run("import train.tsv val.tsv", 3)
    (line,) = Path("features/skipped.jsonl").read_text().splitlines()
    assert json.loads(line)["image"] == "2" and "line 2 of train.tsv" in json.loads(line)["reason"]
    assert "raw photos" in run("import b.tsv --out features --view r101 --mode amv").stderr
    run("export --format mcan --out mcan --views r101,imported")
    assert np.load("mcan/3.jpg.npz")["x"].shape == (7, 3)
    run("export --format npz --out npz")


def test_export_ends_with_status_3_after_a_skip():
    make_store(Path("features"), ["x", "y" * 300])
    assert "skipped.jsonl" in run("export --format npz --out npz", 3).stderr


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("info", "features is not a feature store"),
        ("verify absent", "does not exist"),
        ("merge store absent --out new", "does not exist"),
        ("import absent.tsv", "does not exist"),
        ("import store", "no .npz or .npy files"),
        ("export store --format npz --out new --views c", "it has a, b"),
        ("export store --format npz --out new --views a,a", "twice"),
        ("export store --format tsv --out store", "needs a file"),
    ],
)
def test_wrong_input_is_a_message_and_writes_nothing(line, reason):
    make_store(Path("store"), ["x"], "ab")
    assert reason in run(line, 2).stderr
    assert list(Path().iterdir()) == [Path("store")]


def test_needs_no_torch():
    write_tsv(Path("a.tsv"), [row("1")])
    script = """
import sys
sys.modules["torch"] = None
from pipelines.commands.feature_store import main
for line in "import a.tsv", "verify", "export --format npz --out npz":
    main(line.split(), standalone_mode=False)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Path("npz/1.npz").exists()
