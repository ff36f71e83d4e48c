"""From what `--model` says to model folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from multiview_core.files.paths import PathName, as_paths

OWN_RUN = Path("run")
STARTER = Path(__file__).with_name("starter")
BUNDLED = (STARTER,)


def find_models(models: PathName | Sequence[PathName] | None) -> list[Path]:
    """Return the models' folders: by default `./run` if it exists, and else `starter`.

    A user's own folder wins over a bundled model of its name.
    """
    if not models:
        return [OWN_RUN if os.path.lexists(OWN_RUN) else STARTER]
    bundled = {Path(folder.name): folder for folder in BUNDLED}
    return [path if path.is_dir() else bundled.get(path, path) for path in as_paths(models)]
