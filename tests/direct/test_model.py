from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rawmed import load_spec
from rawmed.codecs.direct.codec import DirectCodec
from rawmed.codecs.events import EncodedEvents
from rawmed.cohort.layout import MINUTE
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Truncation
from rawmed.models.attributes import AttributeModel, StayFeatures
from rawmed.models.direct.fitting import load_model
from rawmed.models.direct.history import Occurrences, RunningHistory
from rawmed.models.direct.task import Stays
from rawmed.models.direct.time_head import TIE
from rawmed.sampling.calibration import calibrate
from rawmed.sampling.event_steps import EventSteps
from rawmed.sampling.sampler import sample_stays
from rawmed.sampling.steps import Request
from rawmed.tables.constraints import Constraints, Repairer, TextEvent, Verdict

CPU = Compute(torch.device("cpu"), bf16=False)


@pytest.fixture
def loaded(trained):
    codec = DirectCodec.load(trained / "private" / "codec")
    return codec, load_model(trained / "private" / "model", codec, CPU)


def valid_stays(trained, model):
    events = EncodedEvents.load(trained / "private" / "codec" / "valid.safetensors")
    stays = np.unique(events.stays)
    return Stays(events, model, StayFeatures(stays, torch.rand(len(stays), model.shape.features)))


def dense(history, items):
    """[events, items, 3], and the phases."""
    latest = torch.zeros(len(history.phases), items, 3)
    return latest.index_put((history.events, history.items), history.latest.float()), history.phases


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 200), st.integers(-3, 3)), min_size=1, max_size=20))
def test_history_agrees_with_a_plain_loop(events):
    items, ticks, scores = (torch.tensor(part) for part in zip(*events, (0, 0, 0), strict=True))
    index, row = torch.arange(len(items)), torch.tensor([0])
    whole = dense(Occurrences(index, items, ticks, scores.float()).before(row, row + len(items)), 4)
    running, latest, phases = RunningHistory(1, 4, CPU.device), torch.zeros(4, 3), torch.zeros(60)
    for step, (item, tick, score) in enumerate(events):
        latest[item] = torch.tensor([latest[item, 0] + 1, tick, score])
        phases[tick % 60] += 1
        found = running.after(row, row + item, row + tick, row.float() + score, torch.tensor([True]))
        torch.testing.assert_close([part[0] for part in dense(found, 4)], [latest, phases])
        torch.testing.assert_close([part[step + 1] for part in whole], [latest, phases])


def known(moment, items):
    return [moment.states, moment.tick, moment.item, moment.related.transpose(0, 1), *dense(moment.history, items)]


@torch.inference_mode()
def test_sampling_sees_exactly_what_training_sees(trained, loaded):
    model = loaded[1]
    stays, steps = valid_stays(trained, model), EventSteps(model, CPU, 4, Truncation(), 0, exact=True)
    for piece in (int(stays.pieces.lengths.argmax()), 0):  # the second takes over the first one's row
        moment, current, past = stays.moments(model, [np.array([piece])])
        previous, row = torch.zeros_like(current[:1]), torch.tensor([2])
        for event in torch.arange(len(current))[:, None]:
            found = steps.moment(Request(row, event, previous, previous, row, row, moment.features[event]))
            expected = [part[event] for part in known(moment, model.items)]
            torch.testing.assert_close(known(found, model.items), expected, atol=1e-4, rtol=0)
            if event < len(current) - 1:
                item = current[event, 1]
                width = int(model.cells.widths[item])
                torch.testing.assert_close(
                    [part[:, :width] for part in steps.past(row, item)], [part[event, :width] for part in past]
                )
            previous = current[event]


