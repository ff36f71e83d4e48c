"""Files from the Hugging Face hub, or from a local folder laid out like a hub repository."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from extract.views.base import ViewRequest
from multiview_core.errors import InputError
from multiview_core.weights.search import WeightsFile

log = logging.getLogger(__name__)

WEIGHTS_NAMES = ("model.safetensors", "pytorch_model.bin")


def find_weights(
    request: ViewRequest, repository: str, names: Sequence[str] = WEIGHTS_NAMES
) -> WeightsFile:
    search = request.weights
    if search.given is not None and search.given.is_dir():
        search = replace(search, given=hub_file(request, str(search.given), names))
    return search.find(
        download=lambda: hub_file(request, repository, names),
        cached=lambda: _local_file(repository, names),
    )


def hub_file(request: ViewRequest, repository: str, names: Sequence[str]) -> Path:
    """The first of `names` that the repository has. A cached file needs no network."""
    if path := _local_file(repository, names):
        return path
    if Path(repository).is_dir():
        raise InputError(f"{repository} has no {' or '.join(names)}, which {request.name} needs.")
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        raise InputError(
            f"Cannot download {names[0]} of {repository} for the view {request.name}: it is not in "
            "the cache, and $HF_HUB_OFFLINE is set. Run fetch-weights where there is a network, or "
            f"pass --weights {request.name}=PATH."
        )
    log.info("Downloading %s of %s from the Hugging Face hub.", names[0], repository)
    huggingface_hub.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        huggingface_hub.utils.disable_progress_bars()
    failures = []
    for name in names:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except Exception as error:  # the hub's client raises its own, httpx's and OS errors
            failures.append(str(error).strip().splitlines()[0] if str(error) else repr(error))
            if not isinstance(error, errors.EntryNotFoundError):
                break
    raise InputError(
        f"Cannot download {names[0]} of {repository} for the view {request.name}: {failures[0]} "
        f"Check the name and the network, or get the model from https://huggingface.co/"
        f"{repository} and pass it as --weights {request.name}=PATH."
    )


def _local_file(repository: str, names: Sequence[str]) -> Path | None:
    for name in names:
        if (path := Path(repository, name)).is_file():
            return path
        try:
            cached = huggingface_hub.try_to_load_from_cache(repository, name)
        except errors.HFValidationError:
            continue
        if isinstance(cached, str):
            return Path(cached)
    return None
