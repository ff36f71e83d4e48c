"""Captioned images, their match to keys, and their splits."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from caption.data.splits import HashSplit, split_named
from multiview_core.errors import InputError
from multiview_core.files.keys import coco_id, match_keys, show_keys

log = logging.getLogger(__name__)

Key = TypeVar("Key", bound=str | int)

UNLISTED = "unlisted"
"""This is the split of an image that a list of the training images leaves out."""


@dataclass(frozen=True, slots=True)
class CaptionedImage:
    name: str  # as the caption file names it
    id: int | str  # COCO's id with its type kept, else the name
    captions: tuple[str, ...]  # untokenized; none in a mere list of images
    split: str | None  # "train", "val" or "test", where the files say


class CaptionSet:
    """Images with distinct names, in the order of their files."""

    def __init__(self, images: Iterable[CaptionedImage]) -> None:
        self.images = list(images)

    def match(self, keys: Iterable[Key], *, report: bool = True) -> dict[Key, CaptionedImage]:
        """Pair image keys, or the ids of a results file, with captioned images, one to one."""
        wanted = list(dict.fromkeys(keys))
        matched = self.pair(wanted)
        if not matched:
            raise InputError(
                f"No caption matches an image. The captions are for "
                f"{show_keys(image.name for image in self.images)}; the images are "
                f"{show_keys(wanted)}. Check that --captions belongs to these images, and "
                "that the right column is read (--image-column)."
            )
        if report and (count := len(self.images) - len(matched)):
            used = {image.name for image in matched.values()}
            names = show_keys(image.name for image in self.images if image.name not in used)
            log.info(
                "Captioned images with no match: %d of %d (%s)", count, len(self.images), names
            )
        if report and (count := len(wanted) - len(matched)):
            names = show_keys(key for key in wanted if key not in matched)
            log.warning("Images with no caption: %d of %d (%s)", count, len(wanted), names)
        return matched

    def split(self, matched: Mapping[Key, CaptionedImage], name: str) -> list[Key]:
        """Return the sorted keys of `matched` that are in the split `name`."""
        split = split_named(name)
        members = self._named(split)
        if "val" not in self._given:
            names = {image.name for image in matched.values()}
            members = (members - self._hashed.names) | self._hashed.select(names, split)
        elif split == "train":
            members |= self._named(None)
        keys = [key for key, image in matched.items() if image.name in members]
        if not keys:
            raise InputError(self._explain_empty(split, matched))
        return sorted(keys, key=lambda key: (isinstance(key, str), key))

    def pair(self, keys: list[Key]) -> dict[Key, CaptionedImage]:
        """Do as `match` does, but report nothing, even if nothing matches."""
        by_name = {image.name: image for image in self.images}
        by_id: dict[str | int, CaptionedImage | None] = {}  # None where images share an id
        for image in self.images:
            by_id[image.id] = None if image.id in by_id else image
        found: dict[Key, CaptionedImage] = {}
        used: set[str] = set()

        def offer(key: Key, image: CaptionedImage | None) -> None:
            if image and key not in found and image.name not in used:
                found[key] = image
                used.add(image.name)

        for key in keys:
            offer(key, by_id.get(key) or (by_name.get(key) if isinstance(key, str) else None))
        # An id with the other type: a TSV's "42" for COCO's 42, or the reverse.
        ids = {str(id): image for id, image in by_id.items() if not image or id != image.name}
        for key in keys:
            offer(key, ids.get(str(key)))
        most = min(len(keys), len(by_name))
        if len(found) < most:
            alike = match_keys(keys, by_name)
            for key in keys:
                if key in alike and str(key) not in ids:
                    offer(key, by_name[alike[key]])
        if ids and len(found) < most:  # a COCO file name for an image that was renamed
            alike = match_keys((key for key in keys if coco_id(str(key)) is not None), ids)
            for key in keys:
                if key in alike and (other := ids[alike[key]]) and coco_id(other.name) is None:
                    offer(key, other)
        return {key: found[key] for key in keys if key in found}

    @cached_property
    def _given(self) -> set[str]:
        return {image.split for image in self.images if image.split} - {UNLISTED}

    def _named(self, split: str | None) -> set[str]:
        return {image.name for image in self.images if image.split == split}

    @cached_property
    def _hashed(self) -> HashSplit:
        """Split the images that have no split or, if most have one, the training images too."""
        unsplit, training = self._named(None), self._named("train")
        if len(unsplit) > len(training) and "test" not in self._given:
            log.info("Splitting the images that have no split about 90/5/5, by their names.")
            return HashSplit(unsplit, with_test=True)
        log.info("The captions give no val split: holding out about 5% of train, by name.")
        return HashSplit(unsplit | training, with_test=False)

    def _explain_empty(self, split: str, matched: Mapping[Key, CaptionedImage]) -> str:
        images = f"the {len(matched)} matched images are {show_keys(matched)}"
        if split in self._given:
            listed = show_keys(image.name for image in self.images if image.split == split)
            return (
                f"The {split} split is empty: the captions put {listed} in it, but {images}. "
                "Add that split's images, or choose another split."
            )
        given = f"only {' and '.join(sorted(self._given))}" if self._given else "no split"
        return (
            f"The {split} split is empty: the captions, for "
            f"{show_keys(image.name for image in self.images)}, give {given}, and {images}. "
            f"Add images, or name some as {split} in a split column or list."
        )
