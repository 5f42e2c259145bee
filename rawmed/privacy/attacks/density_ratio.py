"""The density-ratio attack: near a member, the output is denser than the attacker's reference.

Numbers are binned, so it detects records that were reproduced with noise, where no exact value matches.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rawmed.privacy.attacks.records import Floats, Records, count_by_feature
from rawmed.privacy.attacks.targets import Targets

_EMBEDDING_SIZE = 512
_BATCH_SIZE = 512
_MIN_SQUARED_DISTANCE = 1e-3


def score_density_ratio(targets: Targets, output: Records) -> Floats:
    """[person_count, reference_count]: the log ratio of nearest-neighbour density estimates, up to a factor."""
    records = targets.records
    real_vectors, output_vectors = _embed_records(records.bins, output.bins, targets.seed)
    held_out_mask = ~targets.member_mask[records.person_indices]
    held_out_vectors = real_vectors[held_out_mask]
    reference_masks = targets.reference_masks[records.person_indices[held_out_mask]].T
    log_ratios = np.zeros((len(records), len(reference_masks)))
    for start in range(0, len(records), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        output_log_distances = _compute_log_distances(output_vectors @ real_vectors[batch].T)
        held_out_cosines = held_out_vectors @ real_vectors[batch].T
        for reference_index, mask in enumerate(reference_masks):
            log_ratios[batch, reference_index] = _compute_log_distances(held_out_cosines[mask]) - output_log_distances
    return records.max_by_person(log_ratios)


def _compute_log_distances(cosines: NDArray[np.float32]) -> NDArray[np.float32]:
    """For each column, the log squared distance to the nearest row's unit vector."""
    # Rounding keeps floating-point error from ordering identical records by their index.
    return np.log((2 - 2 * cosines.max(0, initial=-1)).round(4).clip(min=_MIN_SQUARED_DISTANCE))


def _embed_records(real_bins: sparse.csr_array, output_bins: sparse.csr_array, seed: int) -> list[NDArray[np.float32]]:
    """Unit vectors of inverse document frequencies, reduced to `_EMBEDDING_SIZE` by a count sketch."""
    generator, counts = np.random.default_rng(seed), count_by_feature(real_bins)
    weights = np.log((real_bins.shape[0] + 1) / (counts + 1)) * generator.choice([-1, 1], len(counts))
    # Frequent features get separate dimensions.
    dimensions = np.argsort(-counts, kind="stable").argsort() % _EMBEDDING_SIZE
    projection = sparse.csr_array(
        (weights.astype(np.float32), (np.arange(len(counts)), dimensions)), (len(counts), _EMBEDDING_SIZE)
    )
    vectors = [(bins @ projection).toarray() for bins in (real_bins, output_bins)]
    return [array / np.linalg.norm(array, axis=1, keepdims=True).clip(min=1e-9) for array in vectors]
