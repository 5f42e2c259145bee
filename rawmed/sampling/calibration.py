"""Correcting the drift of a model that reads its own output.

Small errors in each step add up over a stay, so sampled stays have other gaps and lengths than the model predicts
for real ones. A few rounds of sampling move the model's biases until its token counts agree with training,
and so do the effects of stay attributes on values.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from rawmed.codecs.distinct import places_in_runs
from rawmed.codecs.events import EncodedEvents
from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Truncation
from rawmed.models.attributes import AttributeModel
from rawmed.models.biases import move_biases, pull_in
from rawmed.models.direct.model import EventModel
from rawmed.models.latent.tempo import TempoTransformer
from rawmed.models.planning import ModelSummary
from rawmed.sampling.batch_size import get_batch_size
from rawmed.sampling.event_steps import EventSteps
from rawmed.sampling.sampler import sample_stays
from rawmed.sampling.token_steps import TokenSteps
from rawmed.spec import Spec
from rawmed.terminal import progress

CALIBRATION_TIME_SHARE = 0.1
_MOST_EVENTS = 1_000_000  # in a round
_FEWEST_STAYS, _FIRST_EVENTS = 200, (128, 512)  # of whole stays, whose long tails would take most of the time
_CALIBRATION_SEED = 2**33  # keeps these random numbers apart from those of any generated stay
_SURE_STAYS = 100  # with an item, for each feature, at which half of the difference in effects is made up
_RIDGE = 0.02
_SHIFT_GAIN = 3  # a shift moves a value by about a third of itself


def events_a_round(spec: Spec, summary: ModelSummary, training_events: int) -> int:
    """An event takes no longer to sample than to train on, so the pace of training says how many fit."""
    pace = summary.epochs * training_events / summary.seconds
    allowed = spec.train.max_minutes * 60
    seconds = max(CALIBRATION_TIME_SHARE * allowed, (1 - CALIBRATION_TIME_SHARE) * allowed - summary.seconds)
    seconds = seconds if spec.method == "direct" else CALIBRATION_TIME_SHARE * allowed  # its codec took time too
    affordable = seconds * pace / max(1, spec.model.calibration_rounds)
    return math.ceil(min(affordable, 1.5 * training_events, _MOST_EVENTS))


@torch.no_grad()
def calibrate(
    model: EventModel | TempoTransformer,
    train: EncodedEvents,
    features: Tensor,
    attributes: AttributeModel,
    spec: Spec,
    events: int,
) -> None:
    """Each round samples about `events` events, for drawn attributes. `features` are the training stays'."""
    compute = Compute.choose(spec.train, model.shape.transformer.width)
    seed, rounds = spec.seed_of(spec.train), spec.model.calibration_rounds
    plan, most = model.shape.plan if isinstance(model, EventModel) else 0, None
    if spec.window_hours == "whole" and rounds:
        most = int(np.clip(events // _FEWEST_STAYS, *_FIRST_EVENTS))
        train = _first_events(model, train, most)
    stays = math.ceil(events * len(features) / len(train.stays))
    rows = min(stays, get_batch_size(model.shape, compute, 1))
    drawing = compute, rows, Truncation(), seed + _CALIBRATION_SEED, False
    steps = EventSteps(model, *drawing) if isinstance(model, EventModel) else TokenSteps(model, *drawing)
    wanted = _token_counts(model, train.stays, train.minutes, train.codes)
    if isinstance(model, EventModel):
        first_cell_index = len(wanted) - len(model.cells.columns)
        wanted[first_cell_index:] = model.cells.smooth_counts(wanted[first_cell_index:])
    owners = np.unique(train.stays, return_inverse=True)[1]
    effects = _effects(model, owners, train.codes, features[:, plan:]) if isinstance(model, EventModel) else None
    with progress("calibration") as report:
        for done in range(rounds):
            report(done, rounds, "")
            streams = range(done * stays, (done + 1) * stays)
            ids = attributes.freely_drawn(streams, seed + 2 * _CALIBRATION_SEED)
            own = attributes.features(ids)
            sampled = sample_stays(steps, lambda codes: np.zeros(len(codes), np.int8), streams, 0, own, (), most)
            found = _token_counts(model, sampled.stays, sampled.minutes, sampled.codes)
            for biases, real, drawn in zip(model.biases(), wanted, found, strict=True):
                move_biases(biases, real, drawn, pull_in(done))
            if isinstance(model, EventModel) and effects:
                # An item's bias is a weak lever, since order and panels settle much, so it is pulled twice.
                move_biases(model.biases()[2], wanted[2], found[2], pull_in(done))
                gaps = effects.slopes - _effects(model, sampled.stays, sampled.codes, own[:, plan:]).slopes
                gaps *= effects.sureness
                gaps[:, 0] -= gaps @ features[:, plan:].mean(0)  # the constant keeps the item's mean where it was
                model.shifts.add_(gaps.to(compute.device), alpha=_SHIFT_GAIN * pull_in(done))
            if isinstance(model, EventModel) and not plan:
                lengths = (torch.from_numpy(np.bincount(each)) for each in (sampled.stays, owners))
                attributes.steer_lengths(ids, next(lengths), next(lengths), pull_in(done))
        report(rounds, rounds, "")


def _first_events(model: EventModel | TempoTransformer, events: EncodedEvents, most: int) -> EncodedEvents:
    order = np.lexsort((events.items, model.shape.ticks(events.minutes), events.stays))
    kept = order[places_in_runs(events.stays[order]) < most]
    return EncodedEvents(*(array[kept] for array in vars(events).values()))


class _Effects(NamedTuple):
    slopes: Tensor  # [items, features]
    sureness: Tensor


def _effects(model: EventModel, stays: NDArray[np.int64], codes: NDArray[np.integer], features: Tensor) -> _Effects:
    """How a stay's mean value of each item goes with its attributes, by ridge regression."""
    cells = model.cells
    scores = torch.cat([cells.main_scores(items, cells.forms_of(items, ids)) for items, ids in model.in_parts(codes)])
    pairs, index = np.unique(stays * model.items + codes[:, 0], return_inverse=True)
    owners, items = np.divmod(pairs, model.items)
    means, holders = np.bincount(index, scores.cpu()) / np.bincount(index), np.bincount(items, minlength=model.items)
    centred = (means - np.bincount(items, means)[items] / holders[items]) / holders[items]
    covariances = sparse.csr_array((centred, (items, owners)), (model.items, len(features))) @ features.numpy()
    spread = np.atleast_2d(np.cov(features.T, bias=True)) + _RIDGE * np.eye(features.shape[1])
    slopes, sureness = np.linalg.solve(spread, covariances.T).T, holders / (holders + _SURE_STAYS * features.shape[1])
    return _Effects(torch.from_numpy(slopes).float(), torch.from_numpy(sureness).float()[:, None])


def _token_counts(
    model: EventModel | TempoTransformer,
    stays: NDArray[np.int64],
    minutes: NDArray[np.float64],
    codes: NDArray[np.integer],
) -> list[Tensor]:
    ticks = model.shape.ticks(minutes)
    order = np.lexsort((ticks, stays))
    ticks, starts = ticks[order], np.diff(stays[order], prepend=-1) != 0
    return model.token_counts(np.where(starts, 0, np.roll(ticks, 1)), ticks, codes[order], int(starts.sum()))
