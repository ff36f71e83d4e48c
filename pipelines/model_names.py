"""From what `--model` says, or leaves unsaid, to model folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from multiview_core.files.paths import PathName, as_paths

DEFAULT_MODEL = Path("run")
STARTER = Path(__file__).with_name("starter")


def find_models(models: PathName | Sequence[PathName] | None) -> list[Path]:
    """Return the models' folders. A user's own folder called `starter` wins over the bundled
    one."""
    paths = as_paths(models or ())
    if not paths:
        return [DEFAULT_MODEL if os.path.lexists(DEFAULT_MODEL) else STARTER]
    return [STARTER if path == Path("starter") and not path.is_dir() else path for path in paths]
