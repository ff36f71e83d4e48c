"""The image's entry point: it gives the commands the container's mounts as their defaults."""

import copy
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import click

from multiview_core.errors import InputError
from pipelines.commands.base import EXIT_SKIPPED, EXIT_UNUSABLE
from pipelines.models.locating import GENERAL

IMAGES, MODEL, OUT = Path("/images"), Path("/model"), Path("/out")
TEMPORARY_FOLDERS = ("/tmp", "/dev/shm")
"""Under a read-only root, only the second may be writable."""
SKIPPED_OK_VARIABLE = "MULTIVIEW_CAPTION_SKIPPED_OK"
MOUNT_TABLE = Path("/proc/self/mountinfo")

Parameters = dict[str, Any]
_OUTPUT_NAMES = {"coco": "captions.json", "txt": ""}
"""Any other format's file is named for the format."""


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
    command = _with_mounts(commands[name].load(), lambda given: _defaults(name, given, bare))
    try:
        command.main(flags, prog_name=name)
    except SystemExit as end:
        # Kubernetes has no way to count a status other than 0 as success.
        if not (end.code == EXIT_SKIPPED and skipped_ok == "1"):
            raise
    return 0


def _with_mounts(command: Any, defaults: Callable[[Parameters], Parameters]) -> click.Command:
    """Return a copy of a command that adds `defaults` to its parameters, and checks its --out."""

    def callback(**given: Any) -> Any:
        given |= defaults(given)
        if given.get("out"):
            _check_out(Path(given["out"]))
        return command.callback(**given)

    wrapped = copy.copy(command)
    wrapped.callback = callback
    if isinstance(command, click.Group):
        wrapped.commands = {
            name: _with_mounts(inner, lambda _: {}) for name, inner in command.commands.items()
        }
    return wrapped


def _defaults(name: str, given: Parameters, bare: bool) -> Parameters:
    """Return the mounts for those parameters that the command needs and was not given."""
    left_out = {parameter for parameter, value in given.items() if not value}
    if name == "caption-images" and given["features"]:
        left_out.discard("images")
    if name == "fetch-weights" and (given["backbones"] or given["glove"]):
        left_out.discard("model")
    if name == "extract-features" or (name == "caption-report" and given["results"]):
        left_out.discard("model")

    defaults: Parameters = {}
    if "images" in left_out:
        defaults["images"] = (IMAGES,)
    if "model" in left_out:
        defaults["model"] = (_default_model(),)
    if bare and "out" in left_out:
        kind = given["format"] or "jsonl"
        defaults["out"] = OUT / _OUTPUT_NAMES.get(kind, f"captions.{kind}")
    return defaults


def _default_model() -> Path:
    if not _is_empty(MODEL):
        return MODEL
    if MODEL in _mounts():  # Docker makes an empty folder for a mount whose source is mistyped
        raise InputError(
            f"The folder that is mounted at {MODEL} is empty. Check its path, or leave that mount "
            "out to use the bundled model, general."
        )
    return GENERAL


def _is_empty(folder: Path) -> bool:
    try:
        return not any(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError as error:
        raise InputError(
            f"The user {os.getuid()} cannot read {folder}. Pass its owner as --user."
        ) from error


def _check_out(out: Path) -> None:
    """Refuse an output under /out that could not be written, or that would not be kept."""
    if not (out := out.resolve()).is_relative_to(OUT):
        return
    if not any(path.is_relative_to(OUT) and out.is_relative_to(path) for path in _mounts()):
        raise InputError(
            f"Nothing is mounted at {OUT}, so {out} would be deleted with the container. Mount a "
            f"folder there (-v ./out:{OUT})."
        )
    if not os.access(folder := next(filter(Path.is_dir, (out, *out.parents))), os.W_OK):
        raise InputError(
            f"The user {os.getuid()} cannot write to {folder}. Make the folder yourself, as one "
            f'that Docker makes is root\'s, and pass --user "$(id -u):$(id -g)".'
        )


def _mounts() -> list[Path]:
    """List the mount points. `os.path.ismount` misses a folder bound from the same disk."""
    lines = os.fsdecode(MOUNT_TABLE.read_bytes()).splitlines()
    return [Path(line.split(" ")[4].replace("\\040", " ")) for line in lines]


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
