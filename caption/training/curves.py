"""Learning curves for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path


class Curves:
    def __init__(self, folder: Path, step: int) -> None:
        """Points after `step`, from a run that was killed, are hidden."""
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=step + 1, flush_secs=30)

    def add(self, group: str, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{group}/{name}", value, step)

    def close(self) -> None:
        self._writer.close()
