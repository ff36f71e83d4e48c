import huggingface_hub
import pytest
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

from multiview_core.errors import InputError
from multiview_core.weights.hub import find_weights
from multiview_core.weights.search import WeightsFile, WeightsSearch


class Missing(RemoteEntryNotFoundError):
    """The hub's answer 404, without the response that its constructor wants."""

    def __init__(self):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """What the hub answers for each file: its content or an error. Downloads stay in `tmp_path`."""
    answers = {}

    def download(repository, name):
        if isinstance(answer := answers.get(name, Missing()), Exception):
            raise answer
        (tmp_path / name).write_bytes(answer)
        return str(tmp_path / name)

    def cached(repository, name):
        return str(tmp_path / name) if (tmp_path / name).exists() else None

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    return answers


def find(recorded=None):
    return find_weights(WeightsSearch("view", recorded=recorded), "some/model")


def test_the_next_name_is_tried_when_a_file_is_missing(hub):
    with pytest.raises(InputError, match="has no such file"):
        find()
    hub["pytorch_model.bin"] = b"older format"
    assert find().path.name == "pytorch_model.bin"


def test_a_time_out_is_not_taken_for_a_missing_file(hub, tmp_path):
    hub["model.safetensors"] = LocalEntryNotFoundError("It timed out.")
    hub["pytorch_model.bin"] = b"older format"
    with pytest.raises(InputError, match=r"model\.safetensors of some/model.*It timed out"):
        find()
    assert not list(tmp_path.iterdir())


def test_a_cached_file_of_another_name_does_not_hide_the_recorded_weights(hub, tmp_path):
    hub["model.safetensors"] = b"recorded"
    recorded = find()
    recorded.path.unlink()
    (tmp_path / "pytorch_model.bin").write_bytes(b"older format")
    assert find(recorded) == WeightsFile.at(tmp_path / "model.safetensors")
