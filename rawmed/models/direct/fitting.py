"""The `ar` stage of the direct method."""

import math
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from safetensors.torch import load_file

from rawmed.cluster import ranks
from rawmed.codecs.direct.codec import DirectCodec
from rawmed.codecs.events import EncodedEvents
from rawmed.cohort.layout import Layout
from rawmed.compute import Compute
from rawmed.models.attributes import ATTRIBUTE_TIME_SHARE, StayFeatures
from rawmed.models.direct.history import PHASES
from rawmed.models.direct.model import EventModel, EventShape
from rawmed.models.direct.task import NextEvent, Stays
from rawmed.models.planning import transformer_settings
from rawmed.models.transformer import TransformerShape
from rawmed.sampling.calibration import CALIBRATION_TIME_SHARE
from rawmed.spec import Spec
from rawmed.training.plan import planned, read_plan
from rawmed.training.recipe import Recipe

_MOST_SECOND_TICKS, _MOST_TICKS = 250_000, 16_000_000  # a float holds the latter exactly


class ModelPlan(BaseModel):
    shape: EventShape
    recipe: Recipe
    batch_size: int | None
    bucket_events: int


def plan_task(
    spec: Spec, layout: Layout, codec: Path, folder: Path, features: dict[str, StayFeatures]
) -> tuple[NextEvent, ModelPlan]:
    compute = Compute.choose(spec.train)
    train, valid = (EncodedEvents.load(codec / f"{split}.safetensors") for split in ("train", "valid"))
    loaded = DirectCodec.load(codec)
    plan = planned(folder, _plan(spec, layout, compute, features["train"].features.shape[1], train, loaded))
    torch.manual_seed(plan.recipe.seed)
    model = EventModel(plan.shape, loaded)
    stays = Stays(train, model, features["train"])
    blocks = stays.pieces.blocks[:, :2].long()
    plans = stays.pieces.features[:, : plan.shape.plan].repeat_interleave(torch.from_numpy(stays.pieces.lengths), 0)
    model.count(blocks.roll(1, 0) * (stays.pieces.index > 0)[:, None], blocks, stays.pieces.index, plans)
    return NextEvent(model, stays, Stays(valid, model, features["valid"]), plan.bucket_events, plan.batch_size), plan


def load_model(folder: Path, codec: DirectCodec, compute: Compute) -> EventModel:
    model = EventModel(read_plan(folder, ModelPlan).shape, codec)
    model.load_state_dict(load_file(folder / "weights.safetensors"))
    return model.to(compute.device).eval()


def source_resolution(events: EncodedEvents, window_minutes: float) -> float:
    """The largest step, in minutes, of which nearly all times are multiples.

    Gaps decide between seconds and minutes, because a stay may start at any second while its events fall on minutes.
    """
    timed = np.isfinite(events.minutes)
    order = np.lexsort((events.minutes[timed], events.stays[timed]))
    stays, seconds = events.stays[timed][order], np.round(events.minutes[timed][order] * 60).astype(np.int64)
    gaps = np.diff(seconds)[np.diff(stays) == 0]
    if gaps.any() and np.mean(gaps[gaps > 0] % 60 == 0) < 0.9:
        step = int(np.gcd.reduce(gaps)) / 60
    else:
        step = max(1, int(np.gcd.reduce((seconds + 30) // 60)))
    fits = window_minutes / step <= (_MOST_SECOND_TICKS if step < 1 else _MOST_TICKS)
    return step if fits else math.ceil(window_minutes / _MOST_TICKS)


def _plan(
    spec: Spec, layout: Layout, compute: Compute, features: int, train: EncodedEvents, codec: DirectCodec
) -> ModelPlan:
    events, on_gpu = len(train.stays), compute.device.type == "cuda"
    large = events > 300_000  # a smaller cohort is learnt by heart within a few epochs
    roomy = large and (on_gpu or spec.train.max_minutes >= 20)
    layers, width = (6, 256) if on_gpu and events > 3_000_000 else (3, 128) if roomy else (2, 64)
    settings = transformer_settings(
        spec,
        layers,
        width,
        context=256,
        dropout=0.0 if large else 0.1,
        learning_rate=5e-3,
        weight_decay=0.1,
        max_epochs=12 if large else 7,
    )
    step, untimed = source_resolution(train, layout.window_minutes - layout.first_minute), np.isnan(train.minutes).any()
    early = math.floor(-layout.first_minute / step + 1e-9)
    origin, cells = PHASES * math.ceil((early + untimed) / PHASES), [len(table.dependent) for table in layout.events]
    items = codec.vocabulary.items
    shape = EventShape(
        transformer=TransformerShape.from_settings(settings),
        minutes_per_tick=step,
        last_tick=origin + math.floor(layout.window_minutes / step + 1e-9),
        origin=origin,
        first_tick=origin - early,
        untimed=untimed,
        planned=layout.planned,
        min_events=layout.min_events,
        max_events=layout.max_events,
        features=features,
        series=1 + sum(len(own) * width for own, width in zip(items, cells, strict=True)),
    )
    recipe = Recipe.of(
        spec,
        settings,
        spec.train.max_minutes * (1 - ATTRIBUTE_TIME_SHARE - CALIBRATION_TIME_SHARE),
        average_weights=True,
    )
    # Every column adds to the fixed cost of a step, so many columns get larger steps.
    most = 8192 if on_gpu else 768 if sum(cells) > 100 else 512
    bucket_events = max(64, min(most * ranks.count(), events // 200))
    return ModelPlan(shape=shape, recipe=recipe, batch_size=spec.model.batch_size, bucket_events=bucket_events)
