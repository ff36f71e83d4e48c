import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pipelines.commands
from tests.support import lines, run, sets

COMMANDS = {module.name for module in pkgutil.iter_modules(pipelines.commands.__path__)}


@pytest.mark.parametrize("name", sorted(COMMANDS - {"base", "options"}))
def test_help_imports_no_torch(name):
    program = (
        f"import sys; from pipelines.commands.{name} import main\n"
        "main(['--help'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    assert (
        b"Usage"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    )


def test_every_name_of_the_api_exists():
    assert all(callable(getattr(pipelines, name)) for name in pipelines.__all__)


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
