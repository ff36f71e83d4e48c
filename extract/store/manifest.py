"""The store's and each view's JSON manifests, which are written once and then only compared."""

import hashlib
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from extract.store.recipe import Recipe
from multiview_core.errors import DamagedStoreError, InputError
from multiview_core.files.text import read_versioned

FORMAT_VERSION = 1
MODES = ("amv", "umv")
STORE_MANIFEST, VIEW_MANIFEST, VIEWS_FOLDER = "store.json", "view.json", "views"
INVENTORY_FOLDER = "inventory"
"""It keeps a second copy of each index, by which the loss of a shard or a view is noticed."""


@dataclass(frozen=True)
class StoreManifest:
    """The content of `store.json`."""

    mode: str
    primary: str
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, store: Path) -> "StoreManifest":
        path = store / STORE_MANIFEST
        if not path.is_file():
            refuse_lost_manifest(store)
            what = f"has no {STORE_MANIFEST}" if store.exists() else "does not exist"
            raise InputError(
                f"{store} is not a feature store: it {what}. Make one with extract-features, "
                "or name another."
            )
        content = read_versioned(path, FORMAT_VERSION)
        if content.get("mode") not in MODES or not isinstance(content.get("primary"), str):
            raise InputError(f"{path} is damaged: it needs a mode (amv or umv) and a primary.")
        return cls(content["mode"], content["primary"], content["format_version"])


def refuse_lost_manifest(folder: Path) -> None:
    """Raise if a folder without `store.json` has views, and so is a store that lost that file."""
    if any(folder.glob(f"{VIEWS_FOLDER}/*/{VIEW_MANIFEST}")):
        raise DamagedStoreError(
            f"{folder / STORE_MANIFEST} is missing. Restore it, or write it again as "
            '{"format_version": 1, "mode": "amv" or "umv", "primary": the primary view}.'
        )


@dataclass(frozen=True)
class ViewInfo:
    """A view as a store or a model records it."""

    name: str
    recipe: Recipe
    provenance: dict[str, Any] = field(default_factory=dict)
    """The precision, device, versions and path of the weights, which are never compared."""
    class_names: list[str] = field(default_factory=list)
    attribute_names: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return self.recipe.width

    @property
    def imported(self) -> bool:
        return self.recipe.imported

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"recipe": self.recipe.to_json()}

    @classmethod
    def from_json(cls, content: Any, origin: Path) -> "ViewInfo":
        name = content.get("name") if isinstance(content, dict) else None
        if not isinstance(name, str):
            raise InputError(f"{origin} is damaged: a view needs a name.")
        known = {f.name: content[f.name] for f in fields(cls) if f.name in content}
        try:
            known["recipe"] = Recipe.from_json(content["recipe"])
            return cls(**known)
        except (TypeError, KeyError, ValueError, OverflowError) as error:
            raise InputError(f"{origin}: the recipe of {name} is damaged ({error!r}).") from error

    def differences(self, other: "ViewInfo") -> str:
        """Say where `other`'s recipe departs from this one. The text is empty if they match."""
        return self.recipe.differences(other.recipe)


def view_folder(store: Path, name: str) -> Path:
    """Return a view's folder. A hash keeps apart names that differ in case or punctuation."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:60]
    if plain != name:
        plain += "-" + hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:8]
    return store / VIEWS_FOLDER / plain


def inventory_folder(view: Path) -> Path:
    """Return the folder that lists the shards of the view whose own folder is `view`."""
    return view.parents[1] / INVENTORY_FOLDER / view.name
