"""From what `--model` says to model folders."""

from collections.abc import Sequence
from pathlib import Path

from multiview_core.files.paths import PathName, as_paths

GENERAL, STARTER = Path(__file__).with_name("general"), Path(__file__).with_name("starter")
BUNDLED = GENERAL, STARTER


def find_models(models: PathName | Sequence[PathName]) -> list[Path]:
    """Return the models' folders. A user's own folder wins over a bundled model of its name."""
    bundled = {Path(folder.name): folder for folder in BUNDLED}
    return [path if path.is_dir() else bundled.get(path, path) for path in as_paths(models)]
