"""Utility: models trained on each side, and tested on held-out real stays."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rawmed.cohort.layout import Layout
from rawmed.evaluation.figures import Figure, Figures, Floats, auroc, mean_of, resampling_weights
from rawmed.evaluation.sample import Sample
from rawmed.evaluation.suppression import count_persons
from rawmed.evaluation.tasks import MISSING, Labels, task_labels
from rawmed.spec.tasks import Task

_FEWEST_TEST_LABELS, _FEWEST_TRAINING_LABELS, _FEWEST_IN_A_CLASS = 30, 50, 5
TOO_FEW = "too few labels"


class Predictor(Protocol):
    def predict(self, inputs: Sample, labels: list[NDArray[np.int64]], classes: list[int]) -> list[Floats]: ...


class Examination:
    """The tasks that have enough real labels, with those of the held-out stays."""

    def __init__(
        self,
        tasks: dict[str, Task],
        real: Sample,
        held_out: Sample,
        layout: Layout,
        labels: Labels,
        seed: int,
        min_persons: int,
    ):
        self._all, self._layout, self._labels = tasks, layout, labels
        self._persons, self._min_persons = held_out.persons, min_persons
        self._weights = resampling_weights(held_out.persons, seed)
        self._truth = {name: task_labels(task, held_out, layout, labels) for name, task in tasks.items()}
        self.tasks = {
            name: task
            for name, task in tasks.items()
            if self._has_enough_labels(self._truth[name], held_out.persons, _FEWEST_TEST_LABELS)
            and self._has_enough_labels(task_labels(task, real, layout, labels), real.persons, _FEWEST_TRAINING_LABELS)
        }

    def sit(self, predictor: Predictor, trainers: dict[str, Sample], until: float) -> tuple[Figures, Figures]:
        """The means over tasks (AUROC, the paper's micro AUROC, and the gap to real), and each task's AUROC."""
        by_task: Figures = {name: {side: Figure(note=TOO_FEW) for side in trainers} for name in self._all}
        macro: dict[str, list[Floats]] = {side: [] for side in trainers}
        micro: dict[str, list[Floats]] = {side: [] for side in trainers}
        for side, sample in trainers.items() if self.tasks else ():
            labels = [task_labels(task, sample, self._layout, self._labels) for task in self.tasks.values()]
            inputs = sample.until(until)
            predictions = predictor.predict(inputs, labels, [task.classes for task in self.tasks.values()])
            for name, learnt, chances in zip(self.tasks, labels, predictions, strict=True):
                # A side without the labels counts as chance in the mean: leaving the task out would flatter it.
                usable = self._has_enough_labels(learnt, sample.persons, _FEWEST_IN_A_CLASS)
                scores = self._scores(self._truth[name], chances if usable else np.zeros_like(chances))
                macro[side].append(scores[0])
                micro[side].append(scores[1])
                by_task[name][side] = Figure.of(scores[0]) if usable else Figure(note=TOO_FEW)
        means = {side: mean_of(rows) for side, rows in macro.items()}
        figures = {
            "auroc": {side: Figure.of(mean, absent=TOO_FEW) for side, mean in means.items()},
            "micro_auroc": {side: Figure.of(mean_of(rows), absent=TOO_FEW) for side, rows in micro.items()},
            "gap": {
                side: Figure.of(means["real"] - mean, (-1, 1), TOO_FEW)
                for side, mean in means.items()
                if side != "real"
            },
        }
        return figures, by_task

    def _scores(self, truth: NDArray[np.int64], chances: Floats) -> tuple[Floats, Floats]:
        """One class against the rest: the mean over the well-filled classes, and all classes pooled."""
        classes = self._select_classes(truth, self._persons)
        chances, weights, truth = chances[truth != MISSING], self._weights[truth != MISSING], truth[truth != MISSING]
        macro = mean_of([auroc(chances[:, c], truth == c, weights) for c in classes])
        if chances.shape[1] == 2:
            return macro, macro
        present = np.unique(truth)
        return macro, auroc(
            chances[:, present].ravel(), (truth[:, None] == present).ravel(), weights.repeat(len(present), 0)
        )

    def _select_classes(self, labels: NDArray[np.int64], persons: NDArray[np.int64]) -> list[int]:
        """The classes with enough stays and enough persons."""
        classes = np.flatnonzero(np.bincount(labels[labels != MISSING]) >= _FEWEST_IN_A_CLASS).tolist()
        return [label for label in classes if count_persons(persons[labels == label]) >= self._min_persons]

    def _has_enough_labels(self, labels: NDArray[np.int64], persons: NDArray[np.int64], min_count: int) -> bool:
        return bool((labels != MISSING).sum() >= min_count and len(self._select_classes(labels, persons)) >= 2)
