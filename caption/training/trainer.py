"""The training loop. Each step is a function of the state and the step's number alone, so a run
that resumes from any saved step ends with the same weights as one that never stopped."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from caption.models.interface import Captioner
from caption.saved_model import WEIGHTS_NAME, read_tensors, write_tensors
from caption.training.curves import Curves
from caption.training.loading import Batch, Loader
from caption.training.objectives import CrossEntropy, Measures, SelfCritical
from caption.training.optimization import Optimization
from caption.training.run_folder import CURVES_NAME, Progress, RunFolder
from caption.training.settings import Settings
from caption.training.validation import Validator
from extract.store.errors import InputError, JobError
from extract.store.progress import track
from extract.store.stopping import deferred_stop

log = logging.getLogger(__name__)

STEPS_PER_READING = 20
"""The loss is read this often, not at each step, since reading it makes a GPU wait."""


class Trainer:
    objective: Callable[[Captioner, Batch], Measures]
    optimization: Optimization

    def __init__(
        self,
        network: Captioner,
        settings: Settings,
        training: Loader,
        validation: Loader,
        folder: RunFolder,
        dtype: torch.dtype,
    ) -> None:
        self.network, self.settings, self.config = network, settings, settings.training
        self.loader, self.validate = training, Validator(validation)
        self.folder, self.dtype = folder, dtype
        self.steps_per_epoch = math.ceil(len(training.corpus) / self.config.batch_size)
        self.epochs = self.config.epochs + settings.self_critical.self_critical_epochs
        self.progress = Progress()
        self._unread: list[Measures] = []
        self._saved_step = 0
        self._save_due = time.monotonic() + self.config.checkpoint_seconds

    def run(self) -> Progress:
        saved = self.folder.load_state()
        if saved:
            self.progress, self._saved_step = saved[0], saved[0].step
        first = max((line["epoch"] for line in self.progress.history), default=0) + 1
        if first > self.epochs:
            self.folder.save_metrics(self.progress)
            log.info("%s has finished its %d epochs already.", self.folder.path, self.epochs)
            return self.progress
        if saved and not saved[1]:
            raise InputError(
                f"{self.folder.path} is unfinished, and its training state is gone. Go on from its "
                "best model with --init and another --out, or start again with --overwrite."
            )
        done = self.progress.step - (first - 1) * self.steps_per_epoch
        if saved:
            log.info("Resuming at step %d of %d in epoch %d.", done, self.steps_per_epoch, first)

        self.curves = Curves(self.folder.path / CURVES_NAME, self.progress.step)
        with closing(self.curves):
            try:
                for epoch in range(first, self.epochs + 1):
                    opens_phase = epoch in (1, self.config.epochs + 1)
                    if epoch == first or opens_phase:
                        self._begin_phase(epoch)
                    if saved and (done or not opens_phase):
                        self.optimization.restore(saved[1])
                        if self.progress.scaler:
                            self.optimization.scaler.load_state_dict(self.progress.scaler)
                    saved = None
                    self._train(epoch)
                    self._finish(epoch)
            except FloatingPointError:
                raise JobError(
                    f"Training stopped: the loss or a weight is not finite, by step "
                    f"{self.progress.step}. {self.folder.path} keeps its last good state (step "
                    f"{self._saved_step}) and any best model. Try a lower --set learning_rate, or "
                    "--precision fp32, with another --out or --overwrite."
                ) from None
        return self.progress

    def _is_self_critical(self, epoch: int) -> bool:
        return epoch > self.config.epochs

    def _begin_phase(self, epoch: int) -> None:
        second, settings = self._is_self_critical(epoch), self.settings
        if second:
            self.objective = SelfCritical(
                settings.self_critical, self.loader.corpus, settings.decoding
            )
            if self.progress.history:
                self.network.load_state_dict(read_tensors(self.folder.path / WEIGHTS_NAME)[0])
        else:
            self.objective = CrossEntropy(self.config.label_smoothing)
        tuning = settings.words.tune_embedding
        self.network.embedding.requires_grad_(tuning == "always" or (second and tuning != "never"))
        self.optimization = Optimization(
            self.network, self.config, self.steps_per_epoch, self.dtype
        )
        if second and not self.progress.history:  # the model from --init is the one to beat
            self._finish(0)

    def _train(self, epoch: int) -> None:
        config, progress = self.config, self.progress
        order = np.random.default_rng([config.seed, epoch]).permutation(len(self.loader.corpus))
        start = (epoch - 1) * self.steps_per_epoch
        plan = [
            (order[n * config.batch_size :][: config.batch_size], (config.seed, epoch, n))
            for n in range(progress.step - start, self.steps_per_epoch)
        ]
        second = self._is_self_critical(epoch)
        phase_start = config.epochs * self.steps_per_epoch if second else 0
        self._clock = time.monotonic()
        with (
            track(f"Epoch {epoch}/{self.epochs}", sum(len(part) for part, _ in plan)) as advance,
            closing(self.loader.batches(plan, config.region_dropout)) as batches,
            deferred_stop() as stop_requested,
        ):
            for batch in batches:
                self.rate = (
                    self.settings.self_critical.self_critical_rate
                    if second
                    else config.rate(progress.step, self.steps_per_epoch)
                )
                seed = np.random.SeedSequence([config.seed, progress.step]).generate_state(1)
                torch.manual_seed(int(seed[0]))
                with self._autocast():
                    measures = self.objective(self.network, batch)
                progress.step += 1
                self.optimization.step(measures["loss"], self.rate, progress.step - phase_start)
                self._unread.append({name: value.detach() for name, value in measures.items()})
                advance(len(batch.images))
                if stop_requested():
                    self._save()
                    log.info("Saved step %d.", progress.step)
                    break
                if time.monotonic() >= self._save_due:
                    self._save()
                elif progress.step % STEPS_PER_READING == 0:
                    self._read_measures()
            self._read_measures()

    def _finish(self, epoch: int) -> None:
        """Validate, then save the model if it is the best, then the state that says so."""
        progress = self.progress
        if epoch == self.config.epochs + 1:
            self._save()  # a resumed run must not begin this phase from a model that it made
        with self._autocast():
            scores = self.validate(self.optimization.kept)
        sums, progress.sums = progress.sums, {}
        seconds = sums.pop("seconds", 0.0)
        phase = "self_critical" if self._is_self_critical(epoch) else "cross_entropy"
        line: dict[str, Any] = {
            "epoch": epoch,
            "phase": phase if epoch else "initial",
            "step": progress.step,
            **{name: total / self.steps_per_epoch for name, total in sums.items()},
            **scores,
            "seconds": round(seconds, 3),
        }
        progress.history.append(line)
        if progress.best is line:
            weights = self.optimization.kept.state_dict()
            _require_finite(weights)
            write_tensors(self.folder.path / WEIGHTS_NAME, weights)
        self._save()
        self.folder.save_metrics(progress)
        self.curves.add("validation", scores, progress.step)
        shown = [name for name in ("loss", "reward", "val_loss", "CIDEr") if name in line]
        log.info(
            "Epoch %d/%d: %s%s",
            *(epoch, self.epochs, ", ".join(f"{name} {line[name]:.3f}" for name in shown)),
            " (best)" if progress.best is line else "",
        )

    def _read_measures(self) -> None:
        if not self._unread:
            return
        sums, means = self.progress.sums, {}
        for name in self._unread[0]:
            values = torch.stack([measures[name] for measures in self._unread]).tolist()
            if not all(map(math.isfinite, values)):
                raise FloatingPointError
            for value in values:  # one by one, so that the sum ignores when it was read
                sums[name] = sums.get(name, 0.0) + value
            means[name] = sum(values) / len(values)
        self._unread.clear()
        now = time.monotonic()
        sums["seconds"], self._clock = sums.get("seconds", 0.0) + now - self._clock, now
        self.curves.add("training", {**means, "learning_rate": self.rate}, self.progress.step)

    def _save(self) -> None:
        self._read_measures()
        started = time.monotonic()
        state = self.optimization.state()
        _require_finite(state)
        self.progress.scaler = self.optimization.scaler.state_dict()
        self.folder.save_state(self.progress, state)
        self._saved_step, now = self.progress.step, time.monotonic()
        interval = self.config.checkpoint_seconds
        self._save_due = now + (interval and max(interval, 20 * (now - started)))

    def _autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.loader.device.type, self.dtype, enabled=enabled)


def _require_finite(tensors: dict[str, Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FloatingPointError
