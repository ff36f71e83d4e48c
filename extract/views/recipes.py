"""From a loaded view to its recipe, and from a stored recipe back to the same view."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from extract.store.manifest import ViewInfo
from extract.views.base import BoxRule, View, ViewRequest
from extract.views.registry import is_view, load_view
from multiview_core.errors import InputError
from multiview_core.speed.hardware import Hardware
from multiview_core.weights.search import WeightsFile, WeightsSearch

log = logging.getLogger(__name__)

GIVEN_BOXES = {"rule": "given"}
PRIMARY_BOXES = {"rule": "primary"}
_PACKAGES = ("multiview-caption", "torch", "timm", "transformers", "detectron2", "pillow")


def describe_view(
    name: str, view: View, regions: Mapping[str, Any], hardware: Hardware
) -> ViewInfo:
    """Record a view. `regions` is its own rule, or else `GIVEN_BOXES` or `PRIMARY_BOXES`."""
    versions = {}
    for package in _PACKAGES:
        for found in metadata.distributions(name=package):
            versions[package] = found.version
    provenance = {
        "weights_path": str(view.weights.path),
        "weights_bytes": view.weights.size,
        "weights_commit": view.weights.commit,
        "precision": str(view.precision(hardware)).removeprefix("torch."),
        "device": hardware.device.type,
        "versions": versions,
    }
    names = list(view.class_names), list(view.attribute_names)
    return ViewInfo(name, _recipe(view, regions), provenance, *names)


def _recipe(view: View, regions: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "weights": view.weights.sha256,
        "width": int(view.width),
        "preprocessing": view.resize.describe(),
        "regions": dict(regions),
        "architecture": view.architecture,
    }


def takes_given_boxes(info: ViewInfo) -> bool:
    return info.recipe.get("regions") == GIVEN_BOXES


def recorded_weights(info: ViewInfo) -> WeightsFile | None:
    if info.imported:
        return None
    path, size = info.provenance.get("weights_path", ""), info.provenance.get("weights_bytes", -1)
    commit = str(info.provenance.get("weights_commit", ""))
    return WeightsFile(Path(path), info.recipe["weights"], size, commit)


def rebuild_view(info: ViewInfo, weights: Path | None, device: torch.device) -> View:
    """Load the view that made `info`'s features. `weights` is the path from `--weights`."""
    if info.imported and not is_view(info.name):
        raise InputError(
            f"The view {info.name} holds imported features, which cannot be computed from photos. "
            "Import the features of these photos, and pass that store as --features."
        )
    try:
        search = WeightsSearch(info.name, weights, recorded_weights(info))
        request = ViewRequest(info.name, search, device)
        request = request if info.imported else _with_settings(request, info.recipe)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The recipe of {info.name} is damaged ({error!r}).") from error
    view = load_view(request)
    if info.imported:
        log.warning(
            "%s was imported from another tool, so its exact recipe is unknown; using this "
            "view's default settings.",
            info.name,
        )
        rebuilt = {**info.recipe, "width": view.width}
    else:
        own = info.recipe["regions"] not in (GIVEN_BOXES, PRIMARY_BOXES)
        rebuilt = _recipe(view, view.region_rule if own else info.recipe["regions"])
    if found := info.differences(replace(info, recipe=rebuilt)):
        raise InputError(f"{info.name} cannot be rebuilt from its recipe: here {found}.")
    return view


def _with_settings(request: ViewRequest, recipe: Mapping[str, Any]) -> ViewRequest:
    size, regions = recipe["preprocessing"]["image_size"], recipe["regions"]
    request = replace(
        request,
        image_size=size if isinstance(size, int) else (size[0], size[1]),
        architecture=recipe["architecture"],
    )
    if regions["rule"] == "detected":
        return replace(request, box_rule=BoxRule(regions["min_boxes"], regions["max_boxes"]))
    if regions["rule"] == "grid" and len(set(regions["cells"])) == 1:
        return replace(request, grid_size=regions["cells"][0])
    return request
