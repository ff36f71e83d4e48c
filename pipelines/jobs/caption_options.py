"""The options of a captioning job."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from caption.data import CaptionFiles
from caption.decoding.rules import DecodingConfig
from caption.inference.writer import SamplingOptions
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName, as_paths
from multiview_core.jobs.options import JobOptions
from pipelines.outputs.formats import choose_format

log = logging.getLogger(__name__)

Paths = PathName | Sequence[PathName]


@dataclass(frozen=True, kw_only=True)
class CaptioningOptions(JobOptions):
    """The arguments and flags of `caption-images`."""

    images: Paths | None = None
    out: PathName | None = None
    features: Paths | None = None
    model: Paths | None = None

    format: str | None = None
    template: str | None = None
    match: bool = False
    redo: bool = False
    names: Paths | None = None
    """Files of more names for the model to point at, one a line."""
    tags: int | None = None
    """How many of the model's names to list for each photo."""

    captions: Paths | None = None
    split: str | None = None
    image_column: str | None = None
    caption_column: str | None = None
    encoding: str | None = None

    # The fields of `DecodingConfig` and `SamplingOptions`, where None means their default.
    beam: int | None = None
    length_penalty: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    no_repeat_ngram: int | None = None
    n_best: int | None = None
    sample: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        format = self.output_format
        if self.features and (self.images or self.boxes or self.weights or self.exclude):
            raise InputError(
                "--features takes the place of IMAGES, --exclude, --boxes and --weights."
            )
        if self.features and format == "txt" and self.target is None:
            raise InputError("A store has no images to put sidecars beside. Give --out a folder.")
        if self.sampling.n_best > 1 and format != "jsonl":
            raise InputError(
                f"The format {format} holds one caption per image. --n-best needs jsonl."
            )
        if self.match and format in ("coco", "txt"):
            raise InputError(
                f"The format {format} holds no scores. --match needs jsonl, csv or tsv."
            )
        if self.redo and format != "txt":
            raise InputError("--redo is for --format txt. To replace a file, use --overwrite.")
        if self.redo and self.overwrite:
            raise InputError(
                "--redo keeps people's sidecars, and --overwrite does not. Choose one."
            )
        in_template = "{tags}" in (self.template or "")
        if self.tags is None and in_template:
            raise InputError("--template has {tags}, so it needs --tags N.")
        if self.tags is not None and format in ("coco", "txt") and not in_template:
            raise InputError(
                f'The format {format} holds only text. Add --template "{{caption}}, {{tags}}".'
            )
        if self.template is not None:
            self._check_template(self.template)

    def _check_template(self, template: str) -> None:
        if re.search("[\ud800-\udfff]", template):  # Python's stand-ins for undecodable bytes
            raise InputError("--template is not UTF-8. Set the terminal or the script to UTF-8.")
        if "{caption}" not in template:
            raise InputError('--template needs {caption} in it, as in "ohwx, {caption}".')
        if other := re.search(r"\{(?!(?:caption|tags)\})\w+\}", template):
            log.warning("--template fills in only {caption} and {tags}, so %s stays.", other[0])

    @property
    def target(self) -> Path | None:
        """The output's path, or None for standard output, or for sidecars beside the photos."""
        return None if self.out is None or str(self.out) in ("-", "/dev/stdout") else Path(self.out)

    @cached_property
    def output_format(self) -> str:
        return choose_format(self.format, self.target)

    @property
    def stores(self) -> list[Path]:
        return as_paths(self.features or ())

    @property
    def photo_sources(self) -> list[Path]:
        return [] if self.features else as_paths("images" if self.images is None else self.images)

    @property
    def references(self) -> CaptionFiles:
        columns = self.image_column, self.caption_column
        return CaptionFiles.of(self.captions, *columns, self.split, self.encoding)

    @cached_property
    def sampling(self) -> SamplingOptions:
        return SamplingOptions.taken_from(dict(vars(self)))

    @property
    def decoding(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(DecodingConfig)}
