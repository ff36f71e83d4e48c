"""tests/fixtures/store-v1 must stay readable for ever. Never write it again."""

import json
import struct
import zlib
from pathlib import Path

import lmdb
import numpy as np
import pytest

from extract.store import codec
from extract.store.maintenance import verify
from extract.store.merging import merge
from extract.store.recipe import Recipe
from extract.store.record import ARRAY_TYPES, SourceFile
from extract.store.store import FeatureStore

FIXTURE = Path(__file__).parents[2] / "fixtures" / "store-v1"
BUNDLED = Path(__file__).parents[3] / "pipelines" / "models"
PHOTO, ODD = "trip/café.jpg", "caf\udce9.png"
SOURCE = SourceFile(1234, 1_700_000_000_123_456_789, "00112233445566778899aabbccddeeff")
ARRAYS = {
    "features": ("<f2", [[1, -2, 0.5], [65504, 2**-24, 0]]),
    "boxes": ("<f4", [[0, 0, 320, 480], [320, 0.25, 640, 480]]),
    "scores": ("<f4", [0.75, 0.25]),
    "labels": ("<i4", [1, 0]),
    "attributes": ("<i4", [0, -1]),
    "attribute_scores": ("<f4", [0.5, 0.125]),
    "summary": ("<f2", [3, 4, 5]),
}


@pytest.mark.parametrize("merged", [False, True])
def test_exact_contents(tmp_path, merged):
    store = merge([FIXTURE], tmp_path) if merged else FeatureStore(FIXTURE)
    assert (store.mode, store.primary, store.views) == ("amv", "first", ["first", "hf:Org/Second"])
    assert verify(store) == []
    assert store.keys() == [PHOTO] and store.keys(["first"]) == [ODD, PHOTO]
    info = store.info("first")
    assert (info.recipe, info.provenance) == (Recipe(width=3, weights="abc"), {"device": "cpu"})
    assert (info.class_names, info.attribute_names) == (["cat", "dog"], ["red"])
    assert store.info("hf:Org/Second").imported

    full = store.read(PHOTO)
    assert (full.image_size, full.source, full.regions.grid) == ((480, 640), SOURCE, (1, 2))
    arrays = {name: getattr(full.regions, name) for name in ARRAYS}
    assert {name: (a.dtype.str, a.tolist()) for name, a in arrays.items()} == ARRAYS
    assert store.read(PHOTO, "hf:Org/Second").regions.features.tolist() == [[7], [8]]
    entry = store.table("first").entry(PHOTO)
    assert (entry.regions, entry.source, entry.boxes_hash) == (
        2,
        SOURCE,
        "54c14fb955ccc448599c0fd748e2f7e6",
    )

    bare = store.read(ODD)  # an older shard holds zeros for it
    assert bare.regions.features.tolist() == [[1, 2, 3]]
    assert (bare.image_size, bare.source, bare.regions.boxes) == (None, SourceFile(), None)


def test_the_fixture_uses_every_array():
    assert set(ARRAYS) == set(ARRAY_TYPES)


def test_records_are_still_written_byte_for_byte():
    content, record = FeatureStore(FIXTURE).table("first").read(PHOTO)
    fields, arrays = codec.unpack(content)
    assert codec.pack(fields, arrays) == content
    del arrays["pixels"]  # an array that readers do not know, and pass over
    assert codec.encode_record(record) == codec.pack(fields, arrays)


def test_every_stored_recipe_is_written_again_as_it_was_read():
    """A run hashes the text of its recipes, so even the order of their fields must hold."""
    models = [*FIXTURE.parent.rglob("model.json"), *BUNDLED.glob("*/model.json")]
    views = [view for path in models for view in json.loads(path.read_text())["views"]]
    assert {"pixels", "siglip2", "a"} <= {view["name"] for view in views}
    for view in views:
        assert repr(Recipe.from_json(view["recipe"]).to_json()) == repr(view["recipe"])


def test_the_documented_layout_is_enough_to_read_a_record():
    shard = min((FIXTURE / "views/first").glob("*.mdb"))
    with lmdb.open(str(shard), subdir=False, readonly=True, lock=False) as environment:
        content = environment.begin().get(bytes(8))
    magic, checksum, length = struct.unpack_from("<4sII", content)
    assert (magic, checksum, (12 + length) % 8) == (b"MVC1", zlib.crc32(content[8:]), 0)
    header = json.loads(content[12 : 12 + length])
    assert header["key"] == PHOTO
    for name, (dtype, expected) in ARRAYS.items():
        stored, shape, offset = header["arrays"][name]
        array = np.ndarray(shape, stored, content, 12 + length + offset)
        assert (stored, array.tolist(), offset % 8) == (dtype, expected, 0)
