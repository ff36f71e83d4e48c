"""Filling the caches ahead of a job that has no network: what `fetch-weights` calls."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from huggingface_hub import constants

from caption.saving.saved_model import ModelSpec
from extract.store.manifest import ViewInfo
from extract.views.base import View, ViewRequest
from extract.views.recipes import rebuild_view
from extract.views.registry import load_each, load_view, view_module
from extract.views.text_tower import TowerView
from multiview_core.errors import InputError
from multiview_core.files.atomic import atomic_path
from multiview_core.files.paths import PathName
from multiview_core.speed.hardware import CPU
from multiview_core.weights.hub import MissingFileError
from multiview_core.weights.search import (
    NO_WEIGHTS,
    WeightsFile,
    WeightsSearch,
    cache_folder,
    checkpoint_files,
)
from pipelines.jobs.training import fetch_glove
from pipelines.models.locating import default_model, find_models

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
    it, which also fetches its config files and proves that the weights fit. A view with a text
    tower gets its tokenizer too.
    """
    backbones = list(dict.fromkeys(backbones or ()))
    for name in backbones:
        view_module(name)  # so that a typo costs no download
    if not (model or backbones or glove):
        model = default_model()
    recipes = _recipes(find_models(model or ()))
    given = {name: Path(path) for name, path in (weights or {}).items()}
    if unknown := given.keys() - {info.name for info in recipes}:
        raise InputError(
            f"--weights names {min(unknown)}, which is no view of a --model. Only a model can "
            "find a file of your own in the cache, by its hash. Give it to the job instead."
        )

    views = load_each(backbones, _load_by_name)
    files = [(name, _fetched(view, copy=False)) for name, view in views.items()]
    for info in recipes:
        view = rebuild_view(info, given.get(info.name), CPU)
        files.append((info.name, _fetched(view, copy=not info.imported)))
    if glove:
        files.append(("glove", fetch_glove()))
    return [(name, path) for name, path in dict.fromkeys(files) if path != NO_WEIGHTS.path]


def _load_by_name(name: str) -> View:
    return load_view(ViewRequest(name, WeightsSearch(name), CPU))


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


def _fetched(view: View, copy: bool) -> Path:
    """Return the path of a view's weights. With `copy`, a file outside the caches is copied in."""
    weights, tokenizer = view.weights, _tokenizer_files(view)
    caches = cache_folder(), Path(constants.HF_HUB_CACHE)
    is_cached = any(weights.path.is_relative_to(cache.absolute()) for cache in caches)
    if is_cached or not copy or not weights.size:  # a view may have no file
        return weights.path
    target = cache_folder().absolute() / weights.sha256[:16] / weights.path.name
    files = tokenizer
    if not (target.is_file() and WeightsFile.at(target).sha256 == weights.sha256):
        log.info("Copying %s to the cache.", weights.path)
        files += reversed(checkpoint_files(weights.path))  # any index goes last
    for file in files:
        with atomic_path(target.with_name(file.name)) as partial:
            shutil.copyfile(file, partial)
    return WeightsFile.at(target).path  # so that the cache holds the copy's hash as well


def _tokenizer_files(view: View) -> list[Path]:
    """Fetch the tokenizer of a text tower. Weights that are not from the hub may do without."""
    try:
        return view.tokenizer_files() if isinstance(view, TowerView) and view.has_text_tower else []
    except InputError as error:
        if view.weights.commit and not isinstance(error, MissingFileError):
            raise
        log.warning("%s Without it, --match, --names and --text cannot run.", error)
        return []
