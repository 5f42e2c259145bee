"""The papers' membership attack: the half of the persons nearest to an output record are predicted to be members."""

import numpy as np

from rawmed.privacy.attacks.records import Floats, Records, find_nearest
from rawmed.privacy.attacks.targets import Targets


def score_hamming(targets: Targets, output: Records) -> Floats:
    """Minus each person's lowest Hamming distance between the event grids of one of their records and an output's."""
    assert targets.records.grid is not None and output.grid is not None
    return targets.records.max_by_person(find_nearest(targets.records.grid, output.grid, jaccard=False)[1])


def predict_members(scores: Floats, targets: Targets) -> Floats:
    """1 above the median score and 0 below it. Members and non-members have equal weight in the median."""
    percentiles = np.zeros(len(scores))
    for group_mask in (targets.member_mask, ~targets.member_mask):
        sorted_scores = np.sort(scores[group_mask])
        doubled_ranks = np.searchsorted(sorted_scores, scores, "left") + np.searchsorted(sorted_scores, scores, "right")
        percentiles += doubled_ranks / (4 * len(sorted_scores))
    return (np.sign(percentiles - 0.5) + 1) / 2
