import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from rawmed.codecs.latent.resampling import resample_table
from rawmed.cohort.layout import PERSON, Column, Role, Table
from rawmed.spec.settings import Privacy
from rawmed.statistics.numbers import find_ranges, fit_distribution, resample_numbers

series = st.lists(st.tuples(st.integers(-300, 3000), st.integers(0, 60)), min_size=1, max_size=300)
DISTRIBUTIONS = {
    "skewed": lambda rng: rng.lognormal(3, 1, 4000).round(2),
    "bimodal": lambda rng: np.r_[rng.normal(40, 4, 2500), rng.normal(70, 6, 1500)].round(2),
    "signed": lambda rng: rng.normal(-1, 4, 4000).round(2),
    "zero-inflated": lambda rng: np.r_[np.zeros(2000), rng.gamma(2, 100, 2000).round(1)],
    "two units": lambda rng: np.r_[rng.uniform(0.2, 1, 2000), rng.uniform(21, 100, 2000)].round(3),
}


@given(series, st.sampled_from([1e-4, 0.1, 1, 1000]))
def test_ranges_stay_within_values_that_enough_persons_reach(pairs, scale):
    numbers, persons = np.array(pairs).T
    numbers = (numbers * scale).round(6).astype(float)
    for start, stop, low, high in find_ranges(numbers, persons, Privacy()):
        assert start <= low <= high <= stop
        assert len(set(persons[numbers >= high])) >= 5
        assert len(set(persons[numbers <= low])) >= 5


@given(series, st.sampled_from([1e-4, 0.1, 1, 1000]))
def test_distribution_is_normalized_and_keeps_the_range(pairs, scale):
    numbers, persons = np.array(pairs).T
    numbers = (numbers * scale).round(6).astype(float)
    values, probabilities = fit_distribution(numbers, persons, Privacy())
    assert numbers.min() <= values[0] <= values[-1] <= numbers.max()
    assert (np.diff(values) > 0).all()
    assert (probabilities > 0).all()
    assert probabilities.sum() == pytest.approx(1)
    assert np.allclose(values / scale, (values / scale).round())


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_resampling_keeps_the_distribution_and_the_order(name):
    numbers = np.sort(DISTRIBUTIONS[name](np.random.default_rng(0)))
    resampled = resample_numbers(numbers, np.arange(len(numbers)), Privacy())
    assert ks_2samp(resampled, numbers).statistic < 0.025
    assert np.corrcoef(resampled.argsort(stable=True), np.arange(len(numbers)))[0, 1] > 0.999


def test_member_values_are_no_more_probable_than_their_neighbours():
    rng = np.random.default_rng(0)
    numbers = np.r_[rng.normal(200, 40, 300).round(), np.full(200, 237.0), np.full(25, 150.0)]
    persons = np.r_[np.arange(300), np.full(200, 300), 301 + np.arange(25)]  # one person has 237 in 200 rows
    probabilities = dict(zip(*fit_distribution(numbers, persons, Privacy()), strict=True))
    assert probabilities[150] >= 25 / len(numbers)
    assert probabilities[237] < 1.1 * probabilities[238]
    members = [probabilities[value] / probabilities[value + 1] for value in range(160, 235) if value in numbers]
    assert np.abs(np.log(members)).max() < 0.1


def test_no_probability_falls_in_a_wide_gap():
    numbers = DISTRIBUTIONS["two units"](np.random.default_rng(0))
    values, _ = fit_distribution(numbers, np.arange(len(numbers)), Privacy())
    assert not ((values > 1) & (values < 21)).any()


def test_latent_resampling_replaces_rare_numbers_and_keeps_restated_columns():
    columns = [Column(name=name, sql_type="VARCHAR", role=Role.GENERATED, kind="mixed") for name in ("value", "text")]
    cells = [f"{number:.2f}" for number in np.random.default_rng(0).normal(50, 10, 200)]
    rows = pa.table({"value": [*cells, None], "text": ["<1", *cells[1:], "NEG"], PERSON: np.arange(201)})
    result = resample_table(Table(name="labs", columns=columns), rows, Privacy()).to_pydict()
    assert len(set(result["value"]) & set(cells)) < 25
    assert result["text"] == ["<1", *result["value"][1:-1], "NEG"]
    assert {len(cell.partition(".")[2]) for cell in result["value"][:-1]} == {2}
