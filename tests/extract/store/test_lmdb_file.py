import os
import struct

import lmdb
import pytest

from extract.store.lmdb_file import open_for_writing, read_value
from multiview_core.errors import DamagedStoreError
from tests.extract.store import children
from tests.extract.store.stores import holds, make_store, numbered, random, shard_files


@pytest.mark.parametrize("commits", [1, 2, 5])
@pytest.mark.parametrize(
    "lengths", [range(5), range(1990, 2060), range(4070, 4100), [1 << 20] * 5, [1900] * 900]
)
def test_reads_what_lmdb_wrote(tmp_path, lengths, commits):
    """Values inside a page and on pages of their own, in trees of up to three levels."""
    path, generator = str(tmp_path / "a.mdb"), random("values")
    items = [(struct.pack(">Q", 2 * i + 1), generator.bytes(n)) for i, n in enumerate(lengths)]
    with open_for_writing(path, 1 << 26) as environment:
        for first in range(commits):
            with environment.begin(write=True) as transaction:
                for key, value in items[first::commits]:
                    transaction.put(key, value)
        os.truncate(path, (environment.info()["last_pgno"] + 1) * environment.stat()["psize"])
    assert [(key, read_value(path, key)) for key, _ in items] == items
    for absent in (0, 2, 2 * len(items)):
        with pytest.raises(DamagedStoreError, match="missing"):
            read_value(path, struct.pack(">Q", absent))


def test_a_shard_is_plain_lmdb_of_the_old_format(tmp_path):
    store = make_store(tmp_path, numbered(40))
    (path,) = shard_files(store)
    assert struct.unpack_from("<II", path.read_bytes(), 16) == (0xBEEFC0DE, 1)
    with (
        lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment,
        environment.begin() as transaction,
    ):
        values = dict(transaction.cursor())
        assert holds(store, "0039.jpg")  # while LMDB has the file open too
    assert list(values) == [number.to_bytes(8, "big") for number in range(40)] + [b"index"]
    assert all(read_value(str(path), key) == value for key, value in values.items())


def test_no_altered_byte_of_a_page_kills_a_reader_or_changes_a_record(tmp_path):
    keys = numbered(30)
    store = make_store(tmp_path, keys)
    (path,) = shard_files(store)
    content = path.read_bytes()
    page = struct.unpack_from("<I", content, 40)[0]
    offsets = [*range(16, 152), *range(page + 16, page + 152)]
    for start in range(2 * page, len(content), page):  # each page's head and first two nodes
        offsets += range(start, start + 20)
        for node in struct.unpack_from("<2H", content, start + 16):
            offsets += range(start + node, min(start + node + 24, start + page))

    def alter_and_read():
        noticed = 0
        with path.open("r+b", buffering=0) as file:
            for offset in offsets:
                for value in (0, 255, content[offset] ^ 4, content[offset]):
                    os.pwrite(file.fileno(), bytes([value]), offset)
                    try:
                        assert holds(store, keys[0]) and holds(store, keys[-1])
                    except DamagedStoreError:
                        noticed += 1
        assert noticed > 100

    assert children.run(alter_and_read) == 0
