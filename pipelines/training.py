"""Training as a function: what `caption-train` calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from caption.data import default_captions
from caption.glove import read_glove
from extract.download import download
from extract.store.paths import PathName, as_paths
from extract.store.store import FeatureStore
from extract.weights import cache_folder
from pipelines.device import choose_device, choose_precision

GLOVE_URL = "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip"


def fetch_glove() -> Path:
    return download(
        GLOVE_URL,
        cache_folder() / "glove.6B.zip",
        what="GloVe (glove.6B.zip)",
        advice="Get glove.6B.zip from https://nlp.stanford.edu/projects/glove/ and pass it as "
        "--glove FILE, or train without it: --set embedding=random --set tune_embedding=always.",
        check=lambda path: read_glove(path, ()),
    )


def train(
    features: PathName = "features",
    captions: PathName | Sequence[PathName] | None = None,
    out: PathName = "run",
    *,
    config: PathName | None = None,
    settings: Mapping[str, Any] | None = None,
    init: PathName | None = None,
    glove: PathName | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    overwrite: bool = False,
    precision: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Train or resume the run `out`, and return its best epoch's line of `metrics.jsonl`.

    The arguments are `caption-train`'s flags; `settings` is its `--set`.
    """
    store = FeatureStore(features)  # before torch loads, so that a typo costs no wait
    paths = as_paths(captions or default_captions())

    from caption.training import job

    request = job.TrainingRequest(
        store.path,
        paths,
        Path(out),
        config if config is None or isinstance(config, str) else Path(config),
        settings or {},
        None if init is None else Path(init),
        None if glove is None else Path(glove),
        image_column,
        caption_column,
        overwrite,
    )
    chosen = choose_device(device)
    return job.train(request, chosen, choose_precision(precision, chosen), fetch_glove)
