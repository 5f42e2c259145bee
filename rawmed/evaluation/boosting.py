"""XGBoost, as every metric here uses it."""

from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from rawmed.evaluation.figures import Floats

_LARGEST = float(np.finfo(np.float32).max)


def matrix(features: Floats, labels: NDArray | None = None, categorical: list[bool] | None = None) -> xgboost.DMatrix:
    kinds = ["c" if is_category else "q" for is_category in categorical] if categorical else None
    return xgboost.DMatrix(
        features.clip(-_LARGEST, _LARGEST), labels, feature_types=kinds, enable_categorical=True, nthread=1
    )


def fit(training: xgboost.DMatrix, trees: int, seed: int, **settings: Any) -> xgboost.Booster:
    """One thread a model: the data are small, so it is quicker to fit several models side by side."""
    return xgboost.train({"seed": seed, "nthread": 1, "verbosity": 0, **settings}, training, trees)


def class_probabilities(
    features: Floats,
    labels: NDArray[np.int64],
    test: Floats,
    classes: int,
    trees: int,
    seed: int,
    categorical: list[bool] | None = None,
    **settings: Any,
) -> Floats:
    """[test rows, classes]. A class that training lacks gets no probability."""
    seen, compact = np.unique(labels, return_inverse=True)
    probabilities = np.zeros((len(test), classes))
    if len(seen) < 2:
        probabilities[:, seen] = 1
        return probabilities
    objective = (
        {"objective": "binary:logistic"} if len(seen) == 2 else {"objective": "multi:softprob", "num_class": len(seen)}
    )
    model = fit(matrix(features, compact, categorical), trees, seed, **objective, **settings)
    predicted = model.predict(matrix(test, None, categorical))
    probabilities[:, seen] = np.stack([1 - predicted, predicted], 1) if len(seen) == 2 else predicted
    return probabilities
