"""The MEDS-Tab style of representation: aggregates of each code over windows that end at the prediction time."""

import numpy as np
from numpy.typing import NDArray

from rawmed.cluster.tasks import run_in_threads
from rawmed.evaluation.boosting import class_probabilities
from rawmed.evaluation.figures import Floats
from rawmed.evaluation.sample import Code, Sample

_MOST_CODES = 200
_WINDOW_SHARES = (1 / 3, 1)  # of the input
_AGGREGATES = ("count", "mean", "min", "max", "last")
_TREES = 60


class TabularModel:
    def __init__(self, real: Sample, test: Sample, middle: float, seed: int) -> None:
        """The samples hold only input events."""
        self._middle, self._seed = middle, seed
        self._codes = _informative_codes(real)
        # Columns that real stays never fill, such as the mean of a category, are left out.
        self._used = np.isfinite(self._features(real.first(2000))).any(0)
        self._test = self._features(test)[:, self._used]

    def predict(self, inputs: Sample, labels: list[NDArray[np.int64]], classes: list[int]) -> list[Floats]:
        """For each task, the test stays' class probabilities after training on `inputs`."""
        features = self._features(inputs)[:, self._used]
        if not features.shape[1]:
            return [np.zeros((len(self._test), count)) for count in classes]

        def fitted(truth: NDArray[np.int64], count: int) -> Floats:
            settings = {"max_depth": 3, "eta": 0.1, "colsample_bytree": 0.3, "max_bin": 32}
            return class_probabilities(
                features[truth >= 0], truth[truth >= 0], self._test, count, _TREES, self._seed, None, **settings
            )

        return run_in_threads(fitted, list(zip(labels, classes, strict=True)))

    def _features(self, sample: Sample) -> Floats:
        cells, blocks = sample.cells.of_codes(self._codes), []
        for share in _WINDOW_SHARES:
            summary = (cells if share == 1 else cells.where(cells.minutes > self._middle * (1 - share))).summary(
                len(sample)
            )
            summary["count"][summary["count"] == 0] = np.nan
            blocks += [summary[name].astype(np.float32) for name in _AGGREGATES]
        return np.hstack(blocks)


def _informative_codes(real: Sample) -> list[Code]:
    """The commonest codes, without those that only restate their item, such as its one unit."""
    cells = real.cells
    counts = dict(zip(cells.names, np.bincount(cells.codes, minlength=len(cells.names)), strict=True))
    restating = {
        code
        for code, count in counts.items()
        if code.category and count > 0.9 * counts.get(Code(code.table, code.item), np.inf)
    }
    return [code for code in cells.commonest() if code not in restating][:_MOST_CODES]
