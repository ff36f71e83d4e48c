"""Sidecars: a file `x.txt`, `x.jpg.txt` or `x.caption` beside `x.jpg`, with one caption a line."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from caption.data.formats.columns import ReadOptions
from caption.data.formats.records import CaptionedImage, warn_of
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name, show_keys
from multiview_core.files.text import read_text

WHOLE = "whole"
"""As `--caption-column`, this makes each sidecar one caption."""
SUFFIXES = (".caption", ".txt")
"""As `--caption-column`, one of these chooses a folder's sidecars with that suffix."""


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
    """Pair images with one kind of sidecar. Beside a `.caption`, a `.txt` holds tags."""
    captions, texts = (pair_sidecars(files, suffix) for suffix in SUFFIXES)
    if captions and (lone := sorted(texts.keys() - captions.keys())):
        raise InputError(
            f"{folder} has .caption sidecars, but only a .txt for {show_keys(lone)}. Choose one "
            "kind with --caption-column .caption or --caption-column .txt."
        )
    return captions or texts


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
