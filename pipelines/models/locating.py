"""From what `--model` says to model folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from multiview_core.errors import InputError
from multiview_core.files.paths import PathName, as_paths
from multiview_core.files.text import read_json

GENERAL, STARTER = Path(__file__).with_name("general"), Path(__file__).with_name("starter")
BUNDLED = GENERAL, STARTER
HUB_PREFIX = "hf:"


def default_model() -> Path:
    """Return the model for a job that names none. A broken `./run` is chosen too, and refused."""
    return Path("run") if os.path.lexists("run") else GENERAL


def find_models(models: PathName | Sequence[PathName]) -> list[Path]:
    """Return the models' folders. A user's own folder wins over any other model of its name."""
    bundled, found = {Path(folder.name): folder for folder in BUNDLED}, []
    for path in as_paths(models):
        if path.is_dir():
            found.append(path)
        else:
            on_hub = str(path).startswith(HUB_PREFIX)
            found.append(_download(str(path)) if on_hub else bundled.get(path, path))
    return found


def model_name(folder: Path) -> str:
    """Return the name that `find_models` takes for this folder."""
    if folder in BUNDLED:
        return folder.name
    kind, _, repository = folder.parent.parent.name.partition("--")
    on_hub = kind == "models" and folder.parent.name == "snapshots"
    return f"{HUB_PREFIX}{repository.replace('--', '/')}@{folder.name}" if on_hub else str(folder)


def short_name(folder: Path) -> str:
    """Return a name for others to read, which shows none of the user's other folders."""
    name = model_name(folder)
    return folder.resolve().name if name == str(folder) else name


def _download(name: str) -> Path:
    """Fetch `hf:USER/REPO`, or `hf:USER/REPO@REVISION`, into the hub's cache."""
    from caption.saving.saved_model import SPEC_NAME, WEIGHTS_NAME
    from multiview_core.weights.hub import MissingFileError, hub_file

    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    flag = "the folder of a copy"
    try:
        spec = hub_file(repository, [SPEC_NAME], "the model", flag, revision or None, newest=True)
        if not (isinstance(content := read_json(spec), dict) and "format_version" in content):
            raise MissingFileError(f"{spec} is another program's.")
        hub_file(repository, [WEIGHTS_NAME], "the model", flag, spec.parent.name)
    except MissingFileError as error:
        raise InputError(
            f"{name} is not a model that caption-train wrote: it lacks our {SPEC_NAME} or "
            f"{WEIGHTS_NAME}. A vision backbone goes in extract-features --backbones instead."
        ) from error
    return spec.parent
