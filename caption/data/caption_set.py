"""Captioned images, their match to keys, and their splits."""

import logging
from collections.abc import Iterable, Mapping
from functools import cached_property

from caption.data.formats.records import CaptionedImage, split_named
from caption.data.splits import members_among, split_by_hash
from multiview_core.errors import InputError
from multiview_core.files.keys import Key, coco_id, match_keys, show_keys

log = logging.getLogger(__name__)

UNLISTED = "unlisted"
"""This is the split of an image that a list of the training images leaves out."""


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
        if report and (unused := sorted({*self.images} - {*matched.values()})):
            names, total = show_keys(image.name for image in unused), len(self.images)
            log.info("Captioned images with no match: %d of %d (%s)", len(unused), total, names)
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
            members = (members - self._hashed.keys()) | members_among(self._hashed, names, split)
        elif split == "train":
            members |= self._named(None)
        keys = [key for key, image in matched.items() if image.name in members]
        if not keys:
            given = f"only {' and '.join(sorted(self._given))}" if self._given else "no split"
            raise InputError(
                f"The {split} split is empty. The captions give {given}, and put "
                f"{show_keys(sorted(self._named(split)))} in {split}; the {len(matched)} matched "
                f"images are {show_keys(matched)}. Add images, or name some as {split} in a split "
                "column or list."
            )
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
            for key, name in match_keys(keys, by_name).items():
                offer(key, None if str(key) in ids else by_name[name])
        if ids and len(found) < most:  # a COCO file name for an image that was renamed
            coco_keys = (key for key in keys if coco_id(str(key)) is not None)
            for key, id in match_keys(coco_keys, ids).items():
                if (other := ids[id]) and coco_id(other.name) is None:
                    offer(key, other)
        return {key: found[key] for key in keys if key in found}

    @cached_property
    def _given(self) -> set[str]:
        return {image.split for image in self.images if image.split} - {UNLISTED}

    def _named(self, split: str | None) -> set[str]:
        return {image.name for image in self.images if image.split == split}

    @cached_property
    def _hashed(self) -> dict[str, str]:
        """Split the images that have no split or, if most have one, the training images too."""
        unsplit, training = self._named(None), self._named("train")
        if len(unsplit) > len(training) and "test" not in self._given:
            log.info("Splitting the images that have no split about 90/5/5, by their names.")
            return split_by_hash(unsplit, with_test=True)
        log.info("The captions give no val split: holding out about 5% of train, by name.")
        return split_by_hash(unsplit | training, with_test=False)
