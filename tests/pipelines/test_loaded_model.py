"""The pieces that a loaded model gives to a program."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from caption.models.names import POINTERS, Names
from caption.saving.saved_model import WEIGHTS_NAME, ModelSpec, write_tensors
from caption.text.subwords import Subwords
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


def test_a_name_from_a_file_becomes_the_tag_of_the_photo_that_it_is_nearest_to(
    model, photo, trained, tmp_path, monkeypatch
):
    spec = ModelSpec.read(trained / "run")
    view = spec.inputs.views[0]
    vectors = np.random.default_rng(0).normal(size=(POINTERS, view.width))
    spec = replace(
        spec,
        inputs=replace(spec.inputs, config=replace(spec.inputs.config, image_summary=True)),
        tokenizer=Subwords(" ab", POINTERS),
        names=Names().extended([f"name {number}" for number in range(POINTERS)], vectors),
    )
    spec.write(tmp_path)
    write_tensors(tmp_path / WEIGHTS_NAME, spec.build().state_dict())
    (tmp_path / "names.txt").write_text("Kea\n")
    summary = model.features(photo)[view.name].features.mean(axis=0, keepdims=True)
    monkeypatch.setattr("pipelines.models.names.text_vectors", lambda *_: summary)

    own, named = (
        load_model(tmp_path).tags(photo),
        load_model(tmp_path, names=tmp_path / "names.txt"),
    )
    assert named.tags([photo, photo], 3) == [["Kea", *own[:2]]] * 2
    assert named.attention(photo).names[0] == "Kea"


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
        (lambda model, photo: model.caption(5), "A photo is a path"),
        (lambda model, photo: model.features([photo]), "A photo is a path"),
        (lambda model, photo: load_model(5), "not 5"),
        (lambda model, photo: load_model(names=[5]), "5"),
        (lambda model, photo: load_model(device=2.5), "not 2.5"),
        (lambda model, photo: load_model(weights="r18.pt"), "takes a dict"),
    ],
)
def test_a_wrong_argument_is_an_input_error(model, photo, call, cause):
    with pytest.raises(InputError, match=cause):
        call(model, photo)


def test_an_ensemble_has_no_single_attention(trained, photo):
    with pytest.raises(InputError, match="ensemble"):
        load_model([trained / "run"] * 2).attention(photo)
