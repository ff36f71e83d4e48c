"""`--names`, with a mock of the text tower that puts each name near its photos."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from caption.inference.writer import CaptionWriter, SamplingOptions
from caption.models.inputs import read_records
from caption.saving.saved_model import SavedModel
from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from multiview_core.errors import InputError
from pipelines import train
from pipelines.jobs import training
from pipelines.models import names as extra_names
from tests.support import lines, run

WIDTH, CPU = 64, torch.device("cpu")
SEEN = [first + second for first in ("ka", "lo", "ur", "e", "ti") for second in "bcdfghmnprtw"]
UNSEEN = ["Zürich swan", "ibis"]


def meaning(name):
    return np.random.default_rng(zlib.crc32(name.lower().encode())).normal(size=WIDTH)


def vectors(_, __, prompts):
    return np.stack([meaning(text.removeprefix("this is a photo of ")[:-1]) for text in prompts])


def sentence(name):
    return f"{'An' if name[0] in 'eui' else 'A'} {name} on the grass."


def write_captions(path, names):
    rows = [
        {"image": name, "caption": sentence(name), "split": "train" if number % 6 else "val"}
        for number, name in enumerate(names, 1)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A store with one photo of each name, and a run that has learnt to point at the `SEEN`."""
    folder, generator = tmp_path_factory.mktemp("names"), np.random.default_rng(0)
    store = FeatureStore.create(folder / "features", "umv", "towers")
    store.add_view(ViewInfo("towers", Recipe(imported=True, width=WIDTH)))
    with StoreWriter(store) as writer:
        for name in SEEN + UNSEEN:
            summary = meaning(name) + generator.normal(0, 1, WIDTH)
            regions = Regions(generator.normal(size=(2, WIDTH)), summary=summary)
            writer.add({"towers": Record(name, regions)})
    (folder / "names.txt").write_text("\n".join(SEEN))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_text_vectors", vectors)
        patch.setattr(extra_names, "text_vectors", lambda view, texts, _: vectors(0, view, texts))
        captions = write_captions(folder / "captions.jsonl", SEEN)
        settings = {"epochs": 8, "self_critical_epochs": 1}
        train(store.path, captions, folder / "run", names=folder / "names.txt", settings=settings)
        yield folder


def write(work, models, keys, **options):
    store = FeatureStore(work / "features")
    images = [[read_records(store, key, ["towers"])] * len(models) for key in keys]
    writer, sampling = CaptionWriter(models, CPU, torch.float32), SamplingOptions(**options)
    return [caption.text for caption in writer.write(images, writer.decoding(sampling), sampling)]


@pytest.mark.parametrize(("members", "options"), [(1, {}), (2, {}), (1, {"sample": True})])
def test_new_names_are_written_as_typed_with_no_training(work, members, options):
    model = SavedModel.load(work / "run", CPU)
    named = extra_names.with_names(model, UNSEEN, None)
    expected = [sentence(name) for name in UNSEEN]
    assert write(work, [named] * members, UNSEEN, **options) == expected
    assert not set(write(work, [model], UNSEEN)) & set(expected)
    assert named.fingerprint() != model.fingerprint()


def test_fine_tuning_adds_the_new_words_of_its_captions(work, tmp_path):
    captions = write_captions(tmp_path / "captions.jsonl", ["ibis", *SEEN[:11]])
    train(work / "features", captions, tmp_path / "run", init=work / "run", settings={"epochs": 1})
    tuned = SavedModel.load(tmp_path / "run", CPU)
    assert tuned.spec.names.texts == [*SEEN, "ibis"]
    assert write(work, [tuned], ["ibis"]) == ["An ibis on the grass."]


def test_a_model_without_names_refuses_them(work, tmp_path):
    train(work / "features", work / "captions.jsonl", tmp_path / "run", settings={"epochs": 1})
    with pytest.raises(InputError, match="trained without names"):
        extra_names.with_names(SavedModel.load(tmp_path / "run", CPU), UNSEEN, None)


def test_names_that_lost_their_vectors_are_refused(work, tmp_path):
    spec = json.loads((work / "run/model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(spec | {"names": [*SEEN, "ibis"]}))
    (tmp_path / "model.safetensors").symlink_to(work / "run/model.safetensors")
    with pytest.raises(InputError, match="lacks vectors for the 61 names"):
        SavedModel.load(tmp_path, CPU)


def test_a_format_3_model_writes_what_it_wrote():
    fixtures = Path(__file__).parents[1] / "fixtures"
    flags = "--features", fixtures / "run-v1/features", "--model", fixtures / "model-v3"
    found = lines(run("caption-images", *flags).stdout)
    expected = lines(fixtures / "model-v3/expected.jsonl")
    assert found == [row | {"score": pytest.approx(row["score"], abs=1e-4)} for row in expected]


def test_a_few_corrections_stick_even_where_they_validate_and_change_no_other_caption(
    work, tmp_path, monkeypatch
):
    monkeypatch.setattr("caption.training.corrections.MARGIN", 0.3)  # the mock's cosines are high
    corrections = dict(zip(SEEN[:6], SEEN[6:12], strict=True))
    rows = [f"{key},{sentence(name)},train" for key, name in corrections.items()]
    (captions := tmp_path / "corrections.csv").write_text("\n".join(["image,caption,split", *rows]))
    train(work / "features", captions, tmp_path / "run", init=work / "run")
    before, after = (SavedModel.load(folder / "run", CPU) for folder in (work, tmp_path))
    assert write(work, [after], corrections) == list(map(sentence, corrections.values()))
    assert write(work, [after], SEEN[12:32]) == write(work, [before], SEEN[12:32])
