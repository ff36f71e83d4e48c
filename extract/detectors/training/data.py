"""From annotation files and a folder of photos to what is trained on and what is scored."""

import hashlib
import logging
import math
import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np

from extract.detectors.training.annotations import Annotations, Photo, parse_coco
from extract.detectors.training.options import TrainingOptions
from extract.detectors.training.visual_genome import objects_file, parse_visual_genome
from extract.images.decode import UnreadableImage, open_upright
from extract.store.record import content_hash
from multiview_core.errors import InputError
from multiview_core.files.keys import coco_id, is_image_name, match_keys, show_keys
from multiview_core.files.paths import walk_files
from multiview_core.files.text import read_json
from multiview_core.jobs.cores import usable_cores
from multiview_core.jobs.progress import tracked
from multiview_core.jobs.skipped import Skipped

log = logging.getLogger(__name__)

HELD_OUT_SHARE, MAX_HELD_OUT = 0.05, 2000

ScoredOn = Literal["validation", "held-out", "training"]


@dataclass(frozen=True)
class TrainingData:
    training: list[Photo]
    validation: list[Photo]
    scored_on: ScoredOn
    """Where the photos in `validation` come from."""
    classes: Sequence[str]
    attributes: Sequence[str]
    skipped: list[Skipped]

    def describe_validation(self) -> str:
        return f"{len(self.validation):,} {self.scored_on} photos"

    def describe(self) -> dict[str, Any]:
        """Return what must stay the same when a run is resumed. Its folders may move."""
        digest = hashlib.sha256(ascii([list(self.classes), list(self.attributes)]).encode())
        for photo in (*self.training, *self.validation):
            digest.update(ascii([photo.name, photo.width, photo.height]).encode())
            for array in (photo.boxes, photo.labels, photo.attributes, photo.crowds):
                digest.update(array.tobytes())
        return {
            "training_photos": len(self.training),
            "validation_photos": len(self.validation),
            "annotations": digest.hexdigest()[:16],
        }


def read_annotations(path: Path) -> Annotations:
    """Read COCO instances or Visual Genome, which are told apart by their content."""
    path = objects_file(path) if path.is_dir() else path
    content = read_json(path)
    first = content[0] if isinstance(content, list) and content else None
    if isinstance(first, dict) and first.keys() & {"objects", "attributes"}:
        kind, parse = "Visual Genome's", lambda: parse_visual_genome(content, path)
    elif isinstance(content, dict) and content.keys() >= {"images", "annotations", "categories"}:
        kind, parse = "COCO's", lambda: parse_coco(content)
    else:
        raise InputError(
            f"{path} is neither COCO instances JSON (with images, annotations and categories) nor "
            "Visual Genome's attributes.json, scene_graphs.json or objects.json."
        )
    try:
        return parse()
    except KeyError as error:
        raise InputError(f"{path} is not in {kind} format: an entry lacks {error}.") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not in {kind} format: {error}.") from error


def load_data(options: TrainingOptions, begun: str | None = None) -> TrainingData:
    """Read the annotations, check every photo, and choose the photos that are scored.

    `begun` is the hash of the annotations in the record of a run that is being resumed.
    """
    annotations = read_annotations(options.annotations)
    photos = [photo for photo in annotations.photos if photo.has_objects]
    if empty := len(annotations.photos) - len(photos):
        log.info("%d photos have no object, and are not used.", empty)
    if options.leave_out:
        photos = without(photos, options.leave_out)
    if not photos:
        raise InputError(f"{options.annotations} leaves no photo with an object to train on.")
    usable, skipped = usable_photos(photos, options.images)

    scored_on: ScoredOn
    if options.val_annotations is not None:
        listed = _relabelled(read_annotations(options.val_annotations), annotations.classes)
        training = usable
        validation, more = usable_photos(listed, options.val_images or options.images)
        if not any(photo.has_objects for photo in validation):
            raise InputError("--val-annotations has no object to score.")
        skipped, scored_on = list(dict.fromkeys(skipped + more)), "validation"
    else:
        (training, validation), scored_on = _hold_out(usable), "held-out"
    classes, attributes = annotations.classes, annotations.attributes
    data = TrainingData(training, validation, scored_on, classes, attributes, skipped)
    data = _as_begun(data, usable, begun) or _kept_apart(data)
    log.info(
        "%d training photos, %d classes, %d attributes. AP is measured on %s.",
        *(len(data.training), len(classes), len(attributes), data.describe_validation()),
    )
    return data


def _kept_apart(data: TrainingData) -> TrainingData:
    """Leave out of training each photo that has the bytes of one that is scored."""
    scored = {photo.digest for photo in data.validation}
    training = [photo for photo in data.training if photo.digest not in scored]
    if not training:
        raise InputError(
            "No photo is left to train on, because all are needed to measure AP. Annotate more "
            "photos, or give --val-annotations for other photos than those of --annotations."
        )
    if both := len(data.training) - len(training):
        log.info("%d photos are also among those that are scored, so are not trained on.", both)
    return replace(data, training=training)


