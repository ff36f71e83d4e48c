"""Filling the caches ahead of a job that has no network: what `fetch-weights` calls."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from huggingface_hub import constants

from caption.saving.saved_model import ModelSpec
from extract.store.manifest import ViewInfo
from extract.views.base import ViewRequest
from extract.views.recipes import rebuild_view
from extract.views.registry import load_each, load_view, view_module
from multiview_core.errors import InputError
from multiview_core.files.atomic import atomic_path
from multiview_core.files.paths import PathName
from multiview_core.speed.hardware import CPU
from multiview_core.weights.search import (
    NO_WEIGHTS,
    WeightsFile,
    WeightsSearch,
    cache_folder,
    checkpoint_files,
)
from pipelines.jobs.training import fetch_glove
from pipelines.models.default import default_model
from pipelines.models.locating import find_models

log = logging.getLogger(__name__)


def fetch_weights(
    backbones: Sequence[str] | None = None,
    model: PathName | Sequence[PathName] | None = None,
    *,
    glove: bool = False,
    weights: Mapping[str, PathName] | None = None,
) -> list[tuple[str, Path]]:
    """Fetch what the views, the models and GloVe need, and give each one's name and file.

    With none of the three, fetch for the default model. Each view is loaded as a job would load
    it, which also fetches its config files and proves that the weights fit.
    """
    backbones = list(dict.fromkeys(backbones or ()))
    for name in backbones:
        view_module(name)  # so that a typo costs no download
    if not (model or backbones or glove):
        model = default_model(weights=weights)
    recipes = _recipes(find_models(model or ()))
    given = {name: Path(path) for name, path in (weights or {}).items()}
    if unknown := given.keys() - {info.name for info in recipes}:
        raise InputError(
            f"--weights names {min(unknown)}, which is no view of a --model. Only a model can "
            "find a file of your own in the cache, by its hash. Give it to the job instead."
        )

    views = load_each(backbones, lambda it: load_view(ViewRequest(it, WeightsSearch(it), CPU)))
    files = [(name, it.weights.path) for name, it in views.items() if it.weights != NO_WEIGHTS]
    for info in recipes:
        if (found := rebuild_view(info, given.get(info.name), CPU).weights) != NO_WEIGHTS:
            files.append((info.name, found.path if info.imported else _cached(found)))
    if glove:
        files.append(("glove", fetch_glove()))
    return list(dict.fromkeys(files))


def _recipes(models: Sequence[Path]) -> list[ViewInfo]:
    """Return the models' views and the views that choose their boxes, each recipe once."""
    recipes: list[ViewInfo] = []
    for path in models:
        inputs = ModelSpec.read(path).inputs
        for info in (*inputs.views, inputs.box_source):
            if info is not None and all(
                (info.name, info.recipe) != (other.name, other.recipe) for other in recipes
            ):
                recipes.append(info)
    return recipes


def _cached(weights: WeightsFile) -> Path:
    """Return the file's path in a cache. A file elsewhere is copied, as a job may not see it."""
    caches = cache_folder(), Path(constants.HF_HUB_CACHE)
    if any(weights.path.is_relative_to(cache.absolute()) for cache in caches):
        return weights.path
    copy = cache_folder().absolute() / weights.sha256[:16] / weights.path.name
    if not (copy.is_file() and WeightsFile.at(copy).sha256 == weights.sha256):
        log.info("Copying %s to the cache.", weights.path)
        for file in reversed(checkpoint_files(weights.path)):  # any index goes last
            with atomic_path(copy.with_name(file.name)) as partial:
                shutil.copyfile(file, partial)
    return copy
