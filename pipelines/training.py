"""Training as a function: what `caption-train` calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from caption.data import CaptionFiles, default_captions
from caption.text.glove import read_glove
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName
from multiview_core.weights.download import download
from multiview_core.weights.search import cache_folder
from pipelines.device import asked_precision, choose_own_device, choose_precision, local_rank
from pipelines.model_names import find_models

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

    The arguments are `caption-train`'s flags; `settings` is its `--set`. Under `torchrun`, every
    process calls this, and all get the same result or the same error.
    """
    several = local_rank() is not None
    if not several:  # before torch loads, so that a typo costs no wait
        FeatureStore(features)
        captions = captions or default_captions()

    from caption.training import job
    from caption.training.distributed import joined

    with joined(several) as processes:
        with processes.together():
            request = job.TrainingRequest(
                Path(features),
                CaptionFiles.of(captions or default_captions(), image_column, caption_column),
                Path(out),
                config if config is None or isinstance(config, str) else Path(config),
                settings or {},
                None if init is None else find_models(init)[0],
                None if glove is None else Path(glove),
                overwrite,
            )
            if asked_precision(precision) == "int8":
                raise InputError(
                    "A model cannot be trained in int8. Leave --precision out, or use fp32 or "
                    "bf16; the trained model can then caption in int8."
                )
            chosen = choose_own_device(device)
            dtype = choose_precision(precision, chosen)
        return job.train(request, chosen, dtype, fetch_glove, processes)
