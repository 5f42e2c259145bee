"""Item inference: given a record's facts about common items, predict its other items from the nearest output record."""

import numpy as np

from rawmed.privacy.attacks.records import Floats, Records, find_nearest
from rawmed.privacy.attacks.targets import Targets


def score_item_inference(targets: Targets, output: Records) -> Floats:
    """Each person's term in the linearized micro F1: the mean over members, or over non-members, is their F1."""
    records = targets.records
    nearest_indices, similarities = find_nearest(records.known_facts, output.known_facts)
    predicted, has_match = output.hidden_items[nearest_indices], similarities > 0
    hit_counts = records.sum_by_person((records.hidden_items * predicted).sum(1) * has_match)
    item_counts = records.sum_by_person(records.hidden_items.sum(1) + predicted.sum(1) * has_match)
    terms = np.zeros(records.person_count)
    for mask in (targets.member_mask, ~targets.member_mask):
        if mean_count := item_counts[mask].mean():
            f1 = 2 * hit_counts[mask].mean() / mean_count
            terms[mask] = f1 + (2 * hit_counts[mask] - f1 * item_counts[mask]) / mean_count
    return terms
