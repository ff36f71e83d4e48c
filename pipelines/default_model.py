"""The model that a command uses when it is given none."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from multiview_core.files.paths import PathName
from pipelines.model_names import STARTER

OWN_RUN = Path("run")


def default_model(
    stores: Sequence[PathName] = (),
    weights: Mapping[str, PathName] | None = None,
    earlier: Collection[str] = (),
) -> Path:
    return OWN_RUN if os.path.lexists(OWN_RUN) else STARTER
