"""Small-cell suppression: no statistic in the report rests on fewer than `privacy.min_persons` real persons.

A person count of 0 is never suppressed, since a statistic of nobody discloses nobody's record.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rawmed.evaluation.figures import Figure
from rawmed.evaluation.results import Metrics

SUPPRESSED_NOTE = "too few persons to show"
_ATTACK_FIGURES = ("membership_auroc", "membership_accuracy", "attribute_advantage", "stay_attribute_advantage")
_ROUND_FACTORS = (1, 2, 5, 10)
_STEPS_PER_RANGE = 10


def count_persons(person_indices: ArrayLike) -> int:
    return len(np.unique(person_indices))


def is_small_cell(person_count: int, min_persons: int) -> bool:
    return 0 < person_count < min_persons


def get_min_count(*person_counts: int) -> int:
    """The person count of a statistic that combines several groups: that of the smallest non-empty one."""
    return min(filter(None, person_counts), default=0)


def select_suppressed(person_counts: ArrayLike, min_persons: int) -> NDArray[np.bool_]:
    """The mask of the cells to suppress, among cells whose sum or mean is published.

    The smallest other cell is suppressed along with the small ones, or their sum would follow by subtraction.
    """
    counts = np.asarray(person_counts, np.int64)
    mask, candidates = (counts > 0) & (counts < min_persons), np.flatnonzero(counts >= min_persons)
    if mask.any() and len(candidates):
        mask[candidates[counts[candidates].argmin()]] = True
    return mask


def suppress_figures(metrics: Metrics, names: Iterable[str], dataset_name: str, person_count: int) -> None:
    """Suppress the figures `names` of `dataset_name` if `person_count` is too small."""
    for name in names if is_small_cell(person_count, metrics.min_persons) else ():
        if metrics.figure(name, dataset_name).value is not None:
            metrics.figures[name][dataset_name] = Figure(note=SUPPRESSED_NOTE)


def suppress_held_out(metrics: Metrics) -> None:
    """Suppress what rests on too few held-out persons. Call it after the verdicts, which it must not weaken."""
    person_count, min_persons = metrics.held_out_persons, metrics.min_persons
    suppress_figures(metrics, metrics.figures, "held_out", person_count)
    close_count = math.ceil((metrics.figure("close_share", "held_out").value or 0) * person_count - 1e-9)
    suppress_figures(metrics, ["close_share"], "held_out", close_count)
    # The attacks' `held_out` reference has half of the held-out persons as its non-members.
    for dataset_name, count in (
        ("synthetic", person_count),
        ("protected", person_count),
        ("held_out", person_count // 2),
    ):
        suppress_figures(metrics, _ATTACK_FIGURES, dataset_name, count)
    for attack in metrics.attacks:
        counts = attack.member_count, attack.non_member_count
        if is_small_cell(get_min_count(*counts), min_persons):
            attack.score, attack.tpr_at_1_fpr = Figure(note=SUPPRESSED_NOTE), None
            attack.null_sd = attack.threshold = None
            attack.member_count, attack.non_member_count = (count * (count >= min_persons) for count in counts)
    if is_small_cell(person_count, min_persons):
        metrics.held_out_persons = metrics.stays["held_out"] = 0


def get_round_step(min_step: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `min_step` (> 0)."""
    power = 10.0 ** math.floor(math.log10(min_step))
    return next(factor * power for factor in _ROUND_FACTORS if factor * power >= min_step * (1 - 1e-9))


def round_outward(low: float, high: float) -> tuple[float, float]:
    """A range of round numbers that contains [`low`, `high`], whose ends are each one person's exact value."""
    step = get_round_step(((high - low) or abs(high) or 1) / _STEPS_PER_RANGE)
    return math.floor(low / step + 1e-9) * step + 0.0, math.ceil(high / step - 1e-9) * step + 0.0
