"""Fitting the small networks that some metrics need, through the project's one training loop."""

import math
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from rawmed.compute import Compute
from rawmed.spec import Spec
from rawmed.training.loop import Trainer
from rawmed.training.recipe import Recipe

Loss = Callable[[NDArray[np.int64]], Tensor]


class _Examples:
    def __init__(
        self, model: nn.Module, loss: Loss, examples: NDArray[np.int64], valid_share: float, batch: int
    ) -> None:
        self.model, self.loss, self._batch = model, loss, batch
        self._valid, self._train = np.split(examples, [math.ceil(valid_share * len(examples))])

    def hidden_matrices(self) -> list[nn.Parameter]:
        return []

    def epoch(self, random: np.random.Generator) -> list[NDArray[np.int64]]:
        return self._batches(random.permutation(self._train))

    def validation_loss(self) -> float:
        return sum(float(self.loss(batch)) * len(batch) for batch in self._batches(self._valid)) / len(self._valid)

    def _batches(self, examples: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        return np.array_split(examples, math.ceil(len(examples) / self._batch))


class NeuralFitter:
    def __init__(self, spec: Spec, scratch: Path) -> None:
        self.compute, self.seed = Compute.choose(spec.train, width=64), spec.seed_of(spec.evaluate)
        self._scratch, self._max_epochs = scratch, spec.evaluate.max_epochs

    def fit(
        self,
        title: str,
        model: nn.Module,
        loss: Loss,
        examples: NDArray[np.int64],
        valid_share: float,
        batch: int,
        rate: float,
    ) -> None:
        """Adam at a constant rate, stopped early on the first `valid_share` of the examples, as in the paper."""
        recipe = Recipe(
            optimiser="adamw",
            learning_rate=rate,
            weight_decay=0,
            schedule="constant",
            max_epochs=self._max_epochs,
            patience=10,
            max_minutes=1e6,  # a limit in time would give the sides unequal training
            checkpoint_seconds=1e9,
            seed=self.seed,
        )
        self._scratch.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._scratch) as folder:
            Trainer(_Examples(model, loss, examples, valid_share, batch), recipe, self.compute, Path(folder)).fit(title)
