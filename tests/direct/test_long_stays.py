from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from hypothesis import given
from hypothesis import strategies as st

from rawmed.codecs.direct.codec import DirectCodec
from rawmed.cohort.layout import MINUTE, STAY, Table
from rawmed.cohort.rules import Grouping
from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Truncation
from rawmed.models.direct.course import AFTER, LONG_AFTER
from rawmed.models.direct.fitting import ModelPlan
from rawmed.models.direct.history import PHASES
from rawmed.models.direct.model import EventModel
from rawmed.models.direct.time_head import TimeHead
from rawmed.sampling.event_steps import EventSteps
from rawmed.sampling.sampler import sample_stays
from rawmed.tables.keys import group_keys, references
from rawmed.training.plan import read_plan


@given(st.integers(0, 50_000), st.integers(1, 5_000_000), st.floats(0, 1), st.floats(0, 1), st.floats(0, 0.999))
def test_any_gap_has_a_legal_token_whose_range_holds_it(early_hours, later, start, share, uniform):
    origin = early_hours * PHASES
    head, tick = TimeHead(8, origin, origin + later), torch.tensor([int(start * (origin + later - 1))])
    gap, yes = ((head.last_tick - tick) * share**4).long().clamp(min=1), torch.tensor([True])
    token = head.tokens(tick, gap, ~yes)
    assert head.hour_logits(torch.zeros(1, 8), tick, yes, yes)[1][0, token]
    least, drawn, most = (head.hours_of(token, tick, torch.tensor([own])) for own in (0.0, uniform, 1.0))
    assert least <= gap // PHASES <= most
    assert head.tokens(tick, (drawn * PHASES).clamp(min=1), ~yes) == token
    assert tick + most * PHASES <= head.last_tick


def planned_stays(trained, last_period, lengths, discharged=1e15, most=torch.inf):
    """From an untrained model, whose gaps are mostly far too long."""
    codec = DirectCodec.load(trained / "private" / "codec")
    shape = read_plan(trained / "private" / "model", ModelPlan).shape
    shape = shape.model_copy(update={"planned": True, "features": 5, "max_events": 400, "last_tick": 10**7})
    shape.transformer = replace(shape.transformer, context=32)
    model = EventModel(shape, codec).eval()
    model.last_period.fill_(last_period)
    model.item_head.most[:3], model.item_head.prior[:3] = most, 3
    model.time_head.hour_prior[model.time_head.first_range :] = -30 if discharged == 1e15 else 0
    steps = EventSteps(model, Compute(torch.device("cpu"), False), 2, Truncation(), 0, exact=False)
    plans = torch.tensor([[length, 9e3, -60, discharged, 1] for length in lengths])
    return sample_stays(steps, codec.verdicts, range(len(lengths)), 0, plans)


def test_a_planned_stay_gets_its_length_far_past_the_context(trained):
    assert np.bincount(planned_stays(trained, AFTER, [300, 7, 41]).stays).tolist() == [300, 7, 41]


def test_planned_events_come_by_the_discharge_and_others_after_it(trained):
    sampled = planned_stays(trained, LONG_AFTER, [6, 7, 8], discharged=9e6)
    assert np.bincount(sampled.stays[sampled.minutes <= 9e6]).tolist() == [6, 7, 8]
    assert (sampled.minutes > 9e6).any()


def test_an_item_comes_no_more_often_than_real_stays_allow(trained):
    free, limited = (planned_stays(trained, AFTER, [60], most=most).codes[:, 0] for most in (torch.inf, 2))
    assert (np.bincount(free)[:3] > 2).all()
    assert np.bincount(limited)[:3].tolist() == [2, 2, 2]


ROWS = st.lists(st.tuples(st.integers(0, 2), st.integers(-2, 2), st.sampled_from("abc")), max_size=12).map(sorted)
TABLE, GROUPING = Table(name="t", columns=[], item="item"), Grouping(leaders={"a": 1, "b": 1}, by_time=True)


def table_of(rows):
    schema = pa.schema({STAY: pa.int64(), MINUTE: pa.float64(), "item": pa.string()})
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


@given(ROWS)
def test_a_group_has_one_stay_one_time_and_no_item_twice(rows):
    groups = {}
    for key, row in zip(group_keys(TABLE, table_of(rows), GROUPING, 100), rows, strict=True):
        groups.setdefault(key, []).append(row)
    assert groups.pop(0, []) == [row for row in rows if row[2] == "c"]
    assert all(len({row[:2] for row in own}) == 1 and len(set(own)) == len(own) for own in groups.values())
    assert len(groups) == sum(max(rows.count((*at, item)) for item in "ab") for at in {row[:2] for row in rows})


@given(ROWS, ROWS)
def test_a_reference_agrees_with_a_plain_search(rows, others):
    ids = [stay * 100 + sum(row[0] == stay for row in others[:at]) + 1 for at, (stay, *_) in enumerate(others)]

    def expected(stay, minute, item):
        own = [at for at, row in enumerate(others) if row[0] == stay]
        own = [at for at in own if others[at][2] == item] or own
        return ids[max([at for at in own if others[at][1] <= minute] or own[:1])] if own and item != "c" else 0

    found = references(TABLE, table_of(rows), GROUPING, TABLE, table_of(others), 100)
    assert found.tolist() == [expected(*row) for row in rows]
