"""What a notebook holds: arrays, tensors, bytes, open files, and a store."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pipelines import FeatureStore, InputError, load_model
from tests.support import toy_data


@pytest.fixture(scope="module")
def model(trained):
    return load_model(trained / "run")


def test_every_form_of_a_photo_gets_the_files_caption(model, trained):
    path = trained / "images/scene-000.png"
    expected, pixels = model.caption(path), np.asarray(Image.open(path))
    tensor = torch.tensor(pixels).permute(2, 0, 1)
    forms = [pixels, pixels / 255, pixels.astype(np.uint16) * 257, tensor.numpy(), tensor]
    forms += [(tensor / 255).requires_grad_(), path.read_bytes(), io.BytesIO(path.read_bytes())]
    assert [model.caption(form) for form in forms] == [expected] * len(forms)
    batch = model.caption(torch.stack([tensor, tensor]))
    assert [it.score for it in batch] == pytest.approx([expected.score] * 2, abs=1e-4)
    assert model.caption(pixels[..., 0]) == model.caption(Image.fromarray(pixels[..., 0]))


@pytest.mark.parametrize(
    ("photo", "cause"),
    [
        (torch.linspace(-2, 2, 48).view(3, 4, 4), "undo any normalisation"),
        (np.full((8, 8, 3), np.nan), "nan"),
        (np.zeros((8, 8, 7)), "shape is (8, 8, 7)"),
        (io.StringIO("text"), '"rb"'),
        (io.BytesIO(), "seek(0)"),
        (b"no photo", "image 0"),
    ],
)
def test_a_form_that_would_be_misread_is_refused(model, photo, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        model.caption(photo)


def test_a_store_is_a_collection_of_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys, store = list(toy_data(tmp_path)), FeatureStore("features")
    assert list(store) == keys and len(store) == 48
    assert keys[0] in store and "other.jpg" not in store
    assert len(empty := FeatureStore.create(Path("empty"), "umv", "a")) == 0 and empty
