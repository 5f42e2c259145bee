from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rawmed import load_spec
from rawmed.codecs.clock import Clock
from rawmed.codecs.events import EncodedEvents
from rawmed.codecs.verdict import Verdict
from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Truncation
from rawmed.models.latent.tempo import TempoShape, TempoTransformer
from rawmed.models.transformer import TransformerShape
from rawmed.sampling import sampler
from rawmed.sampling.calibration import calibrate
from rawmed.sampling.steps import Request
from rawmed.sampling.token_steps import TokenSteps
from rawmed.spec.settings import Time
from rawmed.training.batching import Pieces

CPU = Compute(torch.device("cpu"), bf16=False)


def random_model(window=720, context=60, max_events=14, positions="rotary", hints=True, **time):
    torch.manual_seed(0)
    transformer = TransformerShape(
        layers=2, width=32, heads=2, feed_forward=48, context=context, positions=positions, dropout=0
    )
    clock = Clock.of(Time(**time), (0, window))
    model = TempoTransformer(
        TempoShape(
            transformer=transformer,
            clock=clock,
            codes=3,
            codebook_size=9,
            hints=hints,
            min_events=3,
            max_events=max_events,
            features=1,
        )
    )
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return model.eval()


def steps_of(model, rows=8, exact=True, compute=CPU):
    return TokenSteps(model, compute, rows, Truncation(), seed=0, exact=exact)


def sample_stays(steps, judge, streams, redraws):
    return sampler.sample_stays(steps, judge, streams, redraws, torch.ones(len(streams), 1))


def accept(codes):
    return np.zeros(len(codes), np.int8)


def refuse_zero(codes):
    return np.where(codes[:, 0] < 3, Verdict.INVALID, Verdict.VALID)


@pytest.mark.parametrize(("positions", "hints"), [("rotary", True), ("sinusoidal", False)])
@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-4), (False, 0.03)])
@torch.inference_mode()
def test_cached_logits_match_a_full_pass_up_to_the_context_limit(positions, hints, exact, tolerance):
    model = random_model(positions=positions, hints=hints)
    random = np.random.default_rng(0)
    blocks = np.hstack([model.clock.write(np.sort(random.integers(0, 73, 24))), random.integers(0, 9, (24, 3))])
    pieces = Pieces.of(
        np.repeat([0, 1], 12), blocks.astype(np.int16), np.array([10, 0, 0, 0, 0], np.int16), 12, torch.randn(2, 1)
    )
    batch, steps, rows = pieces.batch(np.array([0, 2]), CPU.device), steps_of(model, exact=exact), torch.tensor([5, 2])
    states = model.states(batch)
    assert states.shape[1] * states.shape[2] == model.shape.transformer.context
    for event in range(12):
        previous, current, index = (part[:, event] for part in batch[:3])
        request = Request(rows, index, previous, current, rows, rows, batch.features)
        for slot in range(5):  # a refused draw first, which must leave no trace
            steps.logits(request, current.flip(0), slot)
        for slot in range(5):
            unseen = torch.where(torch.arange(5) < slot, current, 0)
            expected = model.logits(states[:, event, slot], slot, previous, current, index)
            torch.testing.assert_close(steps.logits(request, unseen, slot), expected, atol=tolerance, rtol=0)


@settings(max_examples=15)
@given(window=st.integers(1, 3000), resolution=st.sampled_from([1, 10, 60]), tokenization=st.booleans())
def test_even_an_untrained_model_keeps_to_the_masks(window, resolution, tokenization):
    model = random_model(window, context=32, resolution_minutes=resolution, tokenization=tokenization)
    model.used_codes[1, 2:] = False
    sampled = sample_stays(steps_of(model), accept, range(20), 0)
    lengths = np.bincount(sampled.stays)
    assert len(lengths) == 20
    assert 3 <= lengths.min() <= lengths.max() <= 14
    assert 0 <= sampled.minutes.min() <= sampled.minutes.max() <= window
    assert (np.diff(sampled.minutes)[np.diff(sampled.stays) == 0] >= 0).all()
    assert sampled.codes[:, 1].max() == 1
    assert 0 <= sampled.codes.min() <= sampled.codes.max() < 9


