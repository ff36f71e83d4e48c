import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from extract.store import codec
from extract.store.index import IndexEntry, ShardIndex
from extract.store.record import FeatureRangeError, Record, Regions, SourceFile
from multiview_core.errors import DamagedStoreError
from tests.extract.store.stores import record

KEYS = st.one_of(
    st.text(min_size=1), st.binary(min_size=1).map(lambda b: b.decode("utf-8", "surrogateescape"))
).filter(lambda key: "\0" not in key)
HASHES = st.just("") | st.binary(min_size=16, max_size=16).filter(any).map(bytes.hex)
LONGS = st.integers(-(2**63), 2**63 - 1)
SOURCES = st.builds(SourceFile, LONGS, LONGS, HASHES)
ARRAYS = hnp.arrays(
    hnp.integer_dtypes() | hnp.unsigned_integer_dtypes() | hnp.floating_dtypes(),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=4),
)
STORED = codec.encode_record(record("a.jpg"))


@given(st.dictionaries(st.text(), ARRAYS, max_size=4), KEYS)
def test_arrays_of_any_type_order_and_shape_come_back(arrays, text):
    arrays = {name: array.T for name, array in arrays.items()}
    fields, found = codec.unpack(codec.pack({"text": text}, arrays))
    assert fields == {"text": text} and list(found) == list(arrays)
    for name, array in arrays.items():
        assert found[name].dtype == array.dtype.newbyteorder("<")
        assert found[name].shape == array.shape and found[name].flags.aligned
        np.testing.assert_array_equal(found[name], array)


@given(KEYS, SOURCES, hnp.arrays("f4", (2, 3), elements=st.floats(-65504, 65504, width=32)))
def test_a_record_comes_back_rounded_as_struct_rounds(key, source, features):
    found = codec.decode_record(codec.encode_record(Record(key, Regions(features), None, source)))
    assert (found.key, found.source, found.image_size) == (key, source, None)
    assert found.regions.features.tobytes() == struct.pack("<6e", *features.ravel())


def test_every_cut_and_every_flipped_bit_is_noticed():
    damaged = [STORED[:length] for length in range(len(STORED))] + [STORED + b"\0"]
    for at in range(len(STORED)):
        for bit in range(8):
            damaged.append(STORED[:at] + bytes([STORED[at] ^ 1 << bit]) + STORED[at + 1 :])
    for content in damaged:
        with pytest.raises(DamagedStoreError):
            codec.decode_record(content)


@pytest.mark.parametrize("decode", [codec.decode_record, ShardIndex.decode])
@pytest.mark.parametrize(
    "header",
    [
        b"[]",
        b"\xff",
        b'{"arrays":{}}',
        b'{"arrays":{"features":["|O",[1,1],0]}}',
        b'{"arrays":{"features":["<f2",[99,99],0]}}',
        b'{"arrays":{"features":["<f2",[1,1],99999999999999999999999]}}',
    ],
)
def test_a_wrong_header_under_a_right_checksum_is_damage(decode, header):
    body = struct.pack("<I", len(header)) + header + bytes(8)
    with pytest.raises(DamagedStoreError):
        decode(b"MVC1" + struct.pack("<I", zlib.crc32(body)) + body)


def test_fields_and_arrays_of_a_later_release_are_passed_over():
    fields, arrays = codec.unpack(STORED)
    later = codec.pack({**fields, "new": 1}, {"masks": np.ones(3), **arrays})
    assert codec.encode_record(codec.decode_record(later)) == STORED


@pytest.mark.parametrize(
    ("regions", "reason"),
    [
        (Regions(np.array([[1, -65520.0]])), "features reach 6.55e.04, which overflows float16"),
        (Regions(np.array([[np.nan]])), "NaN"),
        (Regions(np.ones((1, 1)), boxes=np.full((1, 4), np.inf)), "boxes hold NaN or infinity"),
        (Regions(np.ones((1, 1)), labels=np.array([2**31])), "labels are not whole numbers"),
        (Regions(np.ones((1, 1)), labels=np.full(1, 0.5)), "labels are not whole numbers"),
    ],
)
def test_values_that_would_not_survive_are_refused(regions, reason):
    with pytest.raises(FeatureRangeError, match=reason):
        codec.encode_record(Record("a", regions))


@given(
    st.lists(
        st.builds(IndexEntry, KEYS, LONGS, st.integers(1, 2**31 - 1), LONGS, SOURCES, HASHES),
        min_size=1,
        max_size=5,
    )
)
def test_an_index_comes_back(entries):
    index = ShardIndex.decode(ShardIndex.of(entries).encode())
    assert list(map(IndexEntry.from_row, index.keys, index.rows)) == entries


def test_an_index_with_too_few_rows_is_damage():
    index = ShardIndex.of([IndexEntry("a", 1, 1, 1, SourceFile(), "")])
    with pytest.raises(DamagedStoreError):
        ShardIndex.decode(ShardIndex(["a", "b"], index.rows).encode())
