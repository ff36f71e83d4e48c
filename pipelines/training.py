"""Training as a function: what `caption-train` calls."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from caption.data import CaptionFiles, default_captions
from caption.text.glove import read_glove
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName
from multiview_core.speed import asked_precision
from multiview_core.weights.download import download
from multiview_core.weights.search import cache_folder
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
    from caption.training.planning import TrainingRequest
    from multiview_core.speed.hardware import Hardware

    with joined(several) as processes:
        with processes.together():
            request = TrainingRequest(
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
            hardware = Hardware.choose(_own_device(device), precision)
        return job.train(request, hardware.device, hardware.dtype, fetch_glove, processes)


def local_rank() -> int | None:
    """Return this process's number on its machine, if `torchrun` started it among several."""
    several = "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    return int(os.environ["LOCAL_RANK"]) if several else None


def _own_device(name: str | None) -> str | None:
    """Return `--device` as it holds for this process: under `torchrun`, each takes its own GPU."""
    import torch

    if (rank := local_rank()) is None:
        return name
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", rank + 1))
    if (gpus := torch.cuda.device_count()) and name in (None, "auto", "cuda"):
        if processes > gpus:
            raise InputError(
                f"torchrun started {processes} processes on a machine with {gpus} GPU(s). Use "
                f"--nproc-per-node {gpus}, or --device cpu."
            )
        return f"cuda:{rank}"
    if name and name.startswith("cuda:") and processes > 1:
        raise InputError(
            f"{processes} processes cannot share --device {name}. Leave it out, and choose GPUs "
            "with CUDA_VISIBLE_DEVICES."
        )
    if name == "mps" or (name in (None, "auto") and torch.backends.mps.is_available()):
        raise InputError("Several processes cannot train on mps. Use --device cpu.")
    return name
