"""Files from the Hugging Face hub, or from a local folder laid out like a hub repository."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError

from multiview_core.errors import InputError
from multiview_core.weights.search import WeightsFile, WeightsSearch

log = logging.getLogger(__name__)

WEIGHTS_NAMES = ("model.safetensors", "pytorch_model.bin")


def find_weights(
    search: WeightsSearch, repository: str, names: Sequence[str] = WEIGHTS_NAMES
) -> WeightsFile:
    """Find a view's weights, and download them from `repository` only as the last resort."""
    if search.given is not None and search.given.is_dir():
        search = replace(search, given=hub_file(str(search.given), names, search.view))
    return search.find(
        download=lambda: hub_file(repository, names, search.view),
        cached=lambda: _local_file(repository, names),
    )


def hub_file(
    repository: str, names: Sequence[str], needed_by: str, flag: str | None = None
) -> Path:
    """Return the first of `names` that the repository has. A cached file needs no network.

    Errors name what it is `needed_by`, usually a view, and the `flag` that passes a local copy.
    """
    if Path(repository).is_dir():
        if path := _local_file(repository, names):
            return path
        raise InputError(f"{repository} has no {' or '.join(names)}, which {needed_by} needs.")
    flag = flag or f"--weights {needed_by}=PATH"
    for name in names:
        if path := _local_file(repository, [name]):
            return path
        failure = f"Cannot download {name} of {repository} for {needed_by}"
        if constants.HF_HUB_OFFLINE:
            raise InputError(
                f"{failure}: it is not in the cache, and $HF_HUB_OFFLINE is set. Run fetch-weights "
                f"where there is a network, or pass {flag}."
            )
        log.info("Downloading %s of %s from the Hugging Face hub.", name, repository)
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except RemoteEntryNotFoundError:  # its base class also stands for time-outs
            continue
        except Exception as error:  # the hub's client raises its own, httpx's and OS errors
            cause = str(error).strip().partition("\n")[0] or repr(error)
            raise InputError(
                f"{failure}: {cause} Check the name and the network, or get the model from "
                f"https://huggingface.co/{repository} and pass it as {flag}."
            ) from error
    raise InputError(
        f"Cannot download {' or '.join(names)} of {repository} for {needed_by}: the repository "
        f"has no such file. Check the name, or pass {flag}."
    )


def _local_file(repository: str, names: Sequence[str]) -> Path | None:
    """Return the first of `names` in the folder `repository`, or in the hub's cache of it."""
    for name in names:
        if (path := Path(repository, name)).is_file():
            return path
        try:
            cached = huggingface_hub.try_to_load_from_cache(repository, name)
        except HFValidationError:  # a folder's path is no repository's name
            continue
        if isinstance(cached, str):
            return Path(cached)
    return None
