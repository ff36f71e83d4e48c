"""Training as a function: what `caption-train` calls."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from caption.data import CaptionFiles, Captions, default_captions
from caption.text.glove import read_glove
from extract.store.manifest import ViewInfo
from extract.store.store import FeatureStore
from multiview_core.errors import InputError
from multiview_core.files.paths import PathName, as_paths
from multiview_core.speed import asked_precision
from multiview_core.weights.download import MIRROR_VARIABLE, download
from multiview_core.weights.search import cache_folder, remember_place
from pipelines.jobs.arguments import PATH, require_type
from pipelines.models.locating import find_models, short_name

if TYPE_CHECKING:
    from multiview_core.speed.hardware import Hardware


def fetch_glove() -> Path:
    from huggingface_hub import constants

    path = cache_folder() / "glove.6B.zip"
    advice = (
        "Get glove.6B.zip from https://nlp.stanford.edu/projects/glove/ and pass it as --glove "
        "FILE, or train without it: --set embedding=random --set tune_embedding=always."
    )
    if constants.HF_HUB_OFFLINE and not (path.is_file() or os.environ.get(MIRROR_VARIABLE)):
        raise InputError(f"GloVe is not in the cache, and $HF_HUB_OFFLINE is set. {advice}")
    return download(
        f"{constants.ENDPOINT}/stanfordnlp/glove/resolve/main/{path.name}",
        path,
        what="GloVe (glove.6B.zip)",
        advice=advice,
        check=lambda path: read_glove(path, ()),
    )


@dataclass(frozen=True)
class TrainingOptions:
    """`caption-train`'s flags of the same names. `settings` is its `--set`."""

    config: str | Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    init: Path | None = None
    glove: Path | None = None
    text: Sequence[Path] = ()
    names: Sequence[Path] = ()
    overwrite: bool = False

    @cached_property
    def initial_model(self) -> Path | None:
        """The folder of the model that `init` names."""
        return self.init and find_models(self.init)[0]

    def chosen(self) -> dict[str, Any]:
        """Return the `preset` and the settings that `config` and `settings` name."""
        from caption.training.settings import read_config

        preset, in_file = read_config(self.config)
        return {"preset": preset, **in_file, **self.settings}

    def check(self, architecture: str | None = None) -> str:
        """Refuse the faults that show without a store, before a job spends hours on making one.

        Return the run's architecture. `architecture` is that of a start which is yet to be trained.
        """
        from caption.saving.saved_model import ModelSpec, architecture_name
        from caption.training.settings import Settings

        chosen = self.chosen()
        if self.initial_model:
            architecture = architecture_name(ModelSpec.read(self.initial_model).architecture)
        if architecture:
            chosen.setdefault("architecture", architecture)
        for path in (self.glove, *self.text, *self.names):
            if path and not path.exists():
                raise InputError(f"{path} does not exist.")
        return architecture_name(Settings.over(chosen.pop("preset") or "small", chosen).model)


def train(
    features: PathName = "features",
    captions: Captions | None = None,
    out: PathName = "run",
    *,
    text: PathName | Sequence[PathName] | None = None,
    names: PathName | Sequence[PathName] | None = None,
    config: PathName | None = None,
    settings: Mapping[str, Any] | None = None,
    init: PathName | None = None,
    glove: PathName | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    precision: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Train or resume the run `out`, and return the kept epoch's line of `metrics.jsonl`.

    The arguments are `caption-train`'s flags; `settings` is its `--set`, and `captions` may be a
    dict with a caption or a list of them for each image. Under `torchrun`, every process calls
    this, and all get the same result or the same error.
    """
    require_type(PATH, "a path", features=features, out=out)
    require_type(PATH | None, "a name or a path", config=config, init=init, glove=glove)
    require_type(Mapping | None, "a dict", settings=settings)
    require_type(str | None, "a name", precision=precision, device=device)
    options = TrainingOptions(
        config=Path(config) if config else None,
        settings={str(name): value for name, value in (settings or {}).items()},
        init=None if init is None else Path(init),
        glove=None if glove is None else Path(glove),
        text=as_paths(text or ()),
        names=as_paths(names or ()),
        overwrite=overwrite,
    )
    files = CaptionFiles.of(captions, image_column, caption_column, encoding=encoding)
    return run_training(Path(features), files, Path(out), options, device, precision)


def run_training(
    features: Path,
    captions: CaptionFiles,
    out: Path,
    options: TrainingOptions,
    device: str | None,
    precision: str | None,
) -> dict[str, Any]:
    """Do the work of `train`."""
    if not (several := local_rank() is not None):  # before torch loads, so a typo costs no wait
        FeatureStore(features)
        captions = _or_default(captions, options.text)

    from caption.training import run
    from caption.training.distributed import process_group
    from caption.training.planning import Suppliers, TrainingRequest
    from multiview_core.speed.hardware import Hardware

    with process_group(several) as processes:
        with processes.sync_errors():
            start = options.initial_model
            request = TrainingRequest(
                features,
                _or_default(captions, options.text),
                out,
                config=options.config,
                settings=options.settings,
                init=start,
                init_name=short_name(start) if start else None,
                glove=options.glove,
                text=options.text,
                names=options.names,
                overwrite=options.overwrite,
            )
            check_precision(precision)
            hardware = Hardware.choose(_own_device(device), precision)
            _remember_weights(FeatureStore(features))
        suppliers = Suppliers(fetch_glove, partial(_text_vectors, hardware))
        return run.train(request, hardware.device, hardware.dtype, suppliers, processes)


def check_precision(precision: str | None) -> None:
    if asked_precision(precision) == "int8":
        raise InputError(
            "A model cannot be trained in int8. Leave --precision out, or use fp32 or bf16; the "
            "trained model can then caption in int8."
        )


def _remember_weights(store: FeatureStore) -> None:
    """Let this machine find the views' weights again, though the model records no path."""
    from extract.views.recipes import recorded_weights

    for weights in map(recorded_weights, map(store.info, store.views)):
        if weights and weights.sha256:
            remember_place(weights)


def _or_default(captions: CaptionFiles, texts: Sequence[Path]) -> CaptionFiles:
    """Default to the one `./captions*`. Training on `texts` can do without, and they may be it."""
    others = set(map(Path.resolve, Path().glob("captions*"))) - set(map(Path.resolve, texts))
    if captions.wanted or (texts and not others):
        return captions
    return replace(captions, sources=[default_captions()])


def _text_vectors(hardware: "Hardware", view: ViewInfo, sentences: Sequence[str]) -> np.ndarray:
    from extract.views.text_vectors import text_vectors  # only --text needs stage one's libraries

    return text_vectors(view, sentences, hardware)


def local_rank() -> int | None:
    """Return this process's number on its machine, if `torchrun` started it among several."""
    several = "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    return int(os.environ["LOCAL_RANK"]) if several else None


def _own_device(name: str | None) -> str | None:
    """Return `--device` as it holds for this process: under `torchrun`, each takes its own GPU."""
    import torch

    from multiview_core.speed.hardware import gpu_count

    if (rank := local_rank()) is None:
        return name
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", rank + 1))
    if (gpus := gpu_count()) and name in (None, "auto", "cuda"):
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
