"""`caption-train --init` with one more view than the model has."""

import pytest
import torch
from torch.testing import assert_close

from caption.models.batches import CaptionBatch
from caption.models.inputs import read_records
from caption.saving.saved_model import SavedModel
from extract.store.store import FeatureStore
from pipelines import train
from tests.support import lines, run, toy_data


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """View `a` shows a photo's subject and `b` its place. The run `one` has seen only `a`."""
    folder = tmp_path_factory.mktemp("added")
    toy_data(folder)
    fit(folder, "one", views="a", epochs=10)
    return folder


def fit(work, out, init=None, config=None, **settings):
    captions = next(work.glob("captions.*"))
    train(work / "features", captions, work / out, init=init, config=config, settings=settings)
    return SavedModel.load(work / out, torch.device("cpu"))


def logits(model, store):
    inputs = model.spec.inputs
    views = inputs.batch([read_records(store, key, inputs.names) for key in store.keys()[:3]])
    captions = CaptionBatch.of([[[260, 261, 0]]] * 3, 0)
    return model.network.score(model.network.encode(views), captions).logits


def test_an_added_view_begins_by_changing_nothing(work):
    one, store = SavedModel.load(work / "one", torch.device("cpu")), FeatureStore(work / "features")
    two = fit(work, "still", work / "one", views="b,a", epochs=1, learning_rate=0)
    assert two.spec.inputs.names == ["a", "b"]
    assert_close(logits(two, store), logits(one, store))


def test_an_added_view_teaches_what_only_it_shows(work):
    fit(work, "two", work / "one", views="a,b", learning_rate=4e-3, view_dropout=0.2)
    truth = {row["image"]: row["caption"] for row in lines(next(work.glob("captions.*")))}

    def share_right(name):
        found = run("caption-images", "--features", work / "features", "--model", work / name)
        return sum(row["caption"] == truth[row["image"]] for row in lines(found.stdout)) / 48

    assert share_right("one") < 0.7 < 0.9 < share_right("two")


@pytest.mark.parametrize(("asked", "added"), [({}, 1), ({"encoder": "umv"}, 0)])
def test_small_adds_its_views_unless_an_encoder_is_named(work, asked, added):
    model = fit(work, f"small-{added}", config="small", epochs=1, self_critical_epochs=0, **asked)
    assert model.spec.architecture.added_views == added
    assert model.spec.architecture.view_dropout == 0  # with it, a weak view costs 3 CIDEr
