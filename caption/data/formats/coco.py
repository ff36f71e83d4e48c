"""COCO's JSON, in which `annotations` refer to `images` by id."""

from caption.data.columns import Columns, parse_split
from caption.data.formats.json_records import captions_in, identifier, is_table, objects
from caption.data.records import CaptionRecord, NotCaptionsError, ParsedFile, TextFile, warn_of
from multiview_core.errors import InputError


def read_coco(file: TextFile) -> ParsedFile | None:
    annotations = file.json.get("annotations") if isinstance(file.json, dict) else None
    if not is_table(annotations) or "image_id" not in annotations[0]:
        return None
    field, images = _caption_field(file), _images(file)
    records, unlisted = list(images.values()), []
    for where, annotation in objects(annotations, f"{file.path}, annotation"):
        id = identifier(annotation.get("image_id"), where)
        if str(id) not in images:
            unlisted.append(id)
        image = images.get(str(id)) or CaptionRecord(str(id), id=id)
        records.append(
            CaptionRecord(image.name, captions_in(annotation.get(field), where), id=image.id)
        )
    if images:
        warn_of(f"{file.path}: captions whose image id has no entry under 'images'", unlisted)
    return ParsedFile(file.path, records)


def _caption_field(file: TextFile) -> str:
    annotations = file.json["annotations"]
    fields = list(annotations[0])
    found = Columns("image_id", file.columns.caption).find(fields)
    field = fields[found.captions[0]] if found and found.captions else "caption"
    if not any(isinstance(item, dict) and field in item for item in annotations):
        raise NotCaptionsError(
            f"{file.path} has COCO annotations without captions: their fields are "
            f"{', '.join(fields)}. Use a captions file, or name the field with --caption-column."
        )
    return field


def _images(file: TextFile) -> dict[str, CaptionRecord]:
    """Return a record without captions for each of the file's `images`, by its id as text."""
    images: dict[str, CaptionRecord] = {}
    listed = file.json.get("images")
    for where, image in objects(listed if is_table(listed) else [], f"{file.path}, image"):
        id = identifier(image.get("id"), where)
        name = str(identifier(image.get("file_name") or image.get("filename") or id, where))
        record = CaptionRecord(name, (), parse_split(image.get("split"), where), id)
        if (first := images.setdefault(str(id), record)).name != name:
            raise InputError(f"{where}: {first.name} and {name} share the id {id!r}.")
    return images
