"""Finding the images and the captions among a table's columns or a JSON record's fields."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from caption.data.formats.values import captions_in, identifier, locate, plain, values_at
from multiview_core.errors import InputError
from multiview_core.files.keys import explains_most, is_image_name, match_keys

Record = dict[str, Any]

# A name's rank is the number of the group that it matches, once it is spelled as `plain` does.
_IMAGE = re.compile(
    r"((?:image|img|photo|picture)?file(?:name)?)|((?:image|img|photo|picture)(?:name|path)?)"
    r"|((?:image|img)?filepath|path|images)|((?:image|img|photo|coco)id)|((?:image|img)?url)"
    r"|(name|key)|(id)"
)
_ID_RANK, _URL_RANK, _NO_RANK = 4, 5, 99
_CAPTION = re.compile(
    r"((?:image)?captions?\d*|captiontext)|(sentences?\d*|raw)|(texts?\d*)"
    r"|(descriptions?\d*)|(comments?\d*)|(alt|alttext)|(conversations|messages|response)"
    r"|(prompt)|(report)"
)


@dataclass(frozen=True)
class ReadOptions:
    """How to read caption files. A column that is None is found from the file and the `keys`."""

    image_column: str | None = None
    caption_column: str | None = None
    encoding: str | None = None
    keys: Collection[str | int] = ()
    """The images that the captions are wanted for, where they are known."""
    as_results: bool = False
    """Then no record may lack its image or caption, and the image column alone gives its id."""

    def names_columns(self, fields: Collection[str]) -> bool:
        """Tell whether some field is named as an image, and another as a caption or the split."""
        if self.image_column:
            has_image = locate(tuple(fields), self.image_column) is not None
        else:
            has_image = any(_IMAGE.fullmatch(plain(field)) for field in fields)
        has_captions = bool(caption_columns(tuple(fields), self.caption_column))
        return has_image and (has_captions or has_only_splits(fields))


@lru_cache(maxsize=1024)
def caption_columns(fields: tuple[str, ...], chosen: str | None) -> list[str]:
    """Return the `chosen` path if it starts at a field, or else the best-named fields."""
    if chosen:
        return [chosen] if locate(fields, chosen) else []
    best = min((_rank(field, _CAPTION) for field in fields), default=_NO_RANK)
    return [field for field in fields if _rank(field, _CAPTION) == best != _NO_RANK]


def captions_of(record: Record, chosen: str | None, where: str) -> tuple[str, ...]:
    """Return a record's captions. Where it has several columns of them, some may be blank."""
    columns = caption_columns(tuple(record), chosen)
    values = [value for column in columns for value in values_at(record, column)]
    return captions_in([value for value in values if value != "" or len(columns) == 1], where)


def has_only_splits(fields: Collection[str]) -> bool:
    names = [name for name in map(plain, fields) if name]
    return len(names) == 2 and "split" in names


def image_columns(records: Sequence[Record], options: ReadOptions) -> list[str]:
    """Return the column that names the images, and then those for records that lack it.

    That is the likeliest column that matches the keys, or else the likeliest of all.
    """
    if options.image_column:
        return [options.image_column]
    fields = tuple(dict.fromkeys(field for record in records for field in record))
    taken = "", "split", *caption_columns(fields, options.caption_column)
    ranks = _image_ranks(records[:100], [field for field in fields if field not in taken])
    candidates = sorted(ranks, key=ranks.__getitem__)
    likely = [field for field in candidates if ranks[field] < _NO_RANK]
    if options.keys and (len(candidates) > 1 or not likely):
        for field in candidates:
            names = _names(records, field)
            if explains_most(match_keys(options.keys, names), options.keys, names):
                likely.insert(0, field)
                break
    return likely[:1] + [field for field in likely[1:] if _rank(field, _IMAGE) < _ID_RANK]


def images_at(record: Record, columns: Sequence[str], where: str) -> list[int | str]:
    """Return the images in the first of the `columns` that a record has."""
    values = next(filter(None, (values_at(record, column) for column in columns)), [])
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [identifier(item, where) for item in items if item not in (None, "")]


def _image_ranks(sample: Sequence[Record], fields: list[str]) -> dict[str, float]:
    """Rank the fields that could name images, by their names and by what their cells hold."""
    cells = {field: _names(sample, field) for field in fields}
    ranks: dict[str, float] = {field: _rank(field, _IMAGE) for field in fields}
    has_files = False
    for field, names in cells.items():
        if explains_most([*filter(is_image_name, names)], names):
            is_url = any("://" in name for name in names)
            ranks[field] = min(ranks[field], _URL_RANK + 0.5 if is_url else _ID_RANK - 0.5)
            has_files |= not is_url
    # Any numbers match numbered photos, so they count only under a name that vouches for them.
    vouched = _ID_RANK if has_files else _NO_RANK
    texts = {key for key, names in cells.items() if 2 * sum(map(str.isdigit, names)) < len(names)}
    return {field: rank for field, rank in ranks.items() if rank < vouched or field in texts}


def _names(records: Sequence[Record], field: str) -> set[str]:
    with suppress(InputError):
        return {str(name) for record in records for name in images_at(record, [field], "")}
    return set()


def _rank(field: str, pattern: re.Pattern[str]) -> int:
    match = pattern.fullmatch(plain(field))
    return (match and match.lastindex) or _NO_RANK
