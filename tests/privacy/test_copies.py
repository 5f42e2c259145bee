"""The copy filter's limits and the report's copy check, on cohorts with duplicates and with low entropy."""

import numpy as np
import pyarrow as pa
import pytest

from rawmed.evaluation.copying import find_copies
from rawmed.tables.copies import CopyLimits
from rawmed.tables.facts import Facts, Neighbours

PROTOCOL = list(range(-12, 0))


def sample_stays(stay_count, seed, fact_count=16, vocabulary_size=400):
    return np.random.default_rng(seed).integers(0, vocabulary_size, (stay_count, fact_count)).tolist()


def build_facts(stays):
    stay_indices = np.repeat(np.arange(len(stays)), [len(stay) for stay in stays])
    return Facts(stay_indices, pa.chunked_array([[str(fact) for stay in stays for fact in stay]]))


def count_copies(training, held_out, released):
    copies = find_copies(
        build_facts(training), build_facts(held_out), len(held_out), [lambda: build_facts(released)], len(released)
    )
    return copies.exact, copies.near, copies.too_many_close


def filter_stays(training, held_out, drawn):
    index = Neighbours(build_facts(training))
    return CopyLimits.of(index.nearest(build_facts(held_out))).exceeded_by(index.nearest(build_facts(drawn)))


TRAINING, HELD_OUT, INDEPENDENT = sample_stays(800, 0), sample_stays(200, 1), sample_stays(2000, 2)
REPEATED_STAYS = {  # appended to the training and the held-out split
    "none": ([], []),
    "one duplicate": ([], TRAINING[:1]),
    "many duplicates": ([], TRAINING[:100]),
    "near duplicate": ([], [TRAINING[0][:-1]]),
    "ten registrations": (TRAINING[:1] * 8, TRAINING[:1]),
    "common protocol": ([PROTOCOL] * 200, [PROTOCOL] * 50),
}


@pytest.mark.parametrize("case", REPEATED_STAYS)
def test_repeated_stays_do_not_hide_copies(case):
    training, held_out = TRAINING + REPEATED_STAYS[case][0], HELD_OUT + REPEATED_STAYS[case][1]
    copies = [*TRAINING[200:203], [*TRAINING[203][:-1], 999]]
    assert count_copies(training, held_out, INDEPENDENT) == (0, 0, False)
    assert count_copies(training, held_out, INDEPENDENT + copies) == (3, 1, False)
    assert np.flatnonzero(filter_stays(training, held_out, copies + INDEPENDENT)).tolist() == [0, 1, 2, 3]


def test_duplicates_of_short_stays_do_not_hide_copies():
    training, held_out, independent = (sample_stays(count, seed, 8) for seed, count in enumerate((800, 200, 1000)))
    assert count_copies(training, held_out + training[:5], independent + training[100:125])[0] >= 20
    assert filter_stays(training, held_out + training[:5], training[100:125]).all()


def test_copy_of_held_out_stay_is_counted():
    assert count_copies(TRAINING, HELD_OUT, INDEPENDENT + HELD_OUT[:1]) == (1, 0, False)


def test_real_stay_appended_to_synthetic_stay_is_counted():
    assert count_copies(TRAINING, HELD_OUT, [INDEPENDENT[0] + TRAINING[0], *INDEPENDENT[1:]]) == (0, 1, False)


@pytest.mark.parametrize(("fact_count", "vocabulary_size"), [(1, 2000), (3, 10), (4, 40), (30, 14), (14, 24)])
def test_chance_matches_in_low_entropy_cohort_are_not_copies(fact_count, vocabulary_size):
    training, held_out, independent = (
        sample_stays(count, seed, fact_count, vocabulary_size) for seed, count in enumerate((800, 200, 10_000))
    )
    assert count_copies(training, held_out, independent) == (0, 0, False)
    assert filter_stays(training, held_out, independent).mean() < 0.02


def test_filter_keeps_ordinary_stays_with_few_held_out_stays():
    assert not filter_stays(TRAINING, HELD_OUT[:3], INDEPENDENT).any()
