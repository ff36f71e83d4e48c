"""The stable split that is made where the files give none."""

import hashlib
import logging
from collections.abc import Iterable, Set

log = logging.getLogger(__name__)

_BAND = 2**64 // 20  # 5% of the hashes
_BEYOND_CHANCE = 300  # so many images all miss a 5% band once in five million times


def split_by_hash(names: Iterable[str], *, with_test: bool) -> dict[str, str]:
    """Map names to splits, in the order of their hashes: val first, and test, if wanted, last.

    A split that no hash falls in takes the nearest name, if the others can spare one.
    """
    hashes = sorted((_hash(name), name) for name in names)
    val = max(1, sum(value < _BAND for value, _ in hashes))
    test = max(1, sum(value >= 2**64 - _BAND for value, _ in hashes)) if with_test else 0
    while val + test >= max(len(hashes), 1):
        val, test = (val - 1, test) if val > test else (val, test - 1)
    splits = ["val"] * val + ["train"] * (len(hashes) - val - test) + ["test"] * test
    return {name: split for (_, name), split in zip(hashes, splits, strict=True)}


def members_among(hashed: dict[str, str], names: Set[str], split: str) -> set[str]:
    """Return the `names` in `split`. If by chance none is in val, it takes the nearest of train.

    Test never does, since a model may have been trained on that image.
    """
    members = {name for name in names if hashed.get(name) == split}
    whole_train = [name for name in hashed if hashed[name] == "train"]
    train = [name for name in whole_train if name in names]
    is_deliberate = len(names) >= _BEYOND_CHANCE or names == set(whole_train)
    if is_deliberate or not train or "val" in map(hashed.get, names):
        return members
    if split == "val":
        log.warning("None of these images falls in val, so it takes %r.", train[0])
        return {train[0]}
    return members - {train[0]} or members


def _hash(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()[:8])
