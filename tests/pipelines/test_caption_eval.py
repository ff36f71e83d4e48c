import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from caption.metrics import METRICS, meteor
from multiview_core.files.guard import Guard
from pipelines.commands.caption_eval import main
from tests.support import lines

REFERENCES = """image,caption,split
a.jpg,A dog runs on grass.,test
b.jpg,Two cats sleep in bed.,test
c.jpg,The red bus stops here.,train
d.jpg,Nobody captioned this.,train
"""
RESULTS = "image,caption\na.jpg,a dog runs on grass\nb.jpg,two cats sleep in bed\nc.jpg,x\n"


@pytest.fixture(autouse=True)
def folder_without_java(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(meteor, "find_java", lambda: None)
    Path("captions.csv").write_text(REFERENCES)
    Path("out.csv").write_text(RESULTS)


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_json_of_a_split_with_the_default_captions():
    done = run("out.csv --split test --json")
    assert done.exit_code == 0
    perfect = {name: 100 for name in METRICS if name != "METEOR"} | {"CIDEr": 1000}
    assert json.loads(done.stdout) == pytest.approx(perfect)
    assert "Leaving out METEOR" in done.stderr


def test_table_of_chosen_metrics_and_columns():
    Path("other.csv").write_text(REFERENCES.replace("image,caption", "bild,satz"))
    flags = "--image-column bild --caption-column satz --metrics rouge-l,CIDEr"
    done = run(f"out.csv --captions other.csv {flags}")
    assert (done.exit_code, done.stdout) == (0, "ROUGE-L   66.67\nCIDEr    666.67\n")
    assert "Warning" not in done.stderr


def test_a_result_without_references_is_named_and_gives_status_3():
    Path("out.csv").write_text(RESULTS + "stray.jpg,a stray\n")
    done = run("out.csv --metrics ROUGE-L")
    assert (done.exit_code, done.stdout) == (3, "ROUGE-L   66.67\n")
    assert "stray.jpg" in done.stderr
    assert run("out.csv --split test").exit_code == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("out.csv --metrics METEOR", "METEOR needs Java"),
        ("out.csv --metrics SPICE", "no metric 'SPICE'"),
        ("out.csv --split holdout", "'holdout' is no split"),
        ("captions.csv", "Name the references with --captions"),
        ("strays.csv", "stray.jpg"),
        ("missing.csv", "does not exist"),
    ],
)
def test_unusable_input_gives_status_2(line, message):
    Path("strays.csv").write_text("image,caption\nstray.jpg,a stray\n")
    done = run(line)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_scoring_never_imports_torch():
    script = (
        "import sys; sys.modules['torch'] = None; "
        "from pipelines.commands.caption_eval import main; main()"
    )
    command = [sys.executable, "-c", script, "out.csv", "--metrics", "BLEU-1,ROUGE-L,CIDEr"]
    assert "CIDEr    666.67" in subprocess.check_output(command, text=True)


def test_several_results_are_compared_with_the_first_on_the_images_that_all_have():
    Path("more.csv").write_text(RESULTS.replace(",x", ",the red bus stops here") + "d.jpg,x\n")
    done = run("./out.csv more.csv --metrics ROUGE-L --json --per-image each.jsonl")
    assert "only some of the results have, left out of all their scores: 1" in done.stderr
    found = json.loads(done.stdout)
    assert found["results"] == {
        "./out.csv": {"ROUGE-L": pytest.approx(200 / 3)},
        "more.csv": {"ROUGE-L": pytest.approx(100)},
    }
    # One resample in 27 draws c.jpg three times, and eight never do.
    gap = pytest.approx({"difference": 100 / 3, "low": 0, "high": 100})
    assert found["differences"] == {"more.csv": {"ROUGE-L": gap}}
    each = lines(Path("each.jsonl"))
    assert [(it["results"], it["ROUGE-L"]) for it in each[2::3]] == [
        ("./out.csv", 0),
        ("more.csv", pytest.approx(100)),
    ]
    assert "+33.3 (+0.0 to +100.0)\n" in run("out.csv more.csv --metrics ROUGE-L").stdout


def test_each_images_scores_are_written_but_never_over_captions():
    whole = json.loads(run("out.csv --json --per-image each.jsonl").stdout)
    each = lines(Path("each.jsonl"))
    assert [*each[2].items()][:2] == [("image", "c.jpg"), ("caption", "x")]
    assert list(each[2])[2:] == list(whole)
    assert sum(it["CIDEr"] for it in each) / 3 == pytest.approx(whole["CIDEr"])
    assert run("out.csv --per-image each.jsonl").exit_code == 0
    Path("other.jsonl").write_text('{"image": "a.jpg", "caption": "a", "score": 0, "match": 1}')
    for name in ("captions.csv", "other.jsonl"):
        before = Path(name).read_text()
        assert run(f"out.csv --per-image {name}").exit_code == 2
        assert Path(name).read_text() == before


def test_match_asks_for_the_photos():
    assert "--images" in run("out.csv --metrics match").stderr


def test_the_results_of_a_split_are_not_split_again():
    rows = [f"{number}.jpg,a photo of {number}" for number in range(200)]
    Path("captions.csv").write_text("\n".join(["image,caption", *rows]))
    Path("out.csv").write_text("\n".join(["image,caption", *rows]))
    run("out.csv --split train --metrics ROUGE-L --per-image all.jsonl")
    some = [f"{line['image']},{line['caption']}" for line in lines(Path("all.jsonl"))[:12]]
    Path("out.csv").write_text("\n".join(["image,caption", *some]))
    assert "Scoring 12 of 12 results" in run("out.csv --split train --metrics ROUGE-L").stderr


def test_per_image_replaces_no_pipe_and_no_file_that_only_looks_like_its_own():
    os.mkfifo("pipe")
    Path("mine.jsonl").write_text(mine := '{"image": "a.jpg", "CIDEr": 1}\nMy notes.\n')
    Guard().write(Path("output.jsonl"), b"another command's")
    for name in ("pipe", "mine.jsonl", "output.jsonl", ""):
        assert run(f"out.csv --per-image={name}").exit_code == 2
    assert Path("pipe").is_fifo() and Path("mine.jsonl").read_text() == mine
    assert run("out.csv --per-image pipe --overwrite").exit_code == 2
    assert run("out.csv --per-image mine.jsonl --overwrite").exit_code == 0
