"""The stable split that is made where the files give none."""

import hashlib
import logging
from collections.abc import Iterable, Set

log = logging.getLogger(__name__)

_BAND = 2**64 // 20  # 5% of the hashes
_HANDFUL = 20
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
    given = {name: part for name, part in hashed.items() if name in names}
    train = [name for name in given if given[name] == "train"]
    is_whole_train = len(given) == len(train) == [*hashed.values()].count("train") > _HANDFUL
    is_chance = "val" not in given.values() and len(given) < _BEYOND_CHANCE and not is_whole_train
    # One image alone may be the results for a val split that took it.
    is_lone = split == "val" and len(train) == len(given) == 1 < len(hashed)
    if is_chance and (len(train) > 1 or is_lone):
        given[train[0]] = "val"
        if split == "val":
            log.warning("None of these images falls in val, so it takes %r.", train[0])
    return {name for name in given if given[name] == split}


def _hash(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()[:8])
