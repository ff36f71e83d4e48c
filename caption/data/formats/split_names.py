"""The names that files and their cells give the splits."""

import re

from multiview_core.errors import InputError

SPLITS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "dev", "valid", "validation", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def parse_split(value: object, where: str) -> str | None:
    text = "" if value is None else str(value).strip().lower()
    if text and text not in SPLITS:
        raise InputError(f"{where}: {value!r:.60} is no split. Use train, val, test or nothing.")
    return SPLITS.get(text)


def split_in_name(file_name: str) -> str | None:
    """Find the one split in a name such as `captions_val2014` or `Flickr_8k.devImages`."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", file_name))
    splits = {SPLITS.get(word.removesuffix("images").removesuffix("set")) for word in words}
    splits.discard(None)
    return splits.pop() if len(splits) == 1 else None
