"""Sidecars: a file `x.txt` or `x.jpg.txt` beside `x.jpg`, with one caption a line."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from caption.data.records import CaptionRecord, warn_of
from multiview_core.files.keys import is_image_name
from multiview_core.files.text import read_text


def by_stem(files: Iterable[str], suffix: str = ".txt") -> dict[str, str]:
    """Map `x` to `x.txt`, for each of the files that has that suffix."""
    return {file[: -len(suffix)]: file for file in files if file.lower().endswith(suffix)}


def pair_sidecars(files: Collection[str], suffix: str = ".txt") -> dict[str, str]:
    """Map each image among the files of a folder or a tar to its sidecar, if it has one."""
    sidecars = by_stem(files, suffix)
    return {
        image: sidecar
        for image in filter(is_image_name, files)
        if (sidecar := sidecars.get(image) or sidecars.get(image.rpartition(".")[0]))
    }


def read_sidecars(folder: Path, pairs: dict[str, str]) -> list[CaptionRecord]:
    uses = Counter(pairs.values())
    sharing = [image for image, sidecar in pairs.items() if uses[sidecar] > 1]
    warn_of(f"{folder}: images that share a sidecar, and each get its captions", sharing)
    return [
        CaptionRecord(image, caption_lines(read_text(folder / pairs[image]))) for image in pairs
    ]


def caption_lines(text: str) -> tuple[str, ...]:
    """Return a sidecar's captions. An empty sidecar has one empty caption, to be counted."""
    return tuple(line.strip() for line in text.split("\n") if line.strip()) or ("",)
