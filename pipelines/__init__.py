"""The commands, the jobs that join the two stages, and the Python API.

The API is the names in `__all__`. They load on first use, so that importing this costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from caption.inference.writer import Caption
    from caption.training.feature_dataset import FeatureDataset
    from extract.store.store import FeatureStore
    from multiview_core.errors import InputError, JobError
    from pipelines.jobs.captioning import caption_images
    from pipelines.jobs.evaluation import evaluate
    from pipelines.jobs.extraction import extract_features
    from pipelines.jobs.training import train
    from pipelines.models.loaded import load_model

__all__ = [
    "Caption",
    "FeatureDataset",
    "FeatureStore",
    "InputError",
    "JobError",
    "caption_images",
    "evaluate",
    "extract_features",
    "load_model",
    "train",
]

_MODULES = {
    "Caption": "caption.inference.writer",
    "FeatureDataset": "caption.training.feature_dataset",
    "FeatureStore": "extract.store.store",
    "InputError": "multiview_core.errors",
    "JobError": "multiview_core.errors",
    "caption_images": "pipelines.jobs.captioning",
    "evaluate": "pipelines.jobs.evaluation",
    "extract_features": "pipelines.jobs.extraction",
    "load_model": "pipelines.models.loaded",
    "train": "pipelines.jobs.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
