"""Persons with visits as the `Records` that the attacks read. A person is the set of all their codes."""

import numpy as np
from scipy import sparse

from rawmed.evaluation.results import Metrics
from rawmed.privacy.attacks.records import Records, count_by_feature
from rawmed.privacy.attacks.suite import DATASET_NAMES, SAMPLE_FACTOR, add_attack_results
from rawmed.visits.evaluation.sides import Sides

_MAX_KNOWN_CODES = 100


def run_visit_attacks(sides: Sides, metrics: Metrics) -> None:
    max_count = SAMPLE_FACTOR * sides.spec.evaluate.max_stays
    samples = [sides.sample(name, max_count).pooled for name in DATASET_NAMES]
    codes = sparse.vstack(samples, "csr")
    counts = count_by_feature(sparse.vstack(samples[:2], "csr"))
    ranked_codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    known_codes, hidden_codes = np.split(ranked_codes, [min(_MAX_KNOWN_CODES, len(ranked_codes) // 4 + 1)])
    records = Records(
        person_ids=np.arange(codes.shape[0]),
        facts=codes,
        values=codes,
        cells=None,
        bins=codes,
        grid=None,
        known_facts=codes[:, known_codes],
        hidden_items=codes[:, hidden_codes],
        attributes=np.zeros((codes.shape[0], 0), np.int64),
    )
    add_attack_results(metrics, records, [sample.shape[0] for sample in samples])
