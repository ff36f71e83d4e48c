"""The training loop. Each step is a function of the state and the step's number alone, so a run
that resumes from any saved step ends with the same weights as one that never stopped.

Of several processes only rank 0 keeps measures and writes. It does so where the others wait for
it anyway, and any error there reaches them all.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from caption.saving.saved_model import WEIGHTS_NAME, read_tensors, write_tensors
from caption.speed.training import speed_up_training
from caption.training.curves import Curves
from caption.training.distributed import ProcessGroup, Stopped
from caption.training.gradients import Gradients
from caption.training.loading import Batch
from caption.training.microbatches import cut
from caption.training.objectives import CrossEntropy, Measures, Objective, SelfCritical
from caption.training.optimization import Optimization
from caption.training.planning import Plan
from caption.training.region_dropout import RegionDropout
from caption.training.run_folder import (
    CROSS_ENTROPY,
    CURVES_NAME,
    SELF_CRITICAL,
    Progress,
    RunFolder,
    best_epoch,
    can_choose_by,
)
from caption.training.validation import Validator
from multiview_core.errors import InputError, JobError, is_out_of_memory
from multiview_core.jobs.progress import track
from multiview_core.jobs.signals import deferred_stop
from multiview_core.speed.hardware import autocast

log = logging.getLogger(__name__)

STEPS_PER_READING = 20
"""The loss is read this often, not at each step, since reading it makes a GPU wait."""


class _OutOfMemory(Exception):
    """A step ran out of memory before it changed anything, and smaller microbatches might fit."""


class Trainer:
    gradients: Gradients
    optimization: Optimization
    _stop_requested: Callable[[], bool]

    def __init__(
        self, plan: Plan, folder: RunFolder, dtype: torch.dtype, processes: ProcessGroup
    ) -> None:
        settings, training = plan.settings, plan.training
        self.network, self.settings = plan.network.to(training.device), settings
        speed_up_training(self.network)
        self.config, self.loader = settings.training, training
        self.validate = Validator(plan.validation, processes)
        self.folder, self.dtype, self.processes = folder, dtype, processes
        self.dropout = None
        if share := self.config.region_dropout:
            keys = training.corpus.keys
            self.dropout = RegionDropout(share, training.spec.inputs, training.store, keys)
        self.steps_per_epoch = math.ceil(len(training.corpus) / self.config.batch_size)
        self.epochs = self.config.epochs + settings.self_critical.self_critical_epochs
        self.progress = Progress()
        self.images_seen = 0
        """The images trained on since this process started, each counted once in each epoch."""
        self.seconds_in_steps = self.seconds_waited = 0.0
        """This process's time in steps, and how much of that it spent waiting for batches."""
        self.accumulation = self.config.accumulation
        """The microbatches per step, which double whenever a step runs out of memory."""
        self._unread: list[Measures] = []
        self._saved_step = 0
        self._save_due = time.monotonic() + self.config.checkpoint_seconds

    def run(self) -> Progress:
        """Train the epochs that the run's folder still lacks."""
        self.progress, state = self.processes.run_on_rank_zero(self.folder.load_state) or (
            self.progress,
            None,
        )
        self._saved_step = self.progress.step
        first = max((line["epoch"] for line in self.progress.history), default=0) + 1
        if first > self.epochs:
            self.processes.run_on_rank_zero(lambda: self.folder.save_metrics(self.progress))
            log.info("%s has finished its %d epochs already.", self.folder.path, self.epochs)
            return self.progress
        if state == {}:
            raise InputError(
                f"{self.folder.path} is unfinished, and its training state is gone. Go on from its "
                "best model with --init and another --out, or start again with --overwrite."
            )
        self.processes.run_on_rank_zero(self._open_curves)
        with (
            deferred_stop() as self._stop_requested,  # a signal takes effect after the block
            suppress(Stopped),
            self._explaining_divergence(),
            self._saving_if_interrupted(),
        ):
            self._begin_phase(first)
            if state:
                self._resume(first, state)
            del state  # the network and the optimizer now hold all that is needed of it
            for epoch in range(first, self.epochs + 1):
                if first < epoch == self.config.epochs + 1:
                    self._begin_phase(epoch)
                self._train_epoch(epoch)
                self._validate_epoch(epoch)
            return self.progress
        raise KeyboardInterrupt  # the signal was sent to another process

    def _resume(self, epoch: int, state: dict[str, Tensor]) -> None:
        done = self.progress.step - (epoch - 1) * self.steps_per_epoch
        log.info("Resuming at step %d of %d in epoch %d.", done, self.steps_per_epoch, epoch)
        if done or epoch not in (1, self.config.epochs + 1):  # a new phase has a new optimizer
            self.optimization.restore(state)
            if self.progress.scaler:
                self.optimization.scaler.load_state_dict(self.progress.scaler)

    @contextmanager
    def _saving_if_interrupted(self) -> Iterator[None]:
        """Save the state after a stop or a damaged shard, which come between two steps."""

        def save() -> None:
            if self.progress.step > self._saved_step:
                self._save()
            log.info("Saved step %d.", self.progress.step)

        try:
            yield
        except (Stopped, InputError):
            self.processes.run_on_rank_zero(save)
            raise

    @contextmanager
    def _explaining_divergence(self) -> Iterator[None]:
        try:
            yield
        except FloatingPointError:
            kept = self.processes.run_on_rank_zero(lambda: self._saved_step)
            raise JobError(
                f"Training stopped: the loss or a weight is not finite, by step "
                f"{self.progress.step}. {self.folder.path} keeps its last good state (step {kept}) "
                "and any best model. Try a lower --set learning_rate, or --precision fp32, with "
                "another --out or --overwrite."
            ) from None

    def _check_stop(self) -> None:
        if self._stop_requested():
            raise Stopped

    def _open_curves(self) -> None:
        self.curves = Curves(self.folder.path / CURVES_NAME, self.progress.step)

    def _is_self_critical(self, epoch: int) -> bool:
        return epoch > self.config.epochs

    def _begin_phase(self, epoch: int) -> None:
        self_critical, settings = self._is_self_critical(epoch), self.settings
        objective: Objective = CrossEntropy(self.config.label_smoothing)
        if self_critical:
            objective = SelfCritical(settings.self_critical, self.loader.corpus, settings.decoding)
            if self.progress.history:
                best = self.processes.run_on_rank_zero(
                    lambda: read_tensors(self.folder.path / WEIGHTS_NAME)[0]
                )
                self.network.load_state_dict(best)
        tuning = settings.words.tune_embedding
        self.network.embedding.requires_grad_(
            tuning == "always" or (self_critical and tuning != "never")
        )
        self.optimization = Optimization(
            self.network, self.config, self.steps_per_epoch, self.dtype
        )
        self.gradients = Gradients(
            self.network, objective, self.optimization.scaler, self.dtype, self.processes
        )
        if self_critical and not self.progress.history:  # the model from --init is the one to beat
            self._validate_epoch(0)

    def _train_epoch(self, epoch: int) -> None:
        self._clock = time.monotonic()
        while True:
            try:
                return self._take_steps(epoch)
            except _OutOfMemory:
                self.network.zero_grad()
                self.accumulation *= 2
                log.warning("Out of memory. Going on with accumulation=%d.", self.accumulation)

    def _take_steps(self, epoch: int) -> None:
        """Take the steps that the epoch has left."""
        config, progress, processes = self.config, self.progress, self.processes
        order = np.random.default_rng([config.seed, epoch]).permutation(len(self.loader.corpus))
        numbers = range(progress.step - (epoch - 1) * self.steps_per_epoch, self.steps_per_epoch)
        wholes = {n: order[n * config.batch_size :][: config.batch_size] for n in numbers}
        plan = (
            cut(wholes[n], (config.seed, epoch, n), processes, self.accumulation) for n in numbers
        )
        self_critical = self._is_self_critical(epoch)
        phase_start = config.epochs * self.steps_per_epoch if self_critical else 0
        with (
            track(f"Epoch {epoch}/{self.epochs}", sum(map(len, wholes.values()))) as advance,
            closing(self.loader.batches(plan, self.dropout)) as loaded,
        ):
            for whole in wholes.values():
                with processes.sync_errors():
                    self._checkpoint_or_log()
                    self._check_stop()
                    asked = time.monotonic()
                    batches = next(loaded)
                    self.seconds_waited += time.monotonic() - asked
                self.rate = (
                    self.settings.self_critical.self_critical_rate
                    if self_critical
                    else config.rate(progress.step, self.steps_per_epoch)
                )
                measures = self._fill_gradients(batches)
                progress.step += 1
                self.optimization.step(self.rate, progress.step - phase_start)
                if processes.is_rank_zero:
                    self._unread.append(measures)
                self.images_seen += len(whole)
                self.seconds_in_steps += time.monotonic() - asked
                advance(len(whole))
            with processes.sync_errors():
                self._checkpoint_or_log()
                self._read_measures()

    def _fill_gradients(self, batches: list[Batch]) -> Measures:
        try:
            return self.gradients(batches, (self.config.seed, self.progress.step))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            if self.processes.size > 1:  # the others may be in an exchange, and cannot turn back
                error.add_note("Run the same command with a higher --set accumulation to resume.")
                raise
            if all(len(batch.microbatch.images) == 1 for batch in batches):
                raise JobError(
                    f"{self.loader.device} has too little free memory to train on one image at a "
                    "time. Use a smaller --config, or a lower --set max_regions."
                ) from None
            raise _OutOfMemory from None

    def _checkpoint_or_log(self) -> None:
        """Save the state, or read the measures, if the last step has made that due."""
        if self._unread and time.monotonic() >= self._save_due:
            self._save()
        elif self.progress.step % STEPS_PER_READING == 0:
            self._read_measures()

    def _validate_epoch(self, epoch: int) -> None:
        if epoch == self.config.epochs + 1:
            # A resumed run must not begin this phase from a model that it made.
            self.processes.run_on_rank_zero(self._save)
        with autocast(self.loader.device, self.dtype):
            scores = self.validate(self.optimization.kept, self._check_stop)
        self.progress.history = self.processes.run_on_rank_zero(
            lambda: self._record_epoch(epoch, scores)
        )

    def _record_epoch(self, epoch: int, scores: dict[str, float]) -> list[dict[str, Any]]:
        """Save the model if it is the best, then the state that says so. Return the history."""
        progress = self.progress
        sums, progress.sums = progress.sums, {}
        seconds = sums.pop("seconds", 0.0)
        phase = SELF_CRITICAL if self._is_self_critical(epoch) else CROSS_ENTROPY
        line: dict[str, Any] = {
            "epoch": epoch,
            "phase": phase if epoch else "initial",
            "step": progress.step,
            **{name: total / self.steps_per_epoch for name, total in sums.items()},
            **scores,
            "val_images": len(self.validate.images),
            "seconds": round(seconds, 3),
        }
        progress.history.append(line)
        self._keep_if_best(line)
        self._save()
        self.folder.save_metrics(progress)
        self.curves.add("validation", scores, progress.step)
        chooses = can_choose_by(line)
        names = (
            ("loss", "reward", "val_loss", "CIDEr") if chooses else ("loss", "reward", "val_loss")
        )
        shown = [name for name in names if name in line]
        log.info(
            "Epoch %d/%d%s: %s%s",
            *(epoch, self.epochs, ", self-critical" if phase == SELF_CRITICAL else ""),
            ", ".join(f"{name} {line[name]:.3f}" for name in shown),
            " (best)" if chooses and progress.best is line else "",
            extra={"event": "epoch", "fields": line},
        )
        return progress.history

    def _keep_if_best(self, line: dict[str, Any]) -> None:
        """Save the model as the run's best, and as its phase's, if the epoch `line` made it so."""
        history, weights = self.progress.history, self.optimization.kept.state_dict()
        _require_finite(weights)
        if best_epoch(history) is line:
            write_tensors(self.folder.path / WEIGHTS_NAME, weights)
        of_phase = [other for other in history if other["phase"] == line["phase"]]
        if 0 < self.config.epochs < self.epochs and best_epoch(of_phase) is line:
            self.folder.save_phase(line["phase"], weights)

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


def _require_finite(tensors: dict[str, Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FloatingPointError
