"""Calling the hub's client so that its waits and its progress are ours, for that call alone."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils import tqdm

from multiview_core.jobs.progress import Advance, track
from multiview_core.weights.download import RETRY, announce_wait


def fetch(repository: str, name: str, commit: str | None) -> Path:
    """Download one file into the hub's cache."""
    hooks = huggingface_hub.get_session().event_hooks["response"]
    with ExitStack() as stack, errors_only("huggingface_hub"):
        hooks.append(_bound_wait)
        stack.callback(hooks.remove, _bound_wait)
        bar = _bar_class(f"Downloading {name}", stack)
        path = huggingface_hub.hf_hub_download(repository, name, revision=commit, tqdm_class=bar)
    return Path(path)


@contextmanager
def errors_only(library: str) -> Iterator[None]:
    """Hide a library's warnings in this block, unless the user has asked it for more detail."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR if level == logging.WARNING else level)
    try:
        yield
    finally:
        logger.setLevel(level)


def _bound_wait(reply: Any) -> None:
    """The client sleeps for as long as `Retry-After` says."""
    asked = reply.headers.get("Retry-After", "")
    if reply.status_code in RETRY.status_forcelist and asked.isdecimal():
        reply.headers["Retry-After"] = str(announce_wait(int(asked)))


def _bar_class(title: str, stack: ExitStack) -> type[tqdm]:
    """Return a bar that draws nothing. Of a download's several bars, the first counts its bytes."""
    advances: list[Advance] = []

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})
            self.is_first = not advances
            if self.is_first:
                advances.append(stack.enter_context(track(title, self.total, "bytes")))

        def update(self, n: Any = 1) -> None:
            if self.is_first:
                advances[0](n)

    return Bar
