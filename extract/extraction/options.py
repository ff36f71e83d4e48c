"""The options of an extraction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from extract.images.resize import ImageSize, parse_image_size
from extract.store.manifest import MODES
from extract.store.writer import SHARD_IMAGES
from extract.views.base import BoxRule
from extract.views.registry import view_module
from multiview_core.errors import InputError
from multiview_core.jobs.options import JobOptions


@dataclass(frozen=True, kw_only=True)
class ExtractionOptions(JobOptions):
    """The flags of `extract-features`. One that is None follows the store, or else its default."""

    backbones: str | Sequence[str] | None = None
    mode: str | None = None
    primary: str | None = None
    min_boxes: int | None = None
    max_boxes: int | None = None
    image_sizes: Mapping[str, int | str] | None = None
    grid_sizes: Mapping[str, int] | None = None
    shard_size: int = SHARD_IMAGES

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in (None, *MODES):
            raise InputError(f"--mode is amv or umv, not {self.mode!r}.")
        views = self.views
        if self.backbones is not None and (not views or len(set(views)) < len(views)):
            raise InputError("--backbones needs one view or more, each named once.")
        for name in views:
            view_module(name)

    @property
    def views(self) -> list[str]:
        names = self.backbones
        return names.split(",") if isinstance(names, str) else list(names or ())

    @property
    def box_rule(self) -> BoxRule:
        """One bound that is given moves the other's default out of its way."""
        fewest, most = self.min_boxes, self.max_boxes
        if fewest is None:
            fewest = min(BoxRule.min_boxes, most or BoxRule.max_boxes)
        return BoxRule(fewest, max(BoxRule.max_boxes, fewest) if most is None else most)

    @property
    def shapes_views(self) -> bool:
        """Whether a flag sets a view's input size or regions."""
        return bool(self.image_sizes or self.grid_sizes or self.box_rule != BoxRule())

    def image_size(self, view: str) -> ImageSize | None:
        size = (self.image_sizes or {}).get(view)
        return None if size is None else parse_image_size(str(size))

    def check_names(self, wanted: Sequence[str], stored: Sequence[str]) -> None:
        """Refuse a flag that names a view which it cannot apply to."""
        for flag, names, allowed in (
            ("--primary", self.primary and [self.primary], [*wanted, *stored]),
            ("--weights", self.weights, [*wanted, *stored]),
            ("--image-size", self.image_sizes, wanted),
            ("--grid-size", self.grid_sizes, wanted),
        ):
            if unknown := [name for name in names or () if name not in allowed]:
                raise InputError(
                    f"{flag} names {unknown[0]}, but the views are {', '.join(wanted)}."
                )
