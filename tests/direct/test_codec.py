import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rawmed.codecs.direct.codec import DirectCodec
from rawmed.codecs.direct.fitting import learn_codec
from rawmed.codecs.direct.numbers import BINS, bin_numbers
from rawmed.codecs.direct.slots import AS_LAST, FIRST_COPY
from rawmed.codecs.events import EncodedEvents
from rawmed.cohort.layout import PERSON, STAY, Column, Role, Table
from rawmed.models.direct.fitting import source_resolution
from rawmed.spec.settings import Privacy

NAMES = ["item", "result", "again"]
KINDS = ["category", "mixed", "mixed"]
TABLE = Table(
    name="lab",
    item="item",
    value="result",
    columns=[
        Column(name=n, sql_type="VARCHAR", role=Role.GENERATED, kind=k) for n, k in zip(NAMES, KINDS, strict=True)
    ],
)
cells = (
    st.none()
    | st.sampled_from(["<0.1", "NEG", "1-2", "007", "=A1"])
    | st.integers(-50, 5000).map(lambda n: f"{n / 100:.2f}")
)


def arrow(rows, stays=None):
    table = pa.table([pa.array(column, pa.string()) for column in zip(*rows, strict=True)], NAMES)
    stays = pa.array(np.arange(len(rows)) if stays is None else stays)
    return table.append_column(STAY, stays).append_column(PERSON, stays)


@given(st.lists(st.tuples(st.sampled_from(["pH", "Na", None]), cells, cells), min_size=1, max_size=30))
def test_training_events_come_back_with_their_spelling(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("codec")
    learn_codec([TABLE], [arrow(rows)], Privacy()).save(folder)
    codec = DirectCodec.load(folder)
    decoded = codec.decode(codec.encode(0, arrow(rows)), np.zeros(len(rows))).tables[0]
    assert decoded.select(NAMES).equals(arrow(rows).select(NAMES))


@given(st.lists(st.integers(-300, 3000), min_size=1, max_size=200))
def test_bins_keep_the_range_the_precision_and_the_order(tenths):
    numbers = np.array(tenths) / 10
    values, shares, bins = bin_numbers(numbers, np.arange(len(numbers)), Privacy())
    assert numbers.min() <= values[0] <= values[-1] <= numbers.max()
    assert np.array_equal(np.round(values, 1), values)
    assert shares.sum() == pytest.approx(1)
    assert 0 <= bins[0] <= bins[-1] < BINS
    assert (np.diff(bins) >= 0).all()


def test_bins_stay_in_range_when_rare_numbers_lie_far_from_the_shared_ones():
    numbers = np.concatenate([np.arange(100, 200).repeat(30), np.random.default_rng(0).normal(100, 0.2, 9000).round(3)])
    _, shares, bins = bin_numbers(numbers, np.arange(len(numbers)), Privacy())
    assert bins.max() < BINS
    assert shares.min() > 1e-9


def test_equalities_that_hold_become_copy_tokens():
    rows = [("Weight", str(50 + stay), str(50 + stay)) for stay in range(20) for _ in range(4)]
    codec = learn_codec([TABLE], [arrow(rows, np.repeat(np.arange(20), 4))], Privacy())
    result, again = (arrays.counts[0] / arrays.counts[0].sum() for arrays in codec.arrays)
    assert result[AS_LAST] == pytest.approx(3 / 4, abs=0.01)
    assert again[FIRST_COPY] > 0.99


def test_given_rows_cannot_hand_the_model_a_withheld_value():
    codec = learn_codec(
        [TABLE],
        [arrow([("pH", "7.3", "NEG"), ("pH", "7.5", "NEG"), ("Na", "140", "POS"), ("[rare]", None, None)])],
        Privacy(min_persons=1),
    )
    codec.vocabulary.tables[0] = TABLE.model_copy(deep=True)
    codec.vocabulary.tables[0].columns[0].marker = "[rare]"
    codes = codec.encode_given(0, arrow([("pH", "140", "POS"), ("Unheard of", "7.3", "NEG")]))[1]
    decoded = codec.decode(codes, np.zeros(2)).tables[0].select(NAMES).to_pylist()
    assert [tuple(row.values()) for row in decoded] == [("pH", "7.5", None), ("[rare]", None, None)]


@pytest.mark.parametrize(
    ("minutes", "step"),
    [([0, 7, 67], 1), ([60, 180, 240], 60), ([0.3, 5.3, 6.3], 1), ([0, 0.25, 1.75], 0.25), ([np.nan] * 3, 1)],
)
def test_time_keeps_the_sources_resolution(minutes, step):
    events = EncodedEvents(np.zeros(3, np.int64), np.array(minutes, float), np.zeros(3), np.zeros((3, 1)))
    assert source_resolution(events, 720) == step
