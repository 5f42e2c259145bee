"""The frequency attack: a rare feature is more frequent in the output if a member has it."""

import numpy as np
from scipy import sparse

from rawmed.privacy.attacks.records import Floats, Records, count_by_feature
from rawmed.privacy.attacks.targets import Targets

_MAX_REFERENCE_COUNT = 1  # a feature that more reference persons have is not rare
_PSEUDOCOUNT = 0.5


def score_value_frequency(targets: Targets, output: Records) -> Floats:
    return _score_frequency(targets, targets.records.values, output.values)


def score_cell_frequency(targets: Targets, output: Records) -> Floats:
    return _score_frequency(targets, targets.records.cells, output.cells)


def _score_frequency(targets: Targets, real_features: sparse.csr_array, output_features: sparse.csr_array) -> Floats:
    """[person_count, reference_count]: the mean log of output over reference frequency of a person's rare features."""
    features = targets.records.merge_by_person(real_features)
    output_log_frequencies = _smooth_log_frequencies(count_by_feature(output_features), output_features.shape[0])
    scores = np.zeros(targets.reference_masks.shape)
    for reference_index, reference_mask in enumerate(targets.reference_masks.T):
        reference_counts = count_by_feature(features[reference_mask])
        rare_mask = reference_counts <= _MAX_REFERENCE_COUNT
        log_ratios = output_log_frequencies - _smooth_log_frequencies(reference_counts, reference_mask.sum())
        sums, rare_counts = (features @ np.stack([log_ratios * rare_mask, rare_mask], 1)).T
        scores[:, reference_index] = sums / rare_counts.clip(min=1)
    # Rounding keeps the order of summation from breaking ties.
    return scores.round(9)


def _smooth_log_frequencies(counts: np.ndarray, total_count: int) -> Floats:
    return np.log((counts + _PSEUDOCOUNT) / (total_count + 2 * _PSEUDOCOUNT))
