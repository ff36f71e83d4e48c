"""Stage one as a function: what `extract-features` calls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from extract.images.listing import list_images
from extract.images.resize import parse_image_size
from extract.store.store import FeatureStore
from extract.store.writer import SHARD_IMAGES
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName, as_paths
from multiview_core.jobs.job_array import JobPart
from pipelines.models.locating import find_models

if TYPE_CHECKING:
    from extract.extraction.job import ExtractionConfig, ExtractionResult


def extract_features(
    images: PathName | Sequence[PathName] = "images",
    out: PathName = "features",
    *,
    model: PathName | None = None,
    backbones: Sequence[str] | None = None,
    mode: str | None = None,
    primary: str | None = None,
    boxes: PathName | None = None,
    min_boxes: int | None = None,
    max_boxes: int | None = None,
    image_sizes: Mapping[str, int | str] | None = None,
    grid_sizes: Mapping[str, int] | None = None,
    weights: Mapping[str, PathName] | None = None,
    shard_size: int = SHARD_IMAGES,
    workers: int | None = None,
    precision: str | None = None,
    device: str | None = None,
    shard: str | None = None,
    ray: str | bool | None = None,
) -> "ExtractionResult":
    """Add what the store `out` lacks of `images`. The arguments are `extract-features`' flags."""
    part = None if shard is None else JobPart.parse(shard)
    files = list_images(as_paths(images))  # before torch loads, so that a typo costs no wait

    from extract.extraction.job import ExtractionConfig, extract_to_store
    from extract.views.base import BoxRule
    from multiview_core.speed.hardware import Hardware
    from pipelines.jobs.ray_cluster import open_cluster

    # One bound that is given moves the other's default out of its way.
    fewest = (
        min(BoxRule.min_boxes, max_boxes or BoxRule.max_boxes) if min_boxes is None else min_boxes
    )
    most = max(BoxRule.max_boxes, fewest) if max_boxes is None else max_boxes
    config = ExtractionConfig(
        views=backbones.split(",") if isinstance(backbones, str) else backbones,
        mode=mode,
        primary=primary,
        boxes=None if boxes is None else Path(boxes),
        box_rule=BoxRule(fewest, most),
        image_sizes={k: parse_image_size(str(v)) for k, v in (image_sizes or {}).items()},
        grid_sizes=grid_sizes or {},
        weights={name: Path(path) for name, path in (weights or {}).items()},
        shard_size=shard_size,
        workers=workers,
        part=part,
    )
    if model is not None:
        if backbones or mode or primary or min_boxes or max_boxes or image_sizes or grid_sizes:
            raise InputError("--model chooses the views and their settings. Leave those flags out.")
        config = _for_model(config, find_models(model)[0], Path(out))
    with open_cluster(ray, device, precision, workers) as cluster:
        hardware = cluster.hardware if cluster else Hardware.choose(device, precision)
        return extract_to_store(files, Path(out), config, hardware, cluster)


def _for_model(config: "ExtractionConfig", model: Path, out: Path) -> "ExtractionConfig":
    """Ask for the views that the model reads, and for any view that finds their boxes."""
    from caption.saving.saved_model import ModelSpec
    from extract.views.recipes import takes_given_boxes

    inputs = ModelSpec.read(model).inputs
    first = inputs.source_of(inputs.views[0])
    if takes_given_boxes(first) != bool(config.boxes):
        advice = "Leave out --boxes" if config.boxes else "Pass --boxes for these photos too"
        raise InputError(f"{model} was trained with{'out' * bool(config.boxes)} --boxes. {advice}.")
    recipes = {view.name: view for view in (first, *inputs.views)}
    config = replace(config, views=list(recipes), recipes=recipes)
    if FeatureStore.exists(out):
        store = FeatureStore(out)
        owner = store.primary if store.mode == "amv" else None
        if all(inputs.source_of(view).name == (owner or view.name) for view in inputs.views):
            return config  # one view alone is the same in either mode
    return replace(config, mode="amv" if inputs.box_source else "umv", primary=first.name)
