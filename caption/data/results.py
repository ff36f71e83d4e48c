"""Reading generated captions, one per image, with the readers of references.

This is stricter than reading references: a result that is lost or doubled changes the score.
"""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from caption.data.folders import visible_files
from caption.data.formats import read_file, records, sidecars
from caption.data.formats.columns import ReadOptions
from caption.data.formats.json_files import CaptionMap, read_map
from caption.data.formats.records import CaptionedImage, CaptionFile, NotCaptionsError, warn_of
from multiview_core.errors import InputError
from multiview_core.files.keys import is_image_name
from multiview_core.files.paths import PathName

_FORMATS = (
    "Results are JSON Lines or CSV with `image` and `caption`, a JSON list with `image_id` and "
    "`caption`, or a folder of .txt files. Give references with --captions."
)


def read_results(source: PathName | CaptionMap) -> dict[str | int, str]:
    """Return each image's caption, by key or COCO id. A file's format is told from its content."""
    return {image: record.captions[0] for image, record in read_result_records(source).items()}


def read_result_records(
    source: PathName | CaptionMap, whole_sidecars: bool = False
) -> dict[str | int, CaptionedImage]:
    """Return each image's record. Each line of a sidecar is a caption, unless `whole_sidecars`."""
    origin = "the dict of results" if isinstance(source, Mapping) else source
    found = _read(source, whole_sidecars)
    has_files = any(is_image_name(record.name) for record in found)
    results: dict[str | int, CaptionedImage] = {}
    notes = []  # such as a spreadsheet's row of totals
    for record in found:
        image = record.id
        if has_files and not is_image_name(record.name) and not any(record.captions):
            notes.append(record.name)
        elif (count := len(record.captions) + (image in results)) != 1:
            raise InputError(f"{origin} has {count} captions for {image!r}, not one. {_FORMATS}")
        elif len(record.captions[0]) > records.MAX_CAPTION_CHARACTERS:
            limit = f"the limit of {records.MAX_CAPTION_CHARACTERS:,} characters"
            raise InputError(f"{origin} has a caption for {image!r} that is above {limit}.")
        else:
            results[image] = record
    if not results:
        raise InputError(f"{origin} holds no results. {_FORMATS}")
    warn_of(f"{origin}: rows with no image or caption, left out", notes)
    records.refuse_markers(results.values(), origin)
    return results


def _read(source: object, whole_sidecars: bool) -> list[CaptionedImage]:
    if isinstance(source, Mapping):
        return read_map(Path("the dict of results"), source.items()).records
    if not isinstance(source, str | PathLike):
        raise InputError(f"results takes a path or a dict of captions, not {source!r:.60}.")
    if not (path := Path(source)).is_dir():
        try:
            return read_file(CaptionFile(path, ReadOptions(as_results=True))).records
        except NotCaptionsError as error:
            cause = str(error).partition(". ")[0].rstrip(".")  # the rest is advice on references
            raise InputError(f"{path} holds no results. {cause}. {_FORMATS}") from error
    # `x.txt` is the result for the `x.jpg` beside it, or for `x` if the images are elsewhere.
    files = sorted(visible_files(path))
    texts = sidecars.by_stem(files)
    pairs = sidecars.pair_sidecars(files) or texts
    warn_of("Text files beside no image, left out", sorted({*texts.values()} - {*pairs.values()}))
    options = ReadOptions(caption_column=sidecars.WHOLE if whole_sidecars else None)
    return sidecars.read_sidecars(path, pairs, options)
