"""Can a model tell whole synthetic stays from real ones?"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from rawmed.cohort.layout import MINUTE, STAY
from rawmed.evaluation.boosting import fit, matrix
from rawmed.evaluation.figures import Figure, Floats, auroc, resampling_weights
from rawmed.evaluation.sample import Code, Sample
from rawmed.evaluation.suppression import count_persons

_MOST_STAYS, _FEWEST_STAYS, _ITEMS, _FOLDS = 3000, 15, 80, 3
_AGGREGATES = ("count", "mean", "sd", "last")
_WHOLE_STAY = ("number of events", "number of distinct times", "first time", "last time")


class Giveaway(NamedTuple):
    code: Code | None
    aggregate: str
    share: float  # of the trees' total gain


def discriminate(real: Sample, other: Sample, seed: int, min_persons: int) -> tuple[Figure, list[Giveaway]]:
    """The cross-validated AUROC, and the features that give the other stays away."""
    count = min(len(real), len(other), _MOST_STAYS)
    if count < _FEWEST_STAYS or min(count_persons(s.persons[:count]) for s in (real, other)) < min_persons:
        return Figure(note="too few stays to tell"), []
    codes = real.readings.commonest(_ITEMS)
    features = np.vstack([_features(sample.first(count), codes) for sample in (real, other)])
    is_other, folds = np.arange(2 * count) >= count, np.tile(np.arange(count) % _FOLDS, 2)
    scores, gains = np.zeros(2 * count), Counter[int]()
    for fold in range(_FOLDS):
        training = matrix(features[folds != fold], is_other[folds != fold])
        model = fit(training, 100, seed, objective="binary:logistic", max_depth=4, eta=0.15)
        scores[folds == fold] = model.predict(matrix(features[folds == fold]))
        gains.update({int(name[1:]): gain for name, gain in model.get_score(importance_type="total_gain").items()})
    names = [(code, aggregate) for aggregate in _AGGREGATES for code in codes] + [(None, name) for name in _WHOLE_STAY]
    giveaways = [Giveaway._make([*names[feature], gain / gains.total()]) for feature, gain in gains.most_common()]
    return Figure.of(auroc(scores, is_other, resampling_weights(np.arange(2 * count), seed))), giveaways


def _features(sample: Sample, codes: list[Code]) -> Floats:
    summary = sample.readings.of_codes(codes).summary(len(sample))
    stays, minutes = sample.column(STAY), sample.column(MINUTE)
    timed = np.isfinite(minutes)
    moments = np.unique(np.stack([stays[timed], minutes[timed]], 1), axis=0)[:, 0].astype(np.int64)
    first, last = np.full((2, len(sample)), np.nan)
    np.fmin.at(first, stays, minutes)
    np.fmax.at(last, stays, minutes)
    counts = [np.bincount(owners, minlength=len(sample)) for owners in (stays, moments)]
    return np.column_stack([*(summary[name] for name in _AGGREGATES), *counts, first, last])
