"""The image's entry point: it gives the commands the container's mounts as their defaults."""

import copy
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import click

from multiview_core.errors import InputError
from pipelines.commands.base import EXIT_SKIPPED, EXIT_UNUSABLE

log = logging.getLogger("pipelines.commands.container")

IMAGES, MODEL, OUT = Path("/images"), Path("/model"), Path("/out")
TEMPORARY_FOLDERS = ("/tmp", "/dev/shm")
"""Under a read-only root, only the second may be writable."""
SKIPPED_OK_VARIABLE = "MULTIVIEW_CAPTION_SKIPPED_OK"

_OUTPUTS = {"jsonl": "captions.jsonl", "csv": "captions.csv", "coco": "captions.json", "txt": ""}


def main(arguments: Sequence[str]) -> int:
    """Run a command, or any other program. With only flags or nothing, caption /images to /out."""
    _choose_writable_folders()
    bare = not arguments or arguments[0].startswith("-")
    name, *flags = ["caption-images", *arguments] if bare else arguments
    commands = distribution("multiview-caption").entry_points
    if name not in commands.names:
        try:
            os.execvp(name, [name, *flags])
        except OSError as error:
            known = ", ".join(sorted(commands.names))
            return _refuse(f"Cannot run {name}: {error.strerror}. The commands are {known}.")
    skipped_ok = os.environ.get(SKIPPED_OK_VARIABLE) or "0"
    if skipped_ok not in ("0", "1"):
        return _refuse(f"${SKIPPED_OK_VARIABLE} is 0 or 1, not {skipped_ok!r}.")
    command = copy.copy(commands[name].load())
    work = command.callback
    command.callback = lambda **given: work(**given | _defaults(name, given, bare))
    try:
        command.main(flags, prog_name=name)
    except SystemExit as end:
        # Kubernetes has no way to count a status other than 0 as success.
        if not (end.code == EXIT_SKIPPED and skipped_ok == "1"):
            raise
    return 0


def _defaults(name: str, given: dict[str, Any], bare: bool) -> dict[str, Any]:
    """Return the mounts for those parameters that the command needs and was not given."""
    left_out = {parameter for parameter, value in given.items() if not value}
    if name == "caption-images" and given["features"]:
        left_out.discard("images")
    if name == "fetch-weights" and (given["backbones"] or given["glove"]):
        left_out.discard("model")
    if name == "extract-features" or (name == "caption-report" and given["results"]):
        left_out.discard("model")

    defaults: dict[str, Any] = {}
    if "images" in left_out:
        defaults["images"] = (IMAGES,)
    if "model" in left_out:
        if _is_empty(MODEL):
            raise InputError(
                f"There is no model in {MODEL}. Mount one (-v ./run:{MODEL}:ro), name one with "
                "--model, or use the bundled one with --model general."
            )
        defaults["model"] = (MODEL,)
    if bare and "out" in left_out:
        _check_out()
        defaults["out"] = OUT / _OUTPUTS[given["format"] or "jsonl"]
    return defaults


def _is_empty(folder: Path) -> bool:
    """Docker makes an empty folder for a mount whose source is mistyped."""
    try:
        return not any(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError as error:
        raise InputError(
            f"The user {os.getuid()} cannot read {folder}. Pass its owner as --user."
        ) from error


def _check_out() -> None:
    if not os.access(OUT, os.W_OK):
        raise InputError(
            f"The user {os.getuid()} cannot write to {OUT}. Make a folder (one that Docker makes "
            f'is root\'s), mount it (-v ./out:{OUT}), and pass --user "$(id -u):$(id -g)".'
        )
    mounts = Path("/proc/self/mountinfo")
    if mounts.exists() and f" {OUT} " not in mounts.read_text(errors="replace"):
        log.warning("Nothing is mounted at %s, so it is deleted with the container.", OUT)


def _choose_writable_folders() -> None:
    """Give an arbitrary uid a home, since matplotlib, Java and CUDA keep caches in one."""
    writable = [folder for folder in TEMPORARY_FOLDERS if os.access(folder, os.W_OK)]
    if writable:
        os.environ.setdefault("TMPDIR", writable[0])
        if not os.access(os.environ.get("HOME", ""), os.W_OK):
            os.environ["HOME"] = os.environ["TMPDIR"]


def _refuse(message: str) -> int:
    click.echo(f"Error: {message}", err=True)
    return EXIT_UNUSABLE


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
