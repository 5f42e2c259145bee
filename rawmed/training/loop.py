"""The training loop: schedule, time budget, early stopping, checkpoints and exact resume."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from rawmed import terminal
from rawmed.cluster import preemption, ranks
from rawmed.compute import Compute
from rawmed.errors import RawmedError
from rawmed.training.batching import Buckets, share_of
from rawmed.training.checkpoint import Progress, Validation, Weights, load_checkpoint, save_checkpoint
from rawmed.training.optimiser import Optimiser
from rawmed.training.recipe import Recipe

CHECKPOINT = "checkpoint.safetensors"
_WARM_UP_STEPS = 30
_FULL_RATE_SHARE = 0.3  # of the run, after which the rate falls linearly to zero
_TIMED_SHARE = 0.08  # of the allowed time, spent before the budget of steps is fixed
_MIN_TIMED_STEPS = 16
_USABLE_SHARE = 0.88  # of the allowed time; the rest is for validation, checkpoints and loading
_VALIDATIONS = 16
# Not cuDNN: it builds a plan for each sequence length, and nearly every batch has a new one.
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_AVERAGED_SHARE = 0.1  # of the steps so far, over which weights are averaged


class Task[Batch: (NDArray[np.int64], Buckets)](Protocol):
    """A model with its data."""

    @property
    def model(self) -> nn.Module: ...

    def hidden_matrices(self) -> Iterable[Tensor]: ...

    def epoch(self, random: np.random.Generator) -> Sequence[Batch]:
        """The batches of one epoch, equally many each time."""

    def loss(self, batch: Batch) -> Tensor:
        """Each rank is given a share of the batch, and the mean of their losses counts."""

    def validation_loss(self) -> float: ...


class _Loss(nn.Module):
    def __init__(self, task: Task[Any]) -> None:
        super().__init__()
        self.model, self.forward = task.model, task.loss


class Trainer[Batch: (NDArray[np.int64], Buckets)]:
    """Every step is seeded by its number, so a resumed run ends with the same weights as an unbroken one.

    Ranks share each batch between them, so a checkpoint resumes on any number of them.
    """

    def __init__(self, task: Task[Batch], recipe: Recipe, compute: Compute, folder: Path) -> None:
        self.task: Task[Batch] = task
        self.recipe, self.compute, self.checkpoint = recipe, compute, folder / CHECKPOINT
        self.model = task.model.to(compute.device)
        self.optimiser = Optimiser(self.model, task.hidden_matrices(), recipe, compute.dtype)
        self.progress = Progress()
        self.best: Weights = {}
        self._weights = list(self.model.state_dict().values())
        self.average = self._snapshot() if recipe.average_weights else {}
        self._epoch: tuple[int, Sequence[Batch]] = 0, task.epoch(np.random.default_rng([recipe.seed, 0]))
        self.steps_per_epoch = len(self._epoch[1])
        if self.checkpoint.exists():
            self._restore()
        self._loss: nn.Module = _Loss(task)
        if ranks.count() > 1:
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True, broadcast_buffers=False)

    @property
    def total_steps(self) -> int:
        limits = self.recipe.max_epochs * self.steps_per_epoch, self.recipe.max_steps, self.progress.budget
        return min(limit for limit in limits if limit)

    def fit(self, title: str) -> Progress:
        """Train, and leave the model with the weights that were best on held-out persons."""
        progress = self.progress
        if progress.step:
            terminal.say(f"Resuming the {title} from step {progress.step:,}.")
        saved = clock = monotonic()
        with (
            terminal.progress(title) as report,
            torch.random.fork_rng(),
            preemption.deferred(),
            sdpa_kernel(_ATTENTION_BACKENDS),
        ):
            while progress.step < self.total_steps and progress.validations_since_best < self.recipe.patience:
                self.step()
                # All ranks go by the leader's clock, and stop together.
                shared = torch.tensor(
                    [(monotonic() - clock) * ranks.leads(), preemption.requested()], dtype=torch.double
                )
                seconds, stopping = ranks.summed(shared).tolist()
                just_budgeted = self._fix_budget(seconds)
                if progress.step % self._validation_interval() == 0 or progress.step == self.total_steps:
                    self._validate()
                progress.seconds += monotonic() - clock
                clock = monotonic()
                if stopping or just_budgeted or clock - saved > self.recipe.checkpoint_seconds:
                    self._save()
                    saved = monotonic()
                if stopping:
                    ranks.summed(shared)  # no rank ends the job before the leader has saved
                    preemption.stop()
                remark = f"held-out loss {progress.history[-1].valid_loss:.3f}" if progress.history else ""
                report(progress.step, self.total_steps, remark)
            self._save()
        self.model.load_state_dict(self.best)
        self.model.eval()
        return progress

    def step(self) -> None:
        step = self.progress.step
        epoch, place = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch[0]:
            self._epoch = epoch, self.task.epoch(np.random.default_rng([self.recipe.seed, epoch]))
        seed = int(np.random.SeedSequence([self.recipe.seed, step, ranks.own()]).generate_state(1)[0])
        # Seeding every kind of device takes milliseconds.
        (torch.default_generator if self.compute.device.type == "cpu" else torch).manual_seed(seed)
        self.model.train()
        share, counts = share_of(self._epoch[1][place], ranks.own(), ranks.count())
        with self.compute.autocast():
            loss = self._loss(share) * counts
        loss.backward()
        total = float(ranks.summed(loss.detach().float().cpu())) / ranks.count()
        if not math.isfinite(total):
            raise RawmedError("Training diverged. Lower the learning_rate of the model or the codec.")
        self.optimiser.step(self._rate_scale(step))
        if self.average:
            pull = 1 / (1 + _AVERAGED_SHARE * step)
            for mean, value in zip(self.average.values(), self._weights, strict=True):
                mean.lerp_(value, pull) if value.is_floating_point() else mean.copy_(value)
        self.progress.recent_losses.append(total)
        self.progress.step += 1

    def _rate_scale(self, step: int) -> float:
        if self.recipe.schedule == "constant":
            return 1.0
        warming = (step + 1) / min(_WARM_UP_STEPS, self.total_steps / 10 + 1)
        return min(warming, 1.0, (1 - step / self.total_steps) / (1 - _FULL_RATE_SHARE))

    def _fix_budget(self, step_seconds: float) -> bool:
        """Turn the allowed minutes into steps, once, from the pace of the first ones."""
        progress, allowed = self.progress, self.recipe.max_minutes * 60
        if progress.budget is not None:
            return False
        progress.step_seconds.append(step_seconds)
        spent = sum(progress.step_seconds)
        # On a GPU the first steps compile kernels, and take many times as long as the rest.
        is_warming_up = len(progress.step_seconds) < _MIN_TIMED_STEPS and spent < _USABLE_SHARE * allowed
        if spent < min(_TIMED_SHARE * allowed, 120) or is_warming_up:
            return False
        warm = progress.step_seconds[len(progress.step_seconds) // 4 :]
        progress.budget = progress.step + max(0, int((_USABLE_SHARE * allowed - spent) / fmean(warm)))
        progress.step_seconds = []
        return True

    def _validation_interval(self) -> int:
        spread = math.ceil(self.total_steps / _VALIDATIONS)
        return min(spread, self.steps_per_epoch) if self.recipe.schedule == "constant" else spread

    def _validate(self) -> None:
        progress, current = self.progress, self._snapshot()
        self.model.load_state_dict(self.average or current)
        self.model.eval()
        with torch.no_grad(), self.compute.autocast():
            loss = self.task.validation_loss() if ranks.leads() else 0.0
        loss = float(ranks.leaders(torch.tensor(loss, dtype=torch.double)))
        train_loss, progress.recent_losses = fmean(progress.recent_losses), []
        progress.history.append(
            Validation(step=progress.step, seconds=progress.seconds, train_loss=train_loss, valid_loss=loss)
        )
        if progress.validations_since_best == 0:
            self.best = self._snapshot()
        self.model.load_state_dict(current)

    def _snapshot(self) -> Weights:
        return {name: value.clone() for name, value in self.model.state_dict().items()}

    def _save(self) -> None:
        if not ranks.leads():
            return
        parts = {"model": self.model.state_dict(), "best": self.best, "average": self.average}
        save_checkpoint(self.checkpoint, self.progress, parts | {"optimiser": self.optimiser.state()})

    def _restore(self) -> None:
        self.progress, parts = load_checkpoint(self.checkpoint)
        self.model.load_state_dict(parts["model"])
        self.optimiser.restore(parts.get("optimiser", {}))
        self.best = parts.get("best", {})
        for name, mean in self.average.items():
            mean.copy_(parts["average"][name])
