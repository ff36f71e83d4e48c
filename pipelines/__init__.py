"""The commands, the jobs that join the two stages, and the Python API.

The API is the names in `__all__`. They load on first use, so that importing this costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from caption.captioning import Caption
    from extract.store.store import FeatureStore
    from multiview_core.errors import InputError, JobError
    from pipelines.captioning.job import caption_images
    from pipelines.captioning.model import load_model
    from pipelines.evaluation import evaluate
    from pipelines.extraction import extract_features
    from pipelines.training import train

__all__ = [
    "Caption",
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
    "Caption": "caption.captioning",
    "FeatureStore": "extract.store.store",
    "InputError": "multiview_core.errors",
    "JobError": "multiview_core.errors",
    "caption_images": "pipelines.captioning.job",
    "evaluate": "pipelines.evaluation",
    "extract_features": "pipelines.extraction",
    "load_model": "pipelines.captioning.model",
    "train": "pipelines.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
