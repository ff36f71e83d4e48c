import pickle

import pytest
import torch
from torch.utils.data import DataLoader

from pipelines import FeatureDataset, FeatureStore, InputError
from tests.support import toy_data


@pytest.fixture
def captions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return toy_data(tmp_path, count=12)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_hold_the_stored_features_and_the_captions_of_a_split(captions, workers):
    store = FeatureStore("features")
    dataset = FeatureDataset("features", "captions.jsonl", split="train", view="b")
    assert dataset[0]["key"] == "000.jpg"  # so that the workers inherit an open store
    keys = []
    for batch in DataLoader(dataset, 4, num_workers=workers, collate_fn=dataset.collate):
        keys += batch["key"]
        assert not batch["features"][~batch["mask"]].any()
        for row, key in enumerate(batch["key"]):
            stored = torch.tensor(store.read(key, "b").regions.features).float()
            assert torch.equal(batch["features"][row][batch["mask"][row]], stored)
            torch.testing.assert_close(batch["summary"][row], stored.mean(0))
            assert batch["captions"][row] == (captions[key],)
    assert keys == sorted(captions)[:10]


def test_it_can_be_sent_to_a_spawned_worker(captions):
    dataset = FeatureDataset("features", {"003": ["A bird.", "A gull."]})
    features = dataset[0]["features"]
    (item,) = pickle.loads(pickle.dumps(dataset))
    assert item["captions"] == ("A bird.", "A gull.") and torch.equal(item["features"], features)


def test_without_captions_every_image_is_an_item(captions):
    assert [(item["key"], item["captions"]) for item in FeatureDataset("features")] == [
        (key, ()) for key in captions
    ]


@pytest.mark.parametrize("wrong", [{"features": 7}, {"captions": 7}, {"view": "c"}, {"split": "x"}])
def test_wrong_arguments_are_input_errors(captions, wrong):
    with pytest.raises(InputError):
        FeatureDataset(**{"features": "features"} | wrong)
