"""Stage one as a function: what `extract-features` calls."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from extract.images.listing import list_images
from extract.store.manifest import ViewInfo
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName, as_paths
from pipelines.models.locating import find_models

if TYPE_CHECKING:
    from extract.extraction.filling import ExtractionResult
    from extract.extraction.options import ExtractionOptions


def extract_features(
    images: PathName | Sequence[PathName] = "images",
    out: PathName = "features",
    *,
    model: PathName | None = None,
    **flags: Any,
) -> "ExtractionResult":
    """Add what the store `out` lacks of `images`. The `flags` are those of `extract-features`, as
    keywords such as `backbones` and `mode`. `ExtractionOptions` lists them all."""
    # Before torch loads, so that a typo costs no wait.
    files = list_images(as_paths(images), flags.get("exclude") or ())

    from extract.extraction.filling import extract_to_store
    from extract.extraction.options import ExtractionOptions
    from multiview_core.speed.hardware import Hardware
    from pipelines.jobs.ray_cluster import open_cluster

    options = ExtractionOptions(**flags)
    recipes: dict[str, ViewInfo] = {}
    if model is not None:
        if options.views or options.mode or options.primary or options.shapes_views:
            raise InputError("--model chooses the views and their settings. Leave those flags out.")
        options, recipes = _for_model(options, find_models(model)[0], Path(out))
    with open_cluster(options) as cluster:
        asked = options.device, options.precision
        hardware = cluster.hardware if cluster else Hardware.choose(*asked)
        return extract_to_store(files, Path(out), options, recipes, hardware, cluster)


def _for_model(
    options: "ExtractionOptions", model: Path, out: Path
) -> tuple["ExtractionOptions", dict[str, ViewInfo]]:
    """Ask for the views that the model reads, and for any view that finds their boxes."""
    from caption.saving.saved_model import ModelSpec
    from extract.views.recipes import takes_given_boxes

    inputs = ModelSpec.read(model).inputs
    first = inputs.source_of(inputs.views[0])
    if takes_given_boxes(first) != bool(options.boxes):
        advice = "Leave out --boxes" if options.boxes else "Pass --boxes for these photos too"
        raise InputError(
            f"{model} was trained with{'out' * bool(options.boxes)} --boxes. {advice}."
        )
    recipes = {view.name: view for view in (first, *inputs.views)}
    options = replace(options, backbones=list(recipes))
    if FeatureStore.exists(out):
        store = FeatureStore(out)
        owner = store.primary if store.mode == "amv" else None
        if all(inputs.source_of(view).name == (owner or view.name) for view in inputs.views):
            return options, recipes  # one view alone is the same in either mode
    mode = "amv" if inputs.box_source else "umv"
    return replace(options, mode=mode, primary=first.name), recipes