@given(minutes=st.lists(st.floats(0, 1440), min_size=1), tokenization=st.booleans())
def test_a_time_comes_back_on_its_grid(minutes, tokenization):
    clock, minutes = Clock.of(Time(tokenization=tokenization), (0, 1440)), np.array(minutes)
    back = clock.read(torch.from_numpy(clock.write(clock.ticks(minutes)))).numpy() * 10
    assert ((minutes - back > -0.51) & (minutes - back < 9.51)).all()


def test_a_stay_does_not_depend_on_its_batch():
    model = random_model(context=20)
    few, many = (sample_stays(steps_of(model, rows), refuse_zero, range(30), 50) for rows in (3, 30))
    assert np.array_equal(few.codes, many.codes)
    assert np.array_equal(few.minutes, many.minutes)


def test_redrawing_keeps_the_stays_that_rejection_loses():
    model = random_model()
    redrawn, rejected = (sample_stays(steps_of(model), refuse_zero, range(100), redraws) for redraws in (200, 0))
    assert len(np.unique(redrawn.stays)) == 100 > len(np.unique(rejected.stays))
    assert redrawn.codes[:, 0].min() == 3
    assert redrawn.counts["first_draws"] == len(redrawn.stays) > redrawn.counts["valid_first_draws"]


def test_a_redrawn_event_keeps_its_time():
    model = random_model()
    plain, redrawn = (sample_stays(steps_of(model), judge, range(50), 200) for judge in (accept, refuse_zero))
    first_times = [sampled.minutes[np.unique(sampled.stays, return_index=True)[1]] for sampled in (plain, redrawn)]
    assert np.array_equal(*first_times)


def test_sampling_in_bf16():
    steps = steps_of(random_model(), exact=False, compute=Compute(torch.device("cpu"), bf16=True))
    assert np.bincount(sample_stays(steps, accept, range(5), 0).stays).min() >= 3


@given(lengths=st.lists(st.integers(1, 40), min_size=1, max_size=20), longest=st.integers(1, 16))
def test_batches_hold_every_event_once(lengths, longest):
    stays = np.repeat(np.arange(len(lengths)), lengths)
    pieces = Pieces.of(
        stays,
        np.arange(1, len(stays) + 1, dtype=np.int16)[:, None],
        np.array([-1], np.int16),
        longest,
        torch.ones(len(lengths), 1),
    )
    batches = [pieces.batch(bucket, CPU.device) for bucket in pieces.buckets(24, None, np.random.default_rng(0))]
    previous, current, index = (
        torch.cat([batch[part][batch.filled].flatten() for batch in batches]) for part in range(3)
    )
    assert sorted(current.tolist()) == [-1] * len(lengths) + list(range(1, len(stays) + 1))
    assert sorted(index[current == -1].tolist()) == sorted(lengths)
    assert torch.equal(previous[current > 0], (current - 1).where(index > 0, 0)[current > 0])
    assert max(batch.filled.shape[1] for batch in batches) <= longest


@pytest.mark.parametrize("hints", [True, False])
def test_calibration_brings_stay_lengths_to_those_of_training(hints):
    model, stays = random_model(hints=hints, max_events=40), np.repeat(np.arange(50), 12)
    train = EncodedEvents(stays, np.tile(np.arange(12) * 10.0, 50), stays * 0, np.zeros((600, 3), np.int16))
    model.head.bias.data[model.clock.end] += 2

    def error():
        return abs(np.log(len(sample_stays(steps_of(model, 200), accept, range(200), 0).stays) / 200 / 12))

    before = error()
    none = SimpleNamespace(freely_drawn=lambda streams, seed: streams, features=lambda ids: torch.ones(len(ids), 1))
    calibrate(model, train, torch.ones(50, 1), none, load_spec("simulated", {"model.calibration_rounds": 12}), 3000)
    assert error() < before - 0.1