@torch.inference_mode()
def test_a_piece_of_a_long_stay_knows_the_history_before_it(trained, loaded):
    model = loaded[1]
    whole = valid_stays(trained, model)
    model.shape.transformer = replace(model.shape.transformer, context=8)
    cut = valid_stays(trained, model)
    assert len(cut.pieces.starts) > len(whole.pieces.starts)
    histories = [stays.moments(model, [np.arange(len(stays.pieces.starts))])[0].history for stays in (cut, whole)]
    torch.testing.assert_close(*(dense(history, model.items) for history in histories))


@pytest.mark.parametrize("bf16", [False, True])
def test_even_a_scrambled_model_draws_only_valid_events(bf16, trained, loaded):
    (codec, model), cohort = loaded, Cohort(trained / "private" / "cohort")
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    steps = EventSteps(model, Compute(CPU.device, bf16), 32, Truncation(temperature=5), 0, exact=False)
    sampled = sample_stays(steps, codec.verdicts, range(100), 0, torch.ones(100, model.shape.features))
    layout = cohort.layout
    assert (
        layout.min_events <= np.bincount(sampled.stays).min() <= np.bincount(sampled.stays).max() <= layout.max_events
    )
    assert (np.diff(sampled.minutes)[np.diff(sampled.stays) == 0] >= 0).all()
    assert sampled.minutes.max() <= 720
    repairer = Repairer(
        Constraints.learn(layout.events, {table.name: cohort.events("train", table) for table in layout.events})
    )
    for table, rows in zip(layout.events, codec.decode(sampled.codes, sampled.minutes).tables, strict=True):
        for row in rows.drop_columns(MINUTE).to_pylist():
            pairs = [(column.name, row[column.name]) for column in table.generated if row[column.name] is not None]
            assert repairer.repair(TextEvent(table.name, pairs)).verdict == Verdict.VALID


def test_what_restates_or_persists_stays_consistent(trained):
    labs, infusions = (pd.read_parquet(trained / "synthetic" / f"{name}.parquet") for name in ("labs", "infusions"))
    both = labs.assign(text=pd.to_numeric(labs.value, errors="coerce")).dropna(subset=["text", "valuenum"])
    assert (both.text == both.valuenum).all()
    assert "HEMOLYZED" in set(labs.value)
    assert (infusions.dropna(subset="weight").groupby("stay_id").weight.nunique() == 1).mean() > 0.95
    assert (infusions.offset % 10 != 0).mean() > 0.5


def test_calibration_undoes_a_drift_in_gaps_and_items(trained, loaded):
    (codec, model), train = loaded, EncodedEvents.load(trained / "private" / "codec" / "train.safetensors")
    attributes = AttributeModel.load(trained / "private" / "model")
    features = attributes.features(attributes.freely_drawn(range(len(np.unique(train.stays))), 0))
    model.time_head.hour_prior[TIE] -= 2
    model.item_head.prior[0] -= 1

    def errors():
        steps = EventSteps(model, CPU, 512, Truncation(), 0, exact=False)
        sampled = sample_stays(steps, codec.verdicts, range(500), 0, features[:500])
        drawn, real = (sampled.stays, sampled.minutes, sampled.codes[:, 0]), (train.stays, train.minutes, train.items)
        return np.abs(np.log(shares(*drawn) / shares(*real)))

    def shares(stays, minutes, items):
        return np.array([len(set(zip(stays, minutes, strict=True))) / len(stays), np.mean(items == 0)])

    before = errors()
    calibrate(model, train, features, attributes, load_spec("simulated"), 8000)
    assert (errors() < before / 2).all()


def test_calibration_targets_do_not_depend_on_which_bins_members_fill(loaded):
    head = next(head for head in loaded[1].cells.columns if head.slot.bins)
    item = int((head.bin_shares > 0).sum(1).argmax())
    low_counts, high_counts = torch.zeros(2, *head.prior.shape)
    low_counts[item, head.slot.first_bin] = high_counts[item, head.slot.first_text - 1] = 100
    torch.testing.assert_close(head.smooth_counts(low_counts), head.smooth_counts(high_counts))
    assert head.smooth_counts(low_counts).sum() == pytest.approx(100)
