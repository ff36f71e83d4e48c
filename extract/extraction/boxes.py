"""The `--boxes` file: JSON that maps each key to a list of `[x1, y1, x2, y2]`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiview_core.errors import InputError
from multiview_core.files.keys import match_keys, show_keys
from multiview_core.files.text import read_json

NO_BOXES = "--boxes gives no box for it"


def read_boxes(path: Path, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the boxes [R, 4] of each of `keys` that has any."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f'{path} must be an object such as {{"a.jpg": [[x1, y1, x2, y2]]}}.')
    matched = match_keys(content, keys)
    if not matched:
        raise InputError(
            f"{path} names none of the images. It has {show_keys(content)}; the images are "
            f"{show_keys(keys)}."
        )
    found = {
        key: _checked(content[name], f"{path}, {name}")
        for name, key in matched.items()
        if content[name] != []
    }
    tiny = [key for key, boxes in found.items() if boxes.max() <= 1.05]
    if tiny and (len(tiny) == len(found) or any((found[key] % 1).any() for key in tiny)):
        raise InputError(
            f"{path}: the boxes of {len(tiny):,} images lie within one pixel ({show_keys(tiny)}). "
            "--boxes is in pixels, so multiply fractions by each photo's width and height."
        )
    return found


def _checked(value: object, origin: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            boxes = np.array(value, dtype=np.float32)
    except (TypeError, ValueError, OverflowError):
        boxes = np.empty(0, np.float32)
    if boxes.ndim != 2 or boxes.shape[1] != 4 or not np.isfinite(boxes).all():
        raise InputError(f"{origin}: expected a list of [x1, y1, x2, y2], not {str(value)[:60]}.")
    if (inverted := (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
        raise InputError(
            f"{origin}: the box {boxes[inverted][0].tolist()} ends before it starts. Boxes are "
            "[x1, y1, x2, y2], not [x, y, width, height]."
        )
    return boxes
