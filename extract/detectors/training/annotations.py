"""Photos with their objects, and the reader of COCO's instances JSON.

Shapes: N objects in a photo, M attribute slots of an object.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

log = logging.getLogger(__name__)

MAX_ATTRIBUTES = 16


class Object(NamedTuple):
    box: Sequence[float]
    """The x, y, width and height, in pixels."""
    label: int
    attributes: Sequence[int] = ()
    crowd: bool = False


@dataclass(frozen=True, eq=False)
class Photo:
    name: str
    """The file's name, or its path below the folder of images."""
    width: int
    height: int
    boxes: np.ndarray
    """[N, 4] float32: x1, y1, x2, y2 inside `width` and `height`."""
    labels: np.ndarray
    """[N] indices into the classes."""
    attributes: np.ndarray
    """[N, M] indices into the attributes, padded with -1."""
    crowds: np.ndarray
    """[N] bool. A crowd is not trained on, and detections inside it are not scored."""
    coco_id: int | None = None
    flickr_id: int | None = None
    path: Path = Path()
    """Where the file is, once it has been found."""
    digest: str = ""
    """The hash of that file's bytes."""

    @classmethod
    def of(cls, name: str, width: int, height: int, objects: list[Object], **ids: Any) -> "Photo":
        """Make a photo, clipping its boxes and dropping those that are left with no area."""
        if width < 1 or height < 1:
            raise ValueError(f"{name} is {width}×{height} pixels")
        boxes = np.array([item.box for item in objects], np.float32).reshape(len(objects), 4)
        boxes[:, 2:] += boxes[:, :2]
        boxes = boxes.clip(0, np.array([width, height] * 2, np.float32))
        attributes = np.full((len(objects), MAX_ATTRIBUTES), -1, np.int16)
        for slots, item in zip(attributes, objects, strict=True):
            distinct = list(dict.fromkeys(item.attributes))[:MAX_ATTRIBUTES]
            slots[: len(distinct)] = distinct
        labels = np.array([item.label for item in objects], np.int32)
        crowds = np.array([item.crowd for item in objects], bool)
        kept = (boxes[:, 2:] - boxes[:, :2] > 1e-2).all(axis=1)
        arrays = boxes[kept], labels[kept], attributes[kept], crowds[kept]
        return cls(name, width, height, *arrays, **ids)

    @property
    def has_objects(self) -> bool:
        return not self.crowds.all()


@dataclass(frozen=True)
class Annotations:
    photos: list[Photo]
    classes: Sequence[str]
    attributes: Sequence[str] = ()


def parse_coco(content: dict[str, Any]) -> Annotations:
    """Read COCO instances, with classes in the order of their ids and any named `attributes`."""
    categories = sorted(content["categories"], key=lambda category: category["id"])
    labels = {category["id"]: label for label, category in enumerate(categories)}
    names = sorted({name for entry in content["annotations"] for name in _attributes(entry)})
    indices = {name: index for index, name in enumerate(names)}
    objects = defaultdict(list)
    for entry in content["annotations"]:
        if entry["category_id"] not in labels:
            raise ValueError(f"category_id {entry['category_id']!r} is not among the categories")
        attributes = [indices[name] for name in _attributes(entry)]
        label, crowd = labels[entry["category_id"]], bool(entry.get("iscrowd"))
        objects[entry["image_id"]].append(Object(entry["bbox"], label, attributes, crowd))
    if orphans := objects.keys() - {image["id"] for image in content["images"]}:
        raise ValueError(f"image_id {next(iter(orphans))!r} is not among the images")
    photos = [
        Photo.of(
            str(image["file_name"]), int(image["width"]), int(image["height"]), objects[image["id"]]
        )
        for image in content["images"]
    ]
    if empty := len(content["annotations"]) - sum(len(photo.boxes) for photo in photos):
        log.warning("Left out %d boxes that have no area inside their photos.", empty)
    return Annotations(photos, [str(category["name"]) for category in categories], names)


def _attributes(entry: dict[str, Any]) -> list[str]:
    """Return an object's attributes, but not a labelling tool's flags under the same key."""
    listed = entry.get("attributes")
    return [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
