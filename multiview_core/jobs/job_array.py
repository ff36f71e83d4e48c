"""`--shard I/N`: which images are one job's share of a job array."""

import hashlib
import re
from dataclasses import dataclass

from multiview_core.errors import InputError

MOST_PARTS = 1_000_000


@dataclass(frozen=True)
class JobPart:
    """One job's share of the images. It depends on keys alone, so new images move no others."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "JobPart":
        """Read `I/N`. `N/N` means `0/N`, so that an array may count from 0 or from 1."""
        found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(text).strip())
        index, count = map(int, found.groups()) if found else (0, 0)
        if not count or index > count:
            raise InputError(
                f"--shard is I/N, where I runs from 0 to N-1 or from 1 to N, not {text!r}."
            )
        if count > MOST_PARTS:
            raise InputError(f"--shard {text} is above the limit of {MOST_PARTS:,} parts.")
        return cls(index % count, count)

    def __contains__(self, key: object) -> bool:
        # Without the extension: x.jpg and x.png share a sidecar, so one job must see both.
        stem = re.sub(r"\.[^./]*$", "", str(key)).encode("utf-8", "surrogatepass")
        digest = hashlib.blake2b(stem, digest_size=8).digest()
        return int.from_bytes(digest) % self.count == self.index

    @property
    def name(self) -> str:
        """The part as messages name it, for people who may count from 0 or from 1."""
        return str(self) if self.index else f"{self} (or {self.count}/{self.count})"

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
