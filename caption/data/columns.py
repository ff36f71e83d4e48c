"""Finding the image, caption and split among a table's columns or a JSON record's fields."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from caption.data.splits import SPLITS
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

# In order of preference, and spelled as `_plain` leaves them.
_IMAGE = re.compile(
    r"((?:image|img|photo|picture)?file(?:name)?)|((?:image|img|photo|picture)(?:name|path)?)"
    r"|((?:image|img)?filepath|path|images)|((?:image|img|photo|coco)id)|((?:image|img)?url)"
    r"|(name|key)|(id)"
)
_CAPTION = re.compile(
    r"((?:image)?captions?\d*|captiontext)|(sentences?\d*|raw)|(texts?\d*)"
    r"|(descriptions?\d*)|(comments?\d*)|(alt|alttext)|(conversations|messages|response)"
    r"|(prompt)|(report)"
)


@dataclass(frozen=True)
class ColumnPositions:
    """Where the image, the captions and the split stand among `width` columns."""

    image: int
    captions: tuple[int, ...]  # several for caption_1, caption_2...; none in a table of splits
    split: int | None
    width: int


@dataclass(frozen=True)
class Columns:
    """The user's choice of columns; None leaves one to be found by its name."""

    image: str | None = None
    caption: str | None = None
    encoding: str | None = None

    def find(self, header: Sequence[str]) -> ColumnPositions | None:
        """Locate the columns in a header, or return None if it lacks them."""
        names = [_plain(name) for name in header]
        image = _chosen(header, self.image) if self.image else _best(names, _IMAGE)[:1]
        captions = _chosen(header, self.caption) if self.caption else _best(names, _CAPTION)
        split = names.index("split") if "split" in names else None
        only_splits = split is not None and sum(map(bool, names)) == 2
        if not image or image[0] in captions or not (captions or only_splits):
            return None
        return ColumnPositions(image[0], tuple(captions), split, len(header))

    def explain(self, path: Path, header: Iterable[str]) -> str:
        """Say why `find` found nothing in a header, and which flags would help."""
        header = [name for name in header if name]
        listed = ", ".join(repr(name[:40]) for name in header[:20])
        for flag, name in (("--image-column", self.image), ("--caption-column", self.caption)):
            if name and not _chosen(header, name):
                return f"{path} has no column {name!r} ({flag}). Its columns are {listed}."
        return (
            f"Cannot tell the image and caption columns of {path} among {listed}. "
            "Name them with --image-column and --caption-column. If that is no header, add one."
        )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def parse_split(value: object, where: str) -> str | None:
    text = "" if value is None else str(value).strip().lower()
    if text and text not in SPLITS:
        raise InputError(
            f"{where}: {show_keys([value])} is no split. Use train, val or test, or leave it empty."
        )
    return SPLITS.get(text)


def _chosen(header: Sequence[str], wanted: str) -> list[int]:
    exact = [index for index, name in enumerate(header) if name == wanted]
    alike = [index for index, name in enumerate(header) if _plain(name) == _plain(wanted) != ""]
    return exact or alike


def _best(names: list[str], pattern: re.Pattern[str]) -> list[int]:
    """Return the positions of the names that match the earliest group of `pattern`."""
    ranks = [match.lastindex if (match := pattern.fullmatch(name)) else None for name in names]
    best = min(filter(None, ranks), default=0)
    return [index for index, rank in enumerate(ranks) if rank == best]
