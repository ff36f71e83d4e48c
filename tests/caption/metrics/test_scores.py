import sys

import pytest

from caption.metrics import METRICS, choose, measure, meteor
from caption.text.scoring import tokenize
from multiview_core.errors import InputError, JobError
from tests.caption.coco_oracle import coco_scores, java

CANDIDATES = ["A dog's running on grass.", "...", "Two men sip coffee in a café", "A red bus", "x"]
REFERENCES = [
    ["A dog runs on the grass.", "The dog's running on grass!", "A puppy (brown) plays"],
    ["A cat sleeps."],
    ["Two men drink coffee in a café.", "A couple of guys sipping coffee"],
    ["A red bus", "A big red bus on Main St."],
    ["A plane"],
]
WORDS = [tokenize(text) for text in CANDIDATES]
REFERENCE_WORDS = [[tokenize(text) for text in image] for image in REFERENCES]


def score(*arguments):
    return {name: statistic.score for name, statistic in measure(*arguments).items()}


@pytest.fixture
def install_java(tmp_path, monkeypatch):
    """Hide every Java, and give a way to put a script in its place in an inactive environment."""
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))

    def install(script, version="exit 0"):
        path = tmp_path / "bin" / "java"
        path.parent.mkdir()
        path.write_text(f'#!/bin/sh\nif [ "$1" = -version ]; then {version}; fi\n{script}\n')
        path.chmod(0o755)
        return path

    return install


@pytest.mark.slow
def test_all_scores_equal_pycocoevalcaps_even_with_decimal_commas(monkeypatch, capfd):
    java()
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    monkeypatch.setenv("LC_ALL", "C")
    scores = score(WORDS, REFERENCE_WORDS, METRICS)
    assert capfd.readouterr().out == ""
    assert tuple(scores) == METRICS
    assert scores == pytest.approx(coco_scores(CANDIDATES, REFERENCES, meteor=True), abs=1e-6)


def test_by_hand():
    candidates, references = [["a", "b", "c", "x"]], [[["a", "b", "c", "d"]]]
    scores = score(candidates, references, ["rouge-l", "BLEU-2"])
    assert scores == pytest.approx({"ROUGE-L": 75, "BLEU-2": 100 * (3 / 4 * 2 / 3) ** 0.5})


def test_image_scores_average_to_cider():
    each = measure(WORDS, REFERENCE_WORDS, ["CIDEr"])["CIDEr"].per_image
    assert each[1] == 0 < each[3]
    assert score(WORDS, REFERENCE_WORDS, ["CIDEr"]) == pytest.approx({"CIDEr": each.mean()})


def test_misuse_is_refused():
    with pytest.raises(InputError, match=r"no metric 'SPICE'.*BLEU-1"):
        choose(["CIDEr", "SPICE"])
    with pytest.raises(InputError, match="No metric was named"):
        choose([])


@pytest.mark.parametrize("stub", [False, True])
def test_without_java_meteor_is_left_out_unless_named(install_java, caplog, stub):
    if stub:
        install_java("", version="exit 1")
    assert set(score(WORDS, REFERENCE_WORDS, choose())) == set(METRICS) - {"METEOR"}
    assert "openjdk" in caplog.text
    with pytest.raises(InputError, match="METEOR needs Java"):
        score(WORDS, REFERENCE_WORDS, ["METEOR"])


def test_java_is_found_in_an_environment_that_is_not_activated(install_java):
    path = install_java("")
    assert meteor.find_java() == str(path)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo Could not reserve heap >&2; exit 1", "status 1, Could not reserve heap"),
        ("kill -9 $$", "status -9"),
        ("echo 'Final score: 0,25'", "0,25"),
        ("exec /bin/sleep 60", "no answer"),
    ],
)
def test_a_failing_java_is_an_error_and_no_hang(install_java, monkeypatch, script, cause):
    install_java(script)
    if cause == "no answer":
        monkeypatch.setattr(meteor, "LOAD_SECONDS", 0)
    with pytest.raises(JobError, match=cause):
        score(WORDS, REFERENCE_WORDS, ["METEOR"])
