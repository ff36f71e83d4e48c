import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caption.models.batches import RegionBatch
from caption.models.inputs import InputConfig, ModelInputs, read_records
from caption.training.distributed import ProcessGroup
from caption.training.microbatches import Microbatch, cut
from caption.training.region_dropout import RegionDropout
from extract.store.store import FeatureStore
from tests.support import toy_data


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 9))
def test_parts_hold_each_image_once_and_no_process_is_idle(images, processes, accumulation):
    whole = np.arange(images)[::-1]
    shares = [
        cut(whole, (), ProcessGroup(rank, processes), accumulation) for rank in range(processes)
    ]
    assert all(1 <= len(share) <= accumulation for share in shares)
    parts = [part for share in shares for part in share]
    assert [i for part in parts if part.counts for i in part.images] == whole.tolist()
    assert all(1 <= len(part.images) <= -(-images // (processes * accumulation)) for part in parts)


def dropped_at_once(inputs, images, share, seed):
    """Each view's batch, with one generator run over all of its images."""
    for number, view in enumerate(inputs.views):
        generator = np.random.default_rng([*seed, 0 if inputs.aligned else number])
        features, boxes = [], []
        for x, corners in (inputs.regions(view, records[view.name]) for records in images):
            ranks = generator.random(len(x))
            ranks[: int(inputs.config.image_summary)] = -1
            kept = ranks.argsort()[: len(x) - int(len(x) * share)]
            features.append(x[kept])
            boxes.append(corners[kept])
        yield RegionBatch.of(features, boxes)


@pytest.mark.parametrize("mode", ["amv", "umv"])
@pytest.mark.parametrize("summary", [False, True])
def test_parts_lose_the_regions_that_the_whole_batch_would(tmp_path, mode, summary):
    keys = list(toy_data(tmp_path, count=12, mode=mode))
    store = FeatureStore(tmp_path / "features")
    inputs = ModelInputs.choose(store, InputConfig(max_regions=4, image_summary=summary))
    whole, seed = np.random.default_rng(0).permutation(12)[:9], (1, 2, 3)
    records = [read_records(store, keys[image], inputs.names) for image in whole]
    dropout = RegionDropout(0.5, inputs, store, keys)
    parts = [
        dropout.batch(Microbatch(whole, rows, seed=seed), records[rows])
        for rows in (slice(0, 2), slice(2, 3), slice(3, 9))
    ]
    for number, expected in enumerate(dropped_at_once(inputs, records, 0.5, seed)):
        assert torch.equal(torch.cat([part[number].features for part in parts]), expected.features)
        assert torch.equal(torch.cat([part[number].boxes for part in parts]), expected.boxes)
