"""What a run trains and validates on: the store's captioned photos, and sentences without any."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from caption.data import CaptionedImage, CaptionFiles, CaptionSet
from caption.training.sentences import Sentences
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.keys import show_keys

log = logging.getLogger(__name__)

HELD_OUT_EVERY, MOST_HELD_OUT = 20, 500
"""With no captioned photo to validate on, one sentence in so many is held out, up to a limit."""


@dataclass(frozen=True)
class Splits:
    images: dict[str, CaptionedImage]
    """The captions by key. A sentence is an image with one caption."""
    training: list[str]
    """The keys of the photos, and then those of the sentences."""
    validation: list[str]
    training_photos: int

    @classmethod
    def read(
        cls,
        files: CaptionFiles,
        sentences: Sequence[str],
        store: FeatureStore,
        views: Sequence[str],
    ) -> "Splits":
        keys = _usable_keys(store, views)
        images: dict[str, CaptionedImage] = {}
        training: list[str] = []
        validation: list[str] = []
        if files.wanted or not sentences:
            captions = files.read(keys)
            _refuse_shared_names(captions, keys)
            images = captions.match(keys)
            if not sentences or any(image.split in (None, "train") for image in images.values()):
                training = captions.split(images, "train")
            validation = captions.split(images, "val")
            if not set(training).isdisjoint(validation):
                raise InputError(
                    f"Only {len(images)} image has captions, too few to train on some and validate "
                    f"on others: {show_keys(images)}. The captions are for "
                    f"{show_keys(image.name for image in captions.images)}."
                )
        texts = {
            Sentences.key(text): CaptionedImage(text, text, (text,), None) for text in sentences
        }
        held_out = [] if validation else _hold_out(list(texts))
        kept = sorted(texts.keys() - set(held_out))
        return cls(images | texts, training + kept, validation or held_out, len(training))


def _usable_keys(store: FeatureStore, views: Sequence[str]) -> list[str]:
    if not (keys := store.keys(views)):
        raise InputError(
            f"No image in {store.path} has all of the views {', '.join(views)}. Finish the "
            "extraction, or choose views with --set views=A,B."
        )
    if partial := max(len(store.table(view).rows) for view in views) - len(keys):
        log.warning("Leaving out %d images that lack one of the views.", partial)
    return keys


def _refuse_shared_names(captions: CaptionSet, keys: list[str]) -> None:
    """Refuse a caption that would be left out because photos in several folders have its name."""
    matched, by_file = captions.pair(keys), defaultdict(list)
    for key in keys:
        if key not in matched:
            by_file[key.rpartition("/")[2]].append(key)
    used = {image.name for image in matched.values()}
    for name in (image.name for image in captions.images if image.name not in used):
        if len(fitting := by_file.get(name, ())) > 1:
            raise InputError(
                f"The captions name {name!r}, which fits several photos: {show_keys(fitting)}. "
                "Write each such name with its folder."
            )


def _hold_out(keys: Sequence[str]) -> list[str]:
    if len(keys) < 2:
        raise InputError(
            "--text gives one sentence, too few to train on some and validate on others."
        )
    held_out = sorted(keys)[:: max(HELD_OUT_EVERY, len(keys) // MOST_HELD_OUT)]
    log.info("No photo has captions, so %d sentences are held out to validate on.", len(held_out))
    return held_out
