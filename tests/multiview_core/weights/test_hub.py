"""The hub's own client, against a hub on the loopback interface."""

import hashlib
import json
import shutil
import zipfile
from contextlib import nullcontext
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants
from huggingface_hub.utils import _http

from multiview_core.errors import InputError
from multiview_core.weights.checkpoint import read_checkpoint
from multiview_core.weights.hub import find_weights, hub_file
from multiview_core.weights.search import WeightsSearch
from pipelines.jobs.training import fetch_glove
from tests.file_server import serve, serve_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(monkeypatch, tmp_path / "hub") as server:
        yield server


def find(recorded=None):
    return find_weights(WeightsSearch("view", recorded=recorded), "some/model")


def test_the_next_name_is_tried_when_a_file_is_missing(hub):
    hub.commit({})
    with pytest.raises(InputError, match="has no such file"):
        find()
    hub.commit({"pytorch_model.bin": b"older format"})
    assert find().path.name == "pytorch_model.bin"


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_not_taken_for_a_missing_file(hub, status):
    hub.commit({"model.safetensors": b"right", "pytorch_model.bin": b"older format"})
    hub.failing["model.safetensors"] = status
    with pytest.raises(InputError, match=r"model\.safetensors of some/model"):
        find()
    hub.failing.clear()
    assert find().path.read_bytes() == b"right"


def test_the_hubs_retry_after_is_cut_short_and_announced(hub, caplog):
    caplog.set_level("INFO", "multiview_core")
    hub.commit({"model.safetensors": b"right"})
    hub.failing["model.safetensors"], hub.retry_after = 429, {"Retry-After": "20000"}
    with pytest.raises(InputError):
        find()
    assert 60 <= max(call.args[0] for call in _http.time.sleep.call_args_list) <= 61
    assert "Waiting 60 s" in caplog.text
    assert not _http.get_session().event_hooks["response"]


def test_progress_goes_to_our_own_display(hub, monkeypatch):
    steps = []
    monkeypatch.setattr(
        "multiview_core.jobs.progress._display", lambda *_: nullcontext(steps.append)
    )
    hub.commit({"model.safetensors": b"right"})
    assert find().size == sum(steps) == 5


def test_weights_that_were_fetched_by_commit_are_found_offline(hub, monkeypatch):
    commit = hub.commit({"model.safetensors": b"right"})
    fetched = hub_file("some/model", ["model.safetensors"], "view", commit=commit)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find().path == fetched


def test_a_cached_file_of_another_name_does_not_hide_the_recorded_weights(hub):
    hub.commit({"model.safetensors": b"recorded"})
    recorded = find()
    recorded.path.with_name("pytorch_model.bin").write_bytes(b"older format")
    recorded.path.unlink()
    assert find(recorded) == recorded


def test_recorded_weights_are_found_after_the_main_branch_has_moved(hub, tmp_path):
    first = hub.commit({"model.safetensors": b"old"})
    recorded = replace(find(), path=tmp_path / "elsewhere")
    assert recorded.commit == first
    hub.commit({"model.safetensors": b"new"})
    shutil.rmtree(tmp_path / "hub")
    assert find().path.read_bytes() == b"new"
    assert find(recorded).path.read_bytes() == b"old"
    del hub.commits[first]  # a record without a commit has only the cache's older snapshots
    assert find(replace(recorded, commit="")).path.read_bytes() == b"old"


def test_sharded_weights_are_fetched_hashed_and_read_as_one(hub):
    shards = {f"{name}.safetensors": safetensors.torch.save({name: torch.ones(2)}) for name in "ab"}
    index = json.dumps({"weight_map": {name: f"{name}.safetensors" for name in "ab"}}).encode()
    hub.commit({"model.safetensors.index.json": index, **shards})
    found = find()
    assert read_checkpoint(found.path).keys() == {"a", "b"}
    assert found.sha256 == hashlib.sha256(index + b"".join(shards.values())).hexdigest()
    found.path.with_name("b.safetensors").unlink()
    assert find() == find(found) == found


def test_glove_follows_the_hubs_endpoint_and_its_offline_switch(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIVIEW_CAPTION_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "glove.zip", "w") as archive:
        archive.writestr("glove.6B.300d.txt", "a" + " 0.5" * 300)
    with serve(monkeypatch) as server:
        server.files["glove.6B.zip"] = (tmp_path / "glove.zip").read_bytes()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
            fetch_glove()
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        assert fetch_glove().read_bytes() == server.files["glove.6B.zip"]
