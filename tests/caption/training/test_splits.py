import numpy as np
import pytest

from caption.data import CaptionFiles
from caption.training.splits import Splits
from extract.store.manifest import ViewInfo
from extract.store.recipe import Recipe
from extract.store.record import Record, Regions
from extract.store.store import FeatureStore
from extract.store.writer import StoreWriter
from multiview_core.errors import InputError


def test_a_name_that_fits_two_photos_is_refused_until_it_has_its_folder(tmp_path):
    store = FeatureStore.create(tmp_path / "features", "umv", "a")
    store.add_view(ViewInfo("a", Recipe(imported=True, width=2)))
    with StoreWriter(store) as writer:
        for key in ("old/1.jpg", "new/1.jpg", "old/2.jpg", "new/3.jpg"):
            writer.add({"a": Record(key, Regions(np.ones((1, 2))))})

    def read(*names):
        files = CaptionFiles.of({name: f"Photo {name}." for name in names})
        return Splits.read(files, [], FeatureStore(store.path), ["a"])

    with pytest.raises(InputError, match=r"'1.jpg', which fits several photos: 'new/1.jpg', 'old"):
        read("1.jpg", "2.jpg", "3.jpg")
    assert read("new/1.jpg", "2.jpg", "3.jpg").images.keys() == {
        "new/1.jpg",
        "old/2.jpg",
        "new/3.jpg",
    }