def _as_begun(data: TrainingData, usable: list[Photo], begun: str | None) -> TrainingData | None:
    """Return the photos of a run that began by scoring some that it trains on, marked as such."""
    for candidate in (data, replace(data, training=usable, validation=usable)):
        trained = {photo.digest for photo in candidate.training}
        overlaps = any(photo.digest in trained for photo in candidate.validation)
        if begun and overlaps and candidate.describe()["annotations"] == begun:
            return replace(candidate, scored_on="training")
    return None


def without(photos: list[Photo], names: Collection[str]) -> list[Photo]:
    """Leave out the photos that `names` refers to, by file name, COCO id or Flickr id."""
    files = {PurePosixPath(name).name for name in names}
    coco_ids = {coco_id(file) for file in files} - {None}
    flickr_names = (re.fullmatch(r"(\d{7,11})(?:_\w+)?\.jpg", file) for file in files)
    flickr_ids = {int(found[1]) for found in flickr_names if found}
    stems = {file for file in files if not file.isdigit()}  # 42 is COCO's id, not Genome's 42.jpg

    def meant(photo: Photo) -> bool:
        path = PurePosixPath(photo.name)
        by_id = (photo.coco_id or coco_id(photo.name)) in coco_ids or photo.flickr_id in flickr_ids
        return by_id or path.name in files or path.stem in stems

    kept = [photo for photo in photos if not meant(photo)]
    level = logging.INFO if len(kept) < len(photos) else logging.WARNING
    log.log(level, "--leave-out matches %d of %d photos.", len(photos) - len(kept), len(photos))
    return kept


def usable_photos(photos: list[Photo], folder: Path) -> tuple[list[Photo], list[Skipped]]:
    """Find and decode every photo now, so that none stops the training hours in."""
    files = _find_files(photos, folder)

    def check(photo: Photo) -> Photo | Skipped:
        if photo.name not in files:
            return Skipped(photo.name, f"not found in {folder}")
        return _checked(replace(photo, path=folder / files[photo.name]))

    with ThreadPoolExecutor(usable_cores()) as pool:
        results = list(tracked("Checking", pool.map(check, photos), len(photos)))
    usable = [result for result in results if isinstance(result, Photo)]
    skipped = [result for result in results if isinstance(result, Skipped)]
    if skipped and not usable:
        first = next(item for item in skipped if item.image in files)
        raise InputError(f"No photo in {folder} can be used. {first.image}: {first.reason}.")
    return usable, skipped


def _find_files(photos: list[Photo], folder: Path) -> dict[str, str]:
    """Map the photos' names to paths below `folder`, which is searched only if one is missing."""
    names = [photo.name for photo in photos]
    files = {name: name for name in names if (folder / name).is_file()}
    if len(files) == len(names):
        return files
    present = list(filter(is_image_name, walk_files(folder)))
    files = {str(name): file for name, file in match_keys(names, present).items()} | files
    if not files:
        raise InputError(
            f"No annotated photo is in {folder}. The annotations name {show_keys(names)}; the "
            f"folder has {show_keys(present)}."
        )
    return files


def _checked(photo: Photo) -> Photo | Skipped:
    try:
        width, height = open_upright(photo.path).size
    except UnreadableImage as error:
        return Skipped(photo.name, str(error))
    if math.isclose(width / height, photo.width / photo.height, rel_tol=0.02):
        return replace(photo, digest=content_hash(photo.path.read_bytes()))
    annotated = f"{photo.width}×{photo.height}"
    return Skipped(photo.name, f"it is {width}×{height} upright, but its boxes are for {annotated}")


def _relabelled(annotations: Annotations, classes: Sequence[str]) -> list[Photo]:
    """Return the photos with labels that index `classes`, which are matched by name."""
    if list(annotations.classes) == list(classes):
        return annotations.photos
    labels = {name: label for label, name in enumerate(classes)}
    used = {annotations.classes[label] for photo in annotations.photos for label in photo.labels}
    if unknown := sorted(used - labels.keys()):
        raise InputError(
            f"--val-annotations has classes that are not trained: {show_keys(unknown)}."
        )
    table = np.array([labels.get(name, -1) for name in annotations.classes], np.int32)
    return [replace(photo, labels=table[photo.labels]) for photo in annotations.photos]


def _hold_out(photos: list[Photo]) -> tuple[list[Photo], list[Photo]]:
    """Split photos into those to train on and those to hold out, by a hash of their names."""
    count = min(MAX_HELD_OUT, math.ceil(HELD_OUT_SHARE * len(photos)))
    ranked = sorted(photos, key=lambda photo: hashlib.sha256(ascii(photo.name).encode()).digest())
    return ranked[count:], ranked[:count]
