"""The stable split that is made where the files give none."""

import hashlib
import logging
from collections.abc import Collection

from caption.data.formats.split_names import SPLITS
from multiview_core.errors import InputError

log = logging.getLogger(__name__)

_BAND = 2**64 // 20  # 5% of the hashes
_HANDFUL = 10
_BEYOND_CHANCE = 300  # so many images all miss a 5% band once in five million times


def split_named(name: str) -> str:
    if (split := SPLITS.get(name.strip().lower())) is None:
        raise InputError(f"There is no split {name!r}. Choose train, val or test.")
    return split


class HashSplit:
    """A split by the hashes of the names, in which val comes first and test, if wanted, last."""

    def __init__(self, names: Collection[str], *, with_test: bool) -> None:
        self.names, self._with_test = set(names), with_test
        self._parts = 3 if with_test else 2
        hashes = sorted((_hash(name), name) for name in names)
        self._rank = {name: rank for rank, (_, name) in enumerate(hashes)}
        val = sum(value < _BAND for value, _ in hashes)
        test = sum(value >= 2**64 - _BAND for value, _ in hashes) if with_test else 0
        if len(hashes) < self._parts:
            val, test = int(len(hashes) == 2), 0
        else:
            val, test = self._fill(len(hashes), val, test)
        self._train = range(val, len(hashes) - test)

    def select(self, names: Collection[str], split: str) -> set[str]:
        """Return the `names` in `split`. If none falls in train or val, it takes the nearest image.

        Test never does, since a model may have been trained on that image.
        """
        ranked = sorted((name for name in names if name in self._rank), key=self._rank.__getitem__)
        total = len(ranked)
        val = sum(self._rank[name] < self._train.start for name in ranked)
        test = sum(self._rank[name] >= self._train.stop for name in ranked)
        own = _part(ranked, val, test, split)
        if split == "test":
            return set(own)
        if total >= self._parts and not self._is_selection(total, val, test):
            val, test = self._fill(total, val, test)
        # One image alone may be the results for a part that took its nearest image.
        lone = total == 1 < len(self._rank) and not (val or test)
        chosen = ranked if lone else _part(ranked, val, test, split)
        if chosen and not own:
            log.warning("None of these images falls in %s, so it takes %r.", split, chosen[0])
        return set(chosen)

    def _is_selection(self, total: int, val: int, test: int) -> bool:
        """Tell whether the images were picked by split, as a results file's are, or by chance."""
        if total in (val, test) or total >= _BEYOND_CHANCE:
            return True
        if val + test == total:
            return total > _HANDFUL
        return val + test == 0 and total == len(self._train) > 2 * _HANDFUL

    def _fill(self, total: int, val: int, test: int) -> tuple[int, int]:
        """Return the sizes of val and test nearest to those given that leave no part empty."""
        val, test = max(val, 1), max(test, int(self._with_test))
        while val + test >= total:
            val, test = (val - 1, test) if val > test else (val, test - 1)
        return val, test


def _part(ranked: list[str], val: int, test: int, split: str) -> list[str]:
    end = len(ranked) - test
    return {"val": ranked[:val], "train": ranked[val:end], "test": ranked[end:]}[split]


def _hash(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()[:8])
