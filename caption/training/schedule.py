"""How long training runs, how fast it learns, and how it is regularised."""

import math
from dataclasses import dataclass
from typing import Literal

from multiview_core.errors import InputError
from multiview_core.settings import checks


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of optimization, with the paper's values as defaults."""

    epochs: int = 15
    """The number of epochs of cross-entropy training."""
    batch_size: int = 10
    """Images per step, each with all of its captions, on all processes together."""
    accumulation: int = 1
    """Each process runs its share of a batch in this many passes, which takes less memory."""
    learning_rate: float = 3e-4
    """The highest learning rate that the schedule reaches."""
    schedule: Literal["paper", "cosine"] = "paper"
    """`paper` rises in three epochs, and halves every three after the sixth. `cosine` rises over
    the first `warmup` of the steps and then falls to zero."""
    warmup: float = 0.05
    adam_beta2: float = 0.98
    weight_decay: float = 0.0
    """AdamW's decoupled weight decay, which applies to matrices only."""
    max_gradient_norm: float | None = None
    label_smoothing: float = 0.0
    region_dropout: float = 0.0
    """The share of an image's regions left out at each step, which also saves their work."""
    average_epochs: float = 0.0
    """Validate and keep a moving average of the weights over about this many epochs."""
    seed: int = 0
    checkpoint_seconds: float = 30.0
    """Save the state this often, or less often if saving would take over 5% of the time."""

    def __post_init__(self) -> None:
        checks.at_least(self, 1, "batch_size", "accumulation")
        checks.at_least(self, 0, "epochs", "learning_rate", "weight_decay", "max_gradient_norm")
        checks.at_least(self, 0, "average_epochs", "seed", "checkpoint_seconds")
        checks.at_most(self, 2**64 - 1, "seed")
        checks.fraction(self, "warmup", "adam_beta2", "label_smoothing", "region_dropout")
        if self.max_gradient_norm == 0:
            raise InputError("max_gradient_norm must be above 0; use none for no clipping.")

    def rate(self, step: int, steps_per_epoch: int) -> float:
        """Return the learning rate of cross-entropy step `step`, counted from 0."""
        if self.schedule == "paper":
            epoch = step // steps_per_epoch + 1
            halvings = max(0, math.ceil((epoch - 6) / 3))
            return self.learning_rate * min(epoch / 3, 1) / 2**halvings
        total = self.epochs * steps_per_epoch
        rising = int(self.warmup * total)
        if step < rising:
            return self.learning_rate * (step + 1) / rising
        return self.learning_rate * (1 + math.cos(math.pi * (step - rising) / (total - rising))) / 2
