"""Each attack against a generator that leaks in its way, on an in-memory cohort of one stay per person."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from rawmed.cohort.layout import MINUTE, STAY, Column, Role, Table
from rawmed.privacy.attacks.records import find_nearest
from rawmed.privacy.attacks.statistics import compare_means, compare_percentiles, compute_percentiles, compute_tpr
from rawmed.privacy.attacks.stay_records import build_stay_records
from rawmed.privacy.attacks.suite import run_attacks
from rawmed.privacy.attacks.targets import Targets

MEMBER_COUNT, HELD_OUT_COUNT, ITEM_COUNT = 800, 200, 40
LABS = Table(
    name="labs",
    columns=[Column(name=name, sql_type="DOUBLE", role=Role.GENERATED) for name in ("item", "value", "volume")],
    item="item",
    value="value",
)
WIDE_LABS = LABS.model_copy(update={"item": None, "value": None})


def sample_cohort(person_count, seed):
    """Events and attributes. Every tenth person has values with a wider spread."""
    generator = np.random.default_rng(seed)
    stays, items = np.nonzero(generator.random((person_count, ITEM_COUNT)) < np.linspace(0.9, 0.1, ITEM_COUNT))
    spreads = np.where(stays % 10 == 0, 40, 10)
    events = pd.DataFrame(
        {
            STAY: stays,
            MINUTE: generator.integers(0, 720, len(stays)).astype(float),
            "item": items.astype(str),
            "value": generator.normal(100, spreads).round(2),
            "volume": generator.normal(500, 100, len(stays)).round(1),
        }
    )
    attributes = pd.DataFrame(generator.integers(0, 20, (person_count, 6)).astype(str)).add_prefix("attribute")
    return events, attributes


REAL_EVENTS, REAL_ATTRIBUTES = sample_cohort(MEMBER_COUNT + HELD_OUT_COUNT, seed=0)
TRAINING_EVENTS, TRAINING_ATTRIBUTES = REAL_EVENTS[REAL_EVENTS[STAY] < MEMBER_COUNT], REAL_ATTRIBUTES[:MEMBER_COUNT]


def build_datasets(events, attributes, table=LABS, person_ids=None):
    real_count = len(REAL_ATTRIBUTES)
    all_events = pd.concat([REAL_EVENTS, events.assign(**{STAY: events[STAY] + real_count})])
    all_attributes = pa.Table.from_pandas(pd.concat([REAL_ATTRIBUTES, attributes]), preserve_index=False)
    all_ids = np.arange(len(all_attributes))
    if person_ids is not None:
        all_ids[:real_count] = person_ids
    records = build_stay_records([table], [pa.Table.from_pandas(all_events)], all_attributes, all_ids, real_count)
    return records.take(np.arange(real_count)), records.take(np.arange(real_count, len(records)))


def run_attack_suite(events, attributes, table=LABS):
    real, output = build_datasets(events, attributes, table)
    results, figures = run_attacks(Targets(real, np.arange(len(real)) < MEMBER_COUNT, seed=0), output)
    return {(result.name, result.population): result for result in results}, figures


def get_failed_names(results, population="all"):
    return {name for (name, key), result in results.items() if key == population and result.outcome == "failed"}


def reuse_training_values(column):
    """An independent cohort in which a quarter of the cells of `column` come from training rows of the same item."""
    events, attributes = sample_cohort(4000, seed=1)
    for item, rows in events.sample(frac=0.25, random_state=0).groupby("item"):
        training_values = TRAINING_EVENTS.loc[TRAINING_EVENTS["item"] == item, column]
        events.loc[rows.index, column] = training_values.sample(len(rows), replace=True, random_state=0).to_numpy()
    return events, attributes


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_independent_output_passes_all_attacks(seed):
    results, figures = run_attack_suite(*sample_cohort(2000, seed))
    assert {result.outcome for result in results.values() if result.population == "all"} == {"passed"}
    assert not get_failed_names(results, "unusual")
    aurocs = [result for result in results.values() if (result.measure, result.population) == ("auroc", "all")]
    assert figures["membership_auroc"].value == max(result.score.value for result in aurocs)
    assert all(result.tpr_at_1_fpr < 0.06 for result in aurocs)


def test_frequency_attack_detects_reused_values():
    results, figures = run_attack_suite(*reuse_training_values("value"))
    assert "frequency" in get_failed_names(results)
    assert figures["membership_auroc"].value >= results["frequency", "all"].score.value > 0.8
    assert results["frequency", "all"].tpr_at_1_fpr > 0.1


def test_cell_frequency_attack_detects_reused_values_in_secondary_column():
    assert get_failed_names(run_attack_suite(*reuse_training_values("volume"))[0]) == {"cell_frequency"}


def test_frequency_attack_covers_wide_table_columns():
    events, attributes = sample_cohort(4000, seed=1)
    events["value"] = TRAINING_EVENTS["value"].sample(len(events), replace=True, random_state=0).to_numpy()
    assert "frequency" in get_failed_names(run_attack_suite(events, attributes, WIDE_LABS)[0])


def test_density_ratio_attack_detects_copies_with_noise():
    noise = np.random.default_rng(1).normal(0, 0.5, len(TRAINING_EVENTS))
    events = TRAINING_EVENTS.assign(value=TRAINING_EVENTS["value"] + noise)
    results, _ = run_attack_suite(events, sample_cohort(MEMBER_COUNT, seed=1)[1])
    assert get_failed_names(results) & {"similarity", "frequency", "density_ratio"} == {"density_ratio"}
    assert results["density_ratio", "all"].tpr_at_1_fpr > 0.9


@pytest.mark.parametrize(
    ("attack_name", "kept_fraction"), [("similarity", 0.3), ("median_split", 1), ("item_inference", 0.8)]
)
def test_attack_detects_partial_copies(attack_name, kept_fraction):
    events = TRAINING_EVENTS.sample(frac=kept_fraction, random_state=0)
    failed_names = get_failed_names(run_attack_suite(events, sample_cohort(MEMBER_COUNT, seed=1)[1])[0])
    assert attack_name in failed_names
    assert "attribute_inference" not in failed_names


def test_attribute_inference_detects_copied_attributes():
    results, figures = run_attack_suite(sample_cohort(MEMBER_COUNT, seed=1)[0], TRAINING_ATTRIBUTES)
    assert "attribute_inference" in get_failed_names(results)
    assert figures["stay_attribute_advantage"].value > 0.5


def test_event_attribute_inference_detects_attribute_copied_with_events():
    attributes = sample_cohort(MEMBER_COUNT, seed=1)[1].assign(attribute0=TRAINING_ATTRIBUTES["attribute0"])
    failed_names = get_failed_names(run_attack_suite(TRAINING_EVENTS, attributes)[0])
    assert failed_names & {"attribute_inference", "event_attribute_inference"} == {"event_attribute_inference"}


def test_leak_of_unusual_persons_alone_sets_membership_auroc():
    events, attributes = sample_cohort(MEMBER_COUNT, seed=1)
    events = pd.concat([events[events[STAY] % 10 != 0], TRAINING_EVENTS[TRAINING_EVENTS[STAY] % 10 == 0]])
    results, figures = run_attack_suite(events, attributes)
    assert get_failed_names(results, "unusual") == {"similarity", "frequency", "cell_frequency", "density_ratio"}
    assert max(result.score.value for result in results.values() if result.population == "all") < 0.65
    assert figures["membership_auroc"].value > 0.85


def test_unusual_persons_do_not_depend_on_membership():
    real, _ = build_datasets(*sample_cohort(10, seed=1))
    masks = [Targets(real, np.arange(len(real)) % divisor > 0, seed=0).unusual_mask for divisor in (2, 5)]
    assert (masks[0] == masks[1]).all()
    assert masks[0].sum() == 100
    assert masks[0][::10].mean() > 0.8


def test_attacks_count_persons_and_need_enough_non_members():
    real, output = build_datasets(*sample_cohort(100, seed=1), person_ids=np.arange(len(REAL_ATTRIBUTES)) // 10)
    results, _ = run_attacks(Targets(real, np.arange(100) < 80, seed=0), output)
    assert {(r.member_count, r.non_member_count) for r in results if r.population == "all"} == {(80, 20)}
    assert {(result.outcome, result.tpr_at_1_fpr) for result in results} == {("inconclusive", None)}


def test_null_sd_matches_spread_over_random_splits():
    real, output = build_datasets(*sample_cohort(100, seed=1))
    real, generator, z_scores = real.take(np.arange(150)), np.random.default_rng(0), []
    for seed in range(60):
        results, _ = run_attacks(Targets(real, generator.permutation(150) >= 30, seed), output)
        z_scores.append([(r.score.value - r.null_mean) / r.null_sd for r in results if r.population == "all"])
    assert np.mean(z_scores, 0) == pytest.approx(0, abs=0.45)
    assert np.std(z_scores, 0) == pytest.approx(1, abs=0.3)


def test_null_moments_match_exact_permutation_distribution():
    values = np.random.default_rng(0).exponential(size=12) ** 2 * -1
    member_mask = np.arange(12) < 9
    permutations = stats.permutation_test(
        (values[member_mask], values[~member_mask]), lambda left, right: left.mean() - right.mean(), vectorized=False
    ).null_distribution
    difference = compare_means(values, member_mask)
    assert (difference.null_sd, difference.null_skewness) == pytest.approx(
        (permutations.std(), stats.skew(permutations))
    )
    assert difference.compute_null_quantile(0.999) > stats.norm.ppf(0.999) * difference.null_sd


def test_auroc_matches_mann_whitney_with_ties():
    member_mask = np.arange(500) < 400
    scores = (np.random.default_rng(0).normal(size=500) + member_mask).round()
    expected = stats.mannwhitneyu(scores[member_mask], scores[~member_mask]).statistic / (400 * 100)
    assert 0.5 + compare_percentiles(compute_percentiles(scores[:, None]), member_mask).value == pytest.approx(expected)


@pytest.mark.parametrize(("leaked_count", "expected"), [(0, 0.01), (100, 0.2575), (400, 1)])
def test_tpr_breaks_ties_at_random(leaked_count, expected):
    scores = (np.arange(600) < leaked_count).astype(float)[:, None]
    assert compute_tpr(compute_percentiles(scores), np.arange(600) < 400) == pytest.approx(expected)


feature_sets = st.lists(st.sets(st.integers(0, 7)), min_size=1, max_size=6)


@given(queries=feature_sets, candidates=feature_sets)
def test_find_nearest_matches_python_sets(queries, candidates):
    matrices = [
        sparse.csr_array(np.array([[index in features for index in range(8)] for features in sets], np.float32))
        for sets in (queries, candidates)
    ]
    similarities = [max(len(query & other) / max(len(query | other), 1) for other in candidates) for query in queries]
    distances = [min(len(query ^ other) for other in candidates) for query in queries]
    assert find_nearest(*matrices)[1] == pytest.approx(similarities)
    assert -find_nearest(*matrices, jaccard=False)[1] == pytest.approx(distances)
