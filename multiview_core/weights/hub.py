"""Files from the Hugging Face hub, or from a local folder laid out like a hub repository."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError

from multiview_core.errors import InputError
from multiview_core.weights.hub_client import fetch
from multiview_core.weights.search import WeightsFile, WeightsSearch, checkpoint_files

log = logging.getLogger(__name__)

WEIGHTS_NAMES = (
    *("model.safetensors", "pytorch_model.bin"),
    *("model.safetensors.index.json", "pytorch_model.bin.index.json"),
)


class MissingFileError(InputError):
    """The hub has answered that a repository lacks a file."""


def find_weights(
    search: WeightsSearch, repository: str, names: Sequence[str] = WEIGHTS_NAMES
) -> WeightsFile:
    """Find a view's weights, and download them from `repository` only as the last resort."""
    if search.given is not None and search.given.is_dir():
        search = replace(search, given=hub_file(str(search.given), names, search.view))

    def download_from(commit: str | None) -> Path:
        first = hub_file(repository, names, search.view, commit=commit)
        for shard in checkpoint_files(first)[1:]:
            hub_file(repository, [shard.name], search.view, commit=first.parent.name)
        return first

    def download() -> Path:
        if search.recorded and search.recorded.commit:  # the main branch may have new weights
            with suppress(InputError):  # but a mirror may have only that branch
                return download_from(search.recorded.commit)
        return download_from(None)

    def cached() -> list[Path]:
        """List the main branch's weights first. A download by commit belongs to no branch."""
        folder = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
        snapshots = [path for name in names for path in sorted(folder.glob(f"snapshots/*/{name}"))]
        found = filter(None, [local_file(repository, names), *snapshots])
        return [path for path in found if all(map(Path.exists, checkpoint_files(path)))]

    return search.find(download, cached)


def hub_file(
    repository: str,
    names: Sequence[str],
    needed_by: str,
    flag: str | None = None,
    commit: str | None = None,
    newest: bool = False,
) -> Path:
    """Return the first of `names` that the repository has.

    A cached file needs no network. With `newest`, the hub is first asked for a later version, if it
    can be reached. Errors say what the file is `needed_by`, and which `flag` passes a local copy.
    """
    if Path(repository).is_dir():
        if path := local_file(repository, names):
            return path
        raise InputError(f"{repository} has no {' or '.join(names)}, which {needed_by} needs.")
    flag = flag or f"--weights {needed_by}=PATH"
    for name in names:
        cached = local_file(repository, [name], commit)
        if cached and (constants.HF_HUB_OFFLINE or not newest):
            return cached
        failure = f"Cannot download {name} of {repository} for {needed_by}"
        if constants.HF_HUB_OFFLINE:
            raise InputError(
                f"{failure}: it is not in the cache, and $HF_HUB_OFFLINE is set. Run fetch-weights "
                f"where there is a network, or pass {flag}."
            )
        if not cached:
            log.info("Downloading %s of %s from the Hugging Face hub.", name, repository)
        try:
            return fetch(repository, name, commit)
        except RemoteEntryNotFoundError:  # its base class also stands for time-outs
            continue
        except Exception as error:  # the hub's client raises its own, httpx's and OS errors
            cause = str(error).strip().partition("\n")[0] or repr(error)
            raise InputError(
                f"{failure}: {cause} Check the name and the network, or get the model from "
                f"https://huggingface.co/{repository} and pass it as {flag}."
            ) from error
    raise MissingFileError(
        f"Cannot download {' or '.join(names)} of {repository} for {needed_by}: the repository "
        f"has no such file. Check the name, or pass {flag}."
    )


def local_file(
    repository: str, names: Sequence[str] = WEIGHTS_NAMES, commit: str | None = None
) -> Path | None:
    """Return the first of `names` in the folder `repository`, or in the hub's cache of it."""
    for name in names:
        if (path := Path(repository, name)).is_file():
            return path
        try:
            cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=commit)
        except HFValidationError:  # a folder's path is no repository's name
            continue
        if isinstance(cached, str):
            return Path(cached)
    return None
