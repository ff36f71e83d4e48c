"""The bytes of records and indexes: JSON fields and named, typed arrays under one checksum.

docs/formats.md gives the layout. Nothing here can run code, and decoding copies no array.
"""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from zlib_ng import zlib_ng  # zlib's CRC-32, several times as fast

from extract.store.record import ARRAY_TYPES, Record, Regions, SourceFile
from multiview_core.errors import DamagedStoreError

MAGIC = b"MVC1"
_PREFIX = struct.Struct("<4sII")  # magic, CRC-32 of all that follows it, header length
_ALIGNMENT = 8


def pack(fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    """Lay out JSON fields and arrays of numbers as one checksummed container."""
    table, parts, offset = {}, [], 0
    for name, array in arrays.items():
        dtype = array.dtype.newbyteorder("<")
        content = array.astype(dtype, copy=False).tobytes()
        padding = bytes(-len(content) % _ALIGNMENT)
        table[name] = [dtype.str, array.shape, offset]
        parts += [content, padding]
        offset += len(content) + len(padding)
    header = json.dumps({**fields, "arrays": table}, separators=(",", ":")).encode("ascii")
    header += b" " * (-(_PREFIX.size + len(header)) % _ALIGNMENT)
    body = b"".join([struct.pack("<I", len(header)), header, *parts])
    return MAGIC + struct.pack("<I", zlib_ng.crc32(body)) + body


def unpack(content: bytes) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a container's fields, and its arrays as read-only views of `content`."""
    if len(content) < _PREFIX.size or not content.startswith(MAGIC):
        raise DamagedStoreError("it does not begin as stored data does")
    _, checksum, length = _PREFIX.unpack_from(content)
    if zlib_ng.crc32(memoryview(content)[8:]) != checksum:
        raise DamagedStoreError("its checksum does not match")
    start = _PREFIX.size + length
    try:
        fields = json.loads(content[_PREFIX.size : start])
        arrays = {
            name: np.frombuffer(content, dtype, math.prod(shape), start + offset).reshape(shape)
            for name, (dtype, shape, offset) in fields.pop("arrays").items()
        }
    except Exception as error:  # json and NumPy raise nearly every type on a wrong header
        raise DamagedStoreError(f"its header is malformed ({error})") from error
    return fields, arrays


def encode_record(record: Record) -> bytes:
    """Encode a record, or raise `FeatureRangeError` if the stored types cannot hold its values."""
    regions = record.regions.rounded()
    arrays = {name: a for name in ARRAY_TYPES if (a := getattr(regions, name)) is not None}
    for name, pair in (("image_size", record.image_size), ("grid", regions.grid)):
        if pair is not None:
            arrays[name] = np.array(pair, dtype="<i4")
    source = {name: getattr(record.source, name) for name in ("size", "mtime_ns", "digest")}
    return pack({"key": record.key, **source, "boxes_hash": record.boxes_hash}, arrays)


def decode_record(content: bytes) -> Record:
    """Decode a record, passing over fields and arrays that this release does not know."""
    fields, arrays = unpack(content)

    def pair(name: str) -> tuple[int, int] | None:
        return (int(arrays[name][0]), int(arrays[name][1])) if name in arrays else None

    try:
        known = {name: arrays[name] for name in ARRAY_TYPES if name in arrays}
        source = SourceFile(fields["size"], fields["mtime_ns"], fields["digest"])
        return Record(
            fields["key"], Regions(**known, grid=pair("grid")), pair("image_size"), source
        )
    except (ValueError, TypeError, LookupError) as error:
        raise DamagedStoreError(f"it is not a record ({error})") from error
