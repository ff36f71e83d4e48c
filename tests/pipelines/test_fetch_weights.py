import zipfile
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub.file_download import hf_hub_download

from extract.store.store import FeatureStore
from extract.views.base import ViewRequest
from extract.views.registry import load_view
from multiview_core.speed.hardware import CPU, Hardware
from multiview_core.weights.search import WeightsSearch
from pipelines.jobs.training import fetch_glove
from tests.extract.views.towers import save_towers
from tests.file_server import serve, serve_hub
from tests.support import lines, random_resnet, run


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Empty caches, and no hub."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("MULTIVIEW_CAPTION_CACHE", str(folder / "own"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    return folder


def unreachable(repository, name, **options):
    raise OSError("There is no network.")


def fetch(*flags):
    listed = run("fetch-weights", *flags).stdout.splitlines()
    return {name: Path(path) for name, path in (line.split("\t") for line in listed)}


def test_a_fetched_backbone_extracts_with_no_hub(tmp_path, cache, trained, monkeypatch):
    def download(repository, name, **options):
        """Lays a file out as the hub's client does."""
        folder, commit = cache / "hub" / f"models--{repository.replace('/', '--')}", "0" * 40
        for part in ("refs", f"snapshots/{commit}"):
            (folder / part).mkdir(parents=True)
        (folder / "refs/main").write_text(commit)
        return random_resnet(folder / "snapshots" / commit / name, seed=0)

    job = [trained / "images/scene-000.png", "--backbones", "r18", "--out", tmp_path / "store"]
    assert "no network" in run("extract-features", *job, status=2).stderr
    with monkeypatch.context() as online:
        online.setattr(huggingface_hub, "hf_hub_download", download)
        assert "no view 'r81'" in run("fetch-weights", "--backbones", "r18,r81", status=2).stderr
        assert not cache.exists()
        fetched = fetch("--backbones", "r18")
    assert list(fetched) == ["r18"] and fetched["r18"].is_relative_to(cache / "hub")
    run("extract-features", *job)


def test_a_models_own_weights_are_copied_for_a_job_that_cannot_see_them(tmp_path, cache, trained):
    model, store = trained / "run", FeatureStore(trained / "features")
    first, second = (Path(store.info(view).provenance["weights_path"]) for view in store.views)
    job = [trained / "images/scene-000.png", "--model", model]
    assert "no network" in run("caption-images", *job, status=2).stderr

    own = "--weights", f"r18={first}", "--weights", f"timm:test_resnet={second}"
    swapped = ["--model", model, "--weights", f"r18={second}"]
    assert "SHA-256" in run("fetch-weights", *swapped, status=2).stderr
    fetched = fetch("--model", model, *own)
    assert list(fetched) == ["r18", "timm:test_resnet"]
    assert all(path.is_relative_to(cache) for path in fetched.values())
    assert len(lines(run("caption-images", *job).stdout)) == 1

    fetched["r18"].write_bytes(b"damaged")
    assert fetch("--model", model, "--weights", f"r18={first}") == fetched
    assert fetched["r18"].read_bytes() == first.read_bytes()


def test_a_fetched_text_tower_runs_offline(tmp_path, cache, monkeypatch):
    save_towers(folder := tmp_path / "towers", "Siglip")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hf_hub_download)
    with serve_hub(monkeypatch, cache / "hub") as hub:
        hub.commit({path.name: path.read_bytes() for path in folder.iterdir()})
        hub.failing["tokenizer.json"] = 503
        refusal = run("fetch-weights", "--backbones", name := "hf:some/towers", status=2)
        assert "tokenizer.json" in refusal.stderr
        hub.failing.clear()
        fetch("--backbones", name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    view = load_view(ViewRequest(name, WeightsSearch(name), CPU))
    assert view.text_tower(Hardware())(["a red circle"]).shape == (1, 16)


def test_weights_that_no_job_would_look_for_are_refused():
    refusal = run("fetch-weights", "--backbones", "r18", "--weights", "r18=mine.pth", status=2)
    assert "no view of a --model" in refusal.stderr


def test_glove_is_fetched_on_request_for_training(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w") as archive:
        archive.writestr("glove.6B.300d.txt", "dog 1 2 3\n")
    with serve(monkeypatch) as server:
        monkeypatch.setenv("MULTIVIEW_CAPTION_MIRROR", server.url)
        assert "404" in run("fetch-weights", "--glove", status=1).stderr
        server.files["glove.6B.zip"] = (tmp_path / "glove.zip").read_bytes()
        fetched = fetch("--glove")
        server.files.clear()
        assert fetched == {"glove": fetch_glove()}
