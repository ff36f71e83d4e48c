"""A view's recipe: the settings that must be equal for features to be comparable."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

MAX_REGIONS = 4096
"""The most that a model reads of one image in one view, since attention costs their square."""


@dataclass(frozen=True)
class RegionRule:
    """How a view's regions were chosen."""

    rule: Literal["detected", "grid", "cells", "given", "primary"]
    """`detected` regions are a detector's best, and a `grid` is a backbone's own. The others are
    boxes that the view pooled: the `cells` of a grid, those `given` by `--boxes`, or those of the
    store's `primary`."""
    threshold: float | None = None
    """A detector keeps the regions that score above this, within `min_boxes` and `max_boxes`."""
    min_boxes: int | None = None
    max_boxes: int | None = None
    nms: float | None = None
    cells: tuple[int, int] | None = None
    """The rows and columns of a grid."""

    def to_json(self) -> dict[str, Any]:
        content = asdict(self) | {"cells": self.cells and list(self.cells)}
        return {name: value for name, value in content.items() if value is not None}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "RegionRule":
        if "cells" not in content:
            return cls(**content)
        rows, columns = map(int, content["cells"])
        return cls(**{**content, "cells": (rows, columns)})


GIVEN_BOXES, PRIMARY_BOXES = RegionRule("given"), RegionRule("primary")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    imported: bool = False
    """True if another tool made the features, so that only their width is known."""
    weights: str = ""
    """The SHA-256 of the view's weights."""
    width: int
    preprocessing: dict[str, Any] = field(default_factory=dict)
    """The JSON of the view's `Resize`."""
    regions: RegionRule | None = None
    architecture: dict[str, Any] = field(default_factory=dict)
    """All else that shapes the features, as JSON whose meaning is the view's own."""
    unknown: dict[str, Any] = field(default_factory=dict)
    """Fields that another program wrote, which are kept and compared."""

    @property
    def grid(self) -> tuple[int, int] | None:
        """The rows and columns, if the regions are the cells of a grid."""
        return self.regions.cells if self.regions else None

    @property
    def ranked(self) -> bool:
        """True if the regions come best first, as a detector's and imported ones do."""
        return self.regions is None or self.regions.rule == "detected"

    def to_json(self) -> dict[str, Any]:
        """Keep the fields in their order, which a run's hash of its features depends on."""
        content = {name: getattr(self, name) for name in _JSON_TYPES}
        content["regions"] = self.regions and self.regions.to_json()
        # A view with no weights records an empty hash. An import records only what is known.
        kept = ["weights", "architecture"] if self.regions else []
        return {k: v for k, v in content.items() if v or k in kept} | self.unknown

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Recipe":
        """Raise `TypeError` or `ValueError` if `content` is not a recipe."""
        unknown = {**content}
        known = {name: unknown.pop(name) for name in _JSON_TYPES if name in unknown}
        for name, value in known.items():
            if not isinstance(value, _JSON_TYPES[name]):
                raise TypeError(f"{name} is {value!r:.40}")
        if "regions" in known:
            known["regions"] = RegionRule.from_json(known["regions"])
        return cls(**known, unknown=unknown)

    def differences(self, other: "Recipe") -> str:
        """Say where `other` departs from this recipe. The text is empty if they match."""
        ours, theirs = (json.loads(json.dumps(recipe.to_json())) for recipe in (self, other))
        found = list(_differences(ours, theirs, ""))
        return "; ".join(found[:6]) + ("; …" if len(found) > 6 else "")


_JSON_TYPES = {
    "imported": bool,
    "weights": str,
    "width": int,
    "preprocessing": dict,
    "regions": dict,
    "architecture": dict,
}


def _differences(ours: Any, theirs: Any, name: str) -> Iterator[str]:
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        for key in {**ours, **theirs}:
            yield from _differences(ours.get(key), theirs.get(key), f"{name}.{key}".lstrip("."))
    elif ours != theirs:
        yield f"{name} is {_brief(theirs)} instead of {_brief(ours)}"


def _brief(value: Any) -> str:
    text = "absent" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 40 else text[:39] + "…"
