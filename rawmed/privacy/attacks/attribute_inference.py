"""Attribute inference: given half of a stay's attributes, predict the others from the nearest output record."""

import numpy as np
from scipy import sparse

from rawmed.privacy.attacks.records import Floats, Records, build_matrix, find_nearest
from rawmed.privacy.attacks.targets import Targets


def score_attribute_inference(targets: Targets, output: Records, with_events: bool) -> Floats:
    """Each person's fraction of correctly predicted attributes. Each half of the attributes is hidden in turn."""
    records, attribute_count = targets.records, output.attributes.shape[1]
    category_count = max(records.attributes.max(), output.attributes.max()) + 2  # null is a category
    correct_counts = np.zeros(len(records))
    for parity in range(min(2, attribute_count)):
        hidden_mask = np.arange(attribute_count) % 2 == parity
        known_features = []
        for dataset in (records, output):
            categories = dataset.attributes[:, ~hidden_mask] + 1
            record_indices, column_indices = np.indices(categories.shape)
            features = build_matrix(
                record_indices.ravel(),
                (column_indices * category_count + categories).ravel(),
                (len(dataset), attribute_count * category_count),
            )
            known_features.append(sparse.hstack([features, dataset.facts], "csr") if with_events else features)
        actual = records.attributes[:, hidden_mask]
        predicted = output.attributes[find_nearest(*known_features)[0]][:, hidden_mask]
        correct_counts += ((predicted == actual) & (actual >= 0)).sum(1)
    return records.sum_by_person(correct_counts / attribute_count) / np.bincount(records.person_indices)
