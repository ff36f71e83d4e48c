"""Visual Genome's own JSON, cleaned to bottom-up attention's 1,600 objects and 400 attributes."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from extract.detectors import vocabulary
from extract.detectors.training.annotations import Annotations, Object, Photo
from multiview_core.errors import InputError
from multiview_core.files.text import read_json

log = logging.getLogger(__name__)

_OBJECT_FILES = ("attributes.json", "scene_graphs.json", "objects.json")


def objects_file(folder: Path) -> Path:
    """Choose the file of objects to read in a folder that holds Visual Genome's download."""
    for name in _OBJECT_FILES:
        if (folder / name).is_file():
            return folder / name
    raise InputError(
        f"{folder} has none of Visual Genome's {', '.join(_OBJECT_FILES)}. For COCO annotations, "
        "name the JSON file itself."
    )


def parse_visual_genome(content: list[dict[str, Any]], path: Path) -> Annotations:
    """Parse the `content` of `path`. Sizes and other ids come from `image_data.json` beside it."""
    sizes = path.with_name("image_data.json")
    if not sizes.is_file():
        raise InputError(f"Visual Genome's {sizes.name} is needed beside {path}, for the sizes.")
    images = {_image_id(image): image for image in read_json(sizes)}
    classes, attributes = _indices("objects"), _indices("attributes")
    separate = _separate_attributes(content, path)
    photos, total = [], 0
    for entry in content:
        if (image := images.get(_image_id(entry))) is None:
            raise InputError(f"{path} has image {_image_id(entry)}, which {sizes} lacks.")
        objects = []
        for item in _objects(entry):
            total += 1
            if labels := _known(item["names"] if "names" in item else [item["name"]], classes):
                ids = (item.get("object_id"), *item.get("merged_object_ids", ()))
                named = item.get("attributes") or [a for i in ids for a in separate.get(i, ())]
                box = item["x"], item["y"], item["w"], item["h"]
                objects.append(Object(box, labels[0], _known(named, attributes)))
        other_ids = {key: int(image[key]) for key in ("coco_id", "flickr_id") if image.get(key)}
        name = f"{_image_id(entry)}.jpg"
        photos.append(Photo.of(name, image["width"], image["height"], objects, **other_ids))
    kept = sum(len(photo.boxes) for photo in photos)
    log.info("%s: kept %d of %d objects, those among the 1,600 classes.", path, kept, total)
    if not any((photo.attributes >= 0).any() for photo in photos):
        log.warning("%s gives no attributes; attributes.json does. Training without them.", path)
        return Annotations(photos, vocabulary.names("objects"))
    return Annotations(photos, vocabulary.names("objects"), vocabulary.names("attributes"))


def _image_id(entry: dict[str, Any]) -> int:
    return entry["id"] if "id" in entry else entry["image_id"]  # version 1.0 calls it `id`


def _objects(entry: dict[str, Any]) -> list[dict[str, Any]]:
    return entry["attributes"] if "attributes" in entry else entry["objects"]


def _separate_attributes(content: list[dict[str, Any]], path: Path) -> dict[Any, list[str]]:
    """Return, by object id, the attributes that `objects.json` leaves to `attributes.json`."""
    beside = path.with_name("attributes.json")
    has_own = any("attributes" in item for entry in content for item in _objects(entry))
    if has_own or not beside.is_file():
        return {}
    items = (item for entry in read_json(beside) for item in _objects(entry))
    return {item["object_id"]: item["attributes"] for item in items if item.get("attributes")}


def _indices(kind: vocabulary.Kind) -> dict[str, int]:
    lines = enumerate(vocabulary.synonyms(kind))
    return {spelling: index for index, spellings in lines for spelling in spellings}


def _known(names: Iterable[str], indices: dict[str, int]) -> list[int]:
    cleaned = (" ".join(name.lower().split()).removesuffix(".") for name in names)
    return [indices[name] for name in cleaned if name in indices]
