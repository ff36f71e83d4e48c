import os

import numpy as np

from extract.views.base import ViewRequest
from extract.views.recipes import describe_view
from extract.views.registry import load_view
from extract.views.text_vectors import text_vectors
from multiview_core.speed.hardware import CPU, Hardware
from multiview_core.weights.search import CACHE_VARIABLE, WeightsSearch
from tests.extract.views.towers import save_towers


def test_a_read_only_cache_gives_the_same_vectors_and_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(cache := tmp_path / "cache"))
    save_towers(tmp_path / "towers", "Siglip")
    name, sentences = f"hf:{tmp_path / 'towers'}", ["a red circle", "a blue square"]
    view = load_view(ViewRequest(name, WeightsSearch(name), CPU, image_size=64))
    info = describe_view(name, view, view.region_rule, Hardware())
    text_vectors(info, sentences[:1], Hardware())
    files = set(cache.rglob("*"))
    with monkeypatch.context() as read_only:
        read_only.setattr(os, "access", lambda path, mode: mode != os.W_OK)
        found = text_vectors(info, sentences, Hardware())
    assert set(cache.rglob("*")) == files
    assert found.dtype == np.float16
    assert np.array_equal(found, text_vectors(info, sentences, Hardware()))
