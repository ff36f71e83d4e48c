"""Sidecars: a file `x.txt`, `x.jpg.txt` or `x.caption` beside `x.jpg`, with one caption a line."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from caption.data.formats.columns import ReadOptions
from caption.data.formats.records import CaptionedImage, warn_of
from multiview_core.files.keys import is_image_name
from multiview_core.files.text import read_text

WHOLE = "whole"
"""As `--caption-column`, this makes each sidecar one caption."""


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


def choose_sidecars(folder: Path, files: Collection[str]) -> dict[str, str]:
    """Pair images with the commoner kind of sidecar. Where both are used, `.txt` holds tags."""
    kinds = pair_sidecars(files, ".caption"), pair_sidecars(files)
    chosen, other = sorted(kinds, key=len, reverse=True)
    warn_of(f"{folder} has both .caption and .txt sidecars. Files passed over", other.values())
    return chosen


def read_sidecars(top: Path, pairs: dict[str, str], options: ReadOptions) -> list[CaptionedImage]:
    uses = Counter(pairs.values())
    sharing = [image for image, sidecar in pairs.items() if uses[sidecar] > 1]
    warn_of(f"{top}: images that share a sidecar, and each get its captions", sharing)
    whole = options.caption_column == WHOLE
    texts = ((image, read_text(top / file, options.encoding)) for image, file in pairs.items())
    return [CaptionedImage(image, image, sidecar_captions(text, whole)) for image, text in texts]


def sidecar_captions(text: str, whole: bool) -> tuple[str, ...]:
    """Each line is a caption, unless blank lines make paragraphs of them, which are one."""
    if whole or re.search(r"\n\s*\n", text.strip()):
        return (" ".join(text.split()),)
    return tuple(line.strip() for line in text.strip().split("\n"))
