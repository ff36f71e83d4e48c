"""From a loaded view to its recipe, and from a stored recipe back to the same view."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from extract.store.manifest import ViewInfo
from extract.store.recipe import GIVEN_BOXES, MAX_REGIONS, PRIMARY_BOXES, Recipe, RegionRule
from extract.views.base import BoxRule, View, ViewRequest
from extract.views.registry import find_plugin, is_built_in, is_view, load_view
from multiview_core.errors import InputError
from multiview_core.speed.hardware import Hardware
from multiview_core.weights.search import WeightsFile, WeightsSearch

log = logging.getLogger(__name__)

_PACKAGES = ("multiview-caption", "torch", "timm", "transformers", "detectron2", "pillow")


def describe_view(name: str, view: View, regions: RegionRule, hardware: Hardware) -> ViewInfo:
    """Record a view. `regions` is its own rule, or else `GIVEN_BOXES` or `PRIMARY_BOXES`."""
    from importlib import metadata  # here, because captioning does without it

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
    if not is_built_in(name) and (entry := find_plugin(name)) and entry.dist:
        provenance["plugin"], versions[entry.dist.name] = entry.dist.name, entry.dist.version
    names = list(view.class_names), list(view.attribute_names)
    return ViewInfo(name, _recipe(view, regions), provenance, *names)


def _recipe(view: View, regions: RegionRule) -> Recipe:
    return Recipe(
        weights=view.weights.sha256,
        width=int(view.width),
        preprocessing=view.resize.describe(),
        regions=regions,
        architecture=view.architecture,
    )


def takes_given_boxes(info: ViewInfo) -> bool:
    return info.recipe.regions == GIVEN_BOXES


def recorded_weights(info: ViewInfo) -> WeightsFile | None:
    if info.imported:
        return None
    path, size = info.provenance.get("weights_path", ""), info.provenance.get("weights_bytes", -1)
    commit = str(info.provenance.get("weights_commit", ""))
    return WeightsFile(Path(path), info.recipe.weights, size, commit)


def rebuild_view(info: ViewInfo, weights: Path | None, device: torch.device) -> View:
    """Load the view that made `info`'s features. `weights` is the path from `--weights`."""
    if info.imported and not is_view(info.name):
        raise InputError(
            f"The view {info.name} holds imported features, which cannot be computed from photos. "
            "Import the features of these photos, and pass that store as --features."
        )
    if (package := info.provenance.get("plugin")) and not is_view(info.name):
        raise InputError(
            f"The view {info.name} is a plug-in of the package {package!r:.100}, which is not "
            "installed here."
        )
    recipe = info.recipe
    try:
        search = WeightsSearch(info.name, weights, recorded_weights(info))
        request = ViewRequest(info.name, search, device)
        request = request if info.imported else _with_settings(request, recipe)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"The recipe of {info.name} is damaged ({error!r}).") from error
    view = load_view(request)
    if info.imported:
        log.warning(
            "%s was imported from another tool, so its exact recipe is unknown; using this "
            "view's default settings.",
            info.name,
        )
        rebuilt = replace(recipe, width=view.width)
    else:
        if recipe.regions and recipe.regions.rule == "cells":
            view.region_rule = recipe.regions
        pooled = recipe.regions if recipe.regions in (GIVEN_BOXES, PRIMARY_BOXES) else None
        rebuilt = _recipe(view, pooled or view.region_rule)
    if found := recipe.differences(rebuilt):
        raise InputError(f"{info.name} cannot be rebuilt from its recipe: here {found}.")
    return view


def _with_settings(request: ViewRequest, recipe: Recipe) -> ViewRequest:
    size, regions = recipe.preprocessing["image_size"], recipe.regions
    request = replace(
        request,
        image_size=size if isinstance(size, int) else (size[0], size[1]),
        architecture=recipe.architecture,
    )
    if regions and regions.rule == "cells":
        rows, columns = regions.cells or (0, 0)
        if min(rows, columns) < 1 or rows * columns > MAX_REGIONS:
            raise ValueError(f"a view pools from 1 to {MAX_REGIONS:,} cells")
    if regions and regions.min_boxes and regions.max_boxes:
        return replace(request, box_rule=BoxRule(regions.min_boxes, regions.max_boxes))
    if regions and regions.rule == "grid" and regions.cells and len(set(regions.cells)) == 1:
        return replace(request, grid_size=regions.cells[0])
    return request
