"""The pieces that a loaded model gives to a program."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pipelines import FeatureStore, InputError, evaluate, load_model

KEY = "scene-000.png"
CAT = Path(__file__).parents[2] / "docs" / "cat.jpg"


@pytest.fixture(scope="module")
def model(trained):
    return load_model(trained / "run")


@pytest.fixture
def photo(trained):
    return trained / "images" / KEY


def test_a_photos_features_are_those_in_the_store(model, photo, trained):
    store, features = FeatureStore(trained / "features"), model.features(photo)
    assert list(features) == list(store.views)
    for view, regions in features.items():
        stored = store.read(KEY, view).regions
        np.testing.assert_allclose(regions.features, stored.features, atol=0.01, rtol=0.01)
        np.testing.assert_array_equal(regions.boxes, stored.boxes)


def test_each_word_of_the_caption_has_weights_over_boxes(model, photo):
    attention = model.attention(photo, max_length=3)
    assert "".join(attention.words) == model.caption(photo, max_length=3).text
    assert attention.weights.shape == (3, len(attention.boxes))
    assert attention.weights.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert attention.boxes[-1] == pytest.approx([0.5, 0.5, 1, 1])


def test_the_module_holds_the_saved_weights(model, trained):
    saved = load_file(trained / "run" / "model.safetensors")
    torch.testing.assert_close(model.module.state_dict(), saved, check_dtype=False)


@pytest.mark.slow
def test_match_is_the_score_of_an_evaluation_with_any_model(general, model):
    expected = evaluate({CAT.name: "A cat."}, metrics=["match"], images=CAT)["match"]
    right, wrong = model.match(CAT, ["A cat.", "A rocket."])
    assert right == pytest.approx(expected, abs=0.05) and wrong < right - 3
    assert load_model("general").match(CAT, "A cat.") == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, photo: model.caption(photo, beam=2.5), "beam must be a whole number"),
        (lambda model, photo: model.caption(photo, sample=[]), "sample must be true or false"),
        (lambda model, photo: model.caption(photo, beams=2), "no option beams"),
        (lambda model, photo: model.attention(photo, sample=True), "no option sample"),
        (lambda model, photo: model.tags(photo, "few"), "count must be a whole number"),
        (lambda model, photo: model.tags(photo), "no names"),
        (lambda model, photo: model.match(photo, [5]), "takes a caption"),
        (lambda model, photo: load_model(weights="r18.pt"), "takes a dict"),
    ],
)
def test_a_wrong_argument_is_an_input_error(model, photo, call, cause):
    with pytest.raises(InputError, match=cause):
        call(model, photo)


def test_an_ensemble_has_no_single_attention(trained, photo):
    with pytest.raises(InputError, match="ensemble"):
        load_model([trained / "run"] * 2).attention(photo)
