"""What fine-tuning gained: the validation CIDEr of the trained model, less that of its start."""

from dataclasses import asdict, replace
from pathlib import Path

import torch

from caption.metrics.statistics import Difference, Statistic
from caption.saving.saved_model import SavedModel
from caption.training.distributed import ProcessGroup
from caption.training.loading import Loader
from caption.training.run_folder import GAIN_NAME
from caption.training.validation import Validator
from multiview_core.files.atomic import write_json
from multiview_core.files.text import read_json


def measure_gain(run: Path, start: Path, validation: Loader, processes: ProcessGroup) -> Difference:
    """Return the finished run's gain over the model `start`, which is measured once and kept."""
    path = run / GAIN_NAME

    def measure(folder: Path) -> Statistic:
        model = processes.run_on_rank_zero(lambda: SavedModel.load(folder, torch.device("cpu")))
        validator = Validator(replace(validation, spec=model.spec), processes)
        return Statistic.mean_of(validator.cider_per_image(model.network.to(validation.device)))

    if not processes.run_on_rank_zero(path.exists):
        measured = Difference.between(measure(run), measure(start))
        processes.run_on_rank_zero(lambda: write_json(path, asdict(measured)))
    return Difference(**processes.run_on_rank_zero(lambda: read_json(path)))
