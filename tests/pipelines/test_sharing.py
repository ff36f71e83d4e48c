"""A model's card, and loading a model from a hub on the loopback interface."""

import re
import shutil
from pathlib import Path

import pytest
import yaml
from huggingface_hub import constants

from caption.saving.saved_model import ModelSpec
from tests.file_server import serve_hub
from tests.jobs import assert_same_captions
from tests.support import lines, run, sets, toy_data

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_data(tmp_path)
    return run("caption-train", *sets(epochs=4)).stderr


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(monkeypatch, tmp_path / "hub") as server:
        yield server


def upload(hub, folder):
    """Commit the files that the manual's command names."""
    names = re.findall(r"--include (\S+)", (DOCS / "sharing.md").read_text())
    return hub.commit({name: Path(folder, name).read_bytes() for name in names})


def caption_images(model, status=0):
    return run("caption-images", "--features", "features", "--model", model, status=status)


def captions(model):
    return lines(caption_images(model).stdout)


def test_the_card_describes_the_run_and_an_edited_one_is_kept(trained, tmp_path):
    assert "--init general" in trained
    said = run(
        "caption-train", "--init", tmp_path / "run", "--out", "tuned", *sets(epochs=1)
    ).stderr
    assert "--init general" not in said
    card = Path("tuned/README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["pipeline_tag"] == "image-to-text"
    assert "40 images with 40 captions" in card and "| Started from | run |" in card

    run("caption-train", "--overwrite", *sets(epochs=1))
    card = Path("run/README.md").read_text()
    assert "at epoch 1," in card
    Path("run/README.md").write_text(mine := card.replace("An image captioner", "Mine"))
    assert "Keeping your own" in run("caption-train", "--overwrite", *sets(epochs=2)).stderr
    assert Path("run/README.md").read_text() == mine


def test_a_published_model_captions_as_its_run_does_and_follows_new_uploads(hub, monkeypatch):
    first, expected = upload(hub, "run"), captions("run")
    assert "state.safetensors" not in hub.commits[first]
    assert_same_captions(captions("hf:me/model"), expected)
    run("caption-train", "--init", "hf:me/model", "--out", "tuned", *sets(epochs=1))
    assert f"hf:me/model@{first}" in Path("tuned/README.md").read_text()

    upload(hub, "tuned")
    assert_same_captions(captions("hf:me/model"), newer := captions("tuned"))
    assert newer[0]["score"] != pytest.approx(expected[0]["score"], abs=0.01)
    assert_same_captions(captions(f"hf:me/model@{first}"), expected)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_same_captions(captions("hf:me/model"), newer)
    shutil.rmtree("hub")
    assert "not in the cache" in caption_images("hf:me/model", status=2).stderr


@pytest.mark.parametrize("files", [{"config.json": b"{}"}, {"model.json": b'{"format": "layers"}'}])
def test_a_repository_of_another_kind_is_refused(hub, files):
    hub.commit(files | {"model.safetensors": b"large"})
    refused = caption_images("hf:me/other", status=2)
    assert "is not a model that caption-train wrote" in refused.stderr
    assert not list(Path("hub").rglob("*.safetensors"))


def test_views_that_are_named_by_absolute_paths_show_no_folder():
    names = "run:/home/secret/det", "run:~/secret/det/", "hf:/home/secret/tower"
    Path("own").mkdir()
    toy_data(Path("own"), mode="amv", widths=dict.fromkeys(names, 8))
    flags = "--features", "own/features", *sets(epochs=1, self_critical_epochs=1)
    run("caption-train", *flags, "--overwrite")
    assert "secret" not in Path("run/model.json").read_text() + Path("run/README.md").read_text()
    for model in ("run", *Path("run").glob("*/*/model.json")):
        run("caption-images", *flags[:2], "--model", str(model).removesuffix("/model.json"))
    run("caption-train", *flags, "--init", "run", "--out", "tuned")

    Path("run/view-paths.json").unlink()
    assert ModelSpec.read(Path("run")).inputs.names == ["run:./det", "run:./det+", "hf:./tower"]
