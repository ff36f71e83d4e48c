"""Stage one as a function: what `extract-features` calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from extract.images.listing import list_images
from extract.resize import parse_image_size
from extract.store.writer import SHARD_IMAGES
from multiview_core.files.paths import PathName, as_paths
from multiview_core.jobs.job_array import JobPart

if TYPE_CHECKING:
    from extract.job import ExtractionResult


def extract_features(
    images: PathName | Sequence[PathName] = "images",
    out: PathName = "features",
    *,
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

    from extract.job import ExtractionConfig, extract_to_store
    from extract.views.base import BoxRule
    from multiview_core.speed.hardware import Hardware
    from pipelines.ray_cluster import open_cluster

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
    with open_cluster(ray, device, precision, workers) as cluster:
        hardware = cluster.hardware if cluster else Hardware.choose(device, precision)
        return extract_to_store(files, Path(out), config, hardware, cluster)
