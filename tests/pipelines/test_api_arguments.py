"""What `train` and `evaluate` take from Python."""

from pathlib import Path

import pytest

from pipelines import InputError, evaluate, train
from tests.support import run, toy_data


@pytest.fixture(autouse=True)
def captions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return toy_data(Path())


def test_a_dict_of_captions_trains_as_its_file_does(captions):
    rows = "".join(f"{key},{text} café\n" for key, text in captions.items())
    Path("mine.csv").write_text(f"image,caption\n{rows}", "cp1252")
    train(
        captions={key: [f"{text} café"] for key, text in captions.items()}, settings={"epochs": 1}
    )
    said = run(
        "caption-train", "--captions", "mine.csv", "--encoding", "cp1252", "--set", "epochs=1"
    )
    assert "has finished" in said.stderr


def test_a_dict_of_references_is_scored():
    references = {"a": ["a dog runs", "a dog"], "b": "two cats"}
    scores = evaluate({"a": "a dog", "b": "one bus"}, references, metrics=["ROUGE-L"])
    assert scores == {"ROUGE-L": pytest.approx(50)}


@pytest.mark.parametrize(
    "name", ["features", "captions", "out", "text", "names", "config", "settings", "init", "device"]
)
def test_train_refuses_an_argument_of_the_wrong_type(name):
    with pytest.raises(InputError, match="not 3"):
        train(**{name: 3})


@pytest.mark.parametrize("name", ["results", "captions", "split", "metrics", "images", "features"])
def test_evaluate_refuses_an_argument_of_the_wrong_type(name):
    with pytest.raises(InputError, match=f"not 3|{name}"):
        evaluate(**{"results": {"a": "a dog"}, "captions": {"a": "a dog"}, name: 3})
