"""The `ar` stage: train the TempoTransformer on the encoded cohort."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from safetensors.torch import load_file
from torch import Tensor, nn

from rawmed.cluster import ranks
from rawmed.codecs.clock import Clock
from rawmed.codecs.events import EncodedEvents
from rawmed.codecs.latent.codec import read_shape
from rawmed.codecs.latent.fitting import CODEC_TIME_SHARE
from rawmed.cohort.layout import Layout
from rawmed.compute import Compute
from rawmed.errors import RawmedError
from rawmed.models.attributes import ATTRIBUTE_TIME_SHARE, StayFeatures
from rawmed.models.latent.tempo import TempoShape, TempoTransformer
from rawmed.models.planning import transformer_settings
from rawmed.models.transformer import TransformerShape
from rawmed.sampling.calibration import CALIBRATION_TIME_SHARE
from rawmed.spec import Spec
from rawmed.training.batching import Buckets, Pieces
from rawmed.training.plan import planned, read_plan
from rawmed.training.recipe import Recipe


class ModelPlan(BaseModel):
    shape: TempoShape
    recipe: Recipe
    batch_size: int | None
    bucket_events: int


class NextToken:
    """The training task."""

    def __init__(self, model: TempoTransformer, train: Pieces, valid: Pieces, plan: ModelPlan, device: torch.device):
        self.model, self.pieces, self._valid, self._plan, self._device = model, train, valid, plan, device
        self._events_per_step = len(train.blocks) / len(self.epoch(np.random.default_rng(0))) / ranks.count()
        self._held_out = valid.held_out(plan.bucket_events)

    def hidden_matrices(self) -> Iterator[nn.Parameter]:
        return self.model.transformer.hidden_matrices()

    def epoch(self, random: np.random.Generator) -> list[Buckets]:
        return self.pieces.steps(self._plan.bucket_events, self._plan.batch_size, random)

    def loss(self, batch: Buckets) -> Tensor:
        errors = [self.model(self.pieces.batch(bucket, self._device)) for bucket in batch]
        return torch.stack(errors).sum() / self._events_per_step

    def validation_loss(self) -> float:
        total = sum(float(self.model(self._valid.batch(batch, self._device))) for batch in self._held_out)
        return total / sum(self._valid.lengths[batch].sum() for batch in self._held_out)


def plan_task(
    spec: Spec, layout: Layout, codec: Path, folder: Path, features: dict[str, StayFeatures]
) -> tuple[NextToken, ModelPlan]:
    compute = Compute.choose(spec.train)
    train, valid = (EncodedEvents.load(codec / f"{split}.safetensors") for split in ("train", "valid"))
    plan = planned(
        folder,
        _plan(spec, layout, compute, features["train"].features.shape[1], train, read_shape(codec).codebook_size),
    )
    torch.manual_seed(plan.recipe.seed)
    model = TempoTransformer(plan.shape)
    model.used_codes.zero_()
    for slot, codes in enumerate(train.codes.T):
        model.used_codes[slot, np.unique(codes).tolist()] = True
    pieces = _pieces(train, plan.shape, features["train"]), _pieces(valid, plan.shape, features["valid"])
    return NextToken(model, *pieces, plan, compute.device), plan


def load_model(folder: Path, compute: Compute) -> TempoTransformer:
    model = TempoTransformer(read_plan(folder, ModelPlan).shape)
    model.load_state_dict(load_file(folder / "weights.safetensors"))
    return model.to(compute.device).eval()


def _pieces(events: EncodedEvents, shape: TempoShape, features: StayFeatures) -> Pieces:
    ticks = shape.clock.ticks(events.minutes)
    # Events of one tick go in a fixed order, which is easier to learn; with no ticks, time itself orders them.
    minutes = np.nan_to_num(events.minutes, nan=-np.inf)
    order = np.lexsort((minutes, events.items, ticks if shape.clock.last_tick else minutes, events.stays))
    blocks = np.hstack([shape.clock.write(ticks).astype(np.int16), events.codes])[order]
    end = np.zeros(shape.block, np.int16)
    end[0] = shape.clock.end
    return Pieces.of(
        events.stays[order], blocks, end, shape.transformer.context // shape.block, features.of(events.stays)
    )


def _plan(
    spec: Spec, layout: Layout, compute: Compute, features: int, train: EncodedEvents, codebook_size: int
) -> ModelPlan:
    clock, (events, codes) = Clock.of(spec.time, layout.window), train.codes.shape
    on_gpu, minutes = (
        compute.device.type == "cuda",
        spec.train.max_minutes * (1 - CODEC_TIME_SHARE - ATTRIBUTE_TIME_SHARE - CALIBRATION_TIME_SHARE),
    )
    if on_gpu:
        layers, width = (12, 512) if events > 3_000_000 else (6, 256) if events > 300_000 else (4, 128)
    else:
        layers, width = (2, 64) if minutes < 4 else (4, 256) if events > 300_000 and minutes > 240 else (3, 128)
    settings = transformer_settings(
        spec,
        layers,
        width,
        context=(256 if on_gpu else 32) * (clock.digits + codes),
        dropout=0.1 if minutes >= 4 else 0.0,
        weight_decay=0.1,
        max_epochs=8,
    )
    shape = TempoShape(
        transformer=TransformerShape.from_settings(settings),
        clock=clock,
        codes=codes,
        codebook_size=codebook_size,
        hints=spec.model.hints,
        min_events=layout.min_events,
        max_events=layout.max_events,
        features=features,
    )
    if shape.transformer.context < shape.block:
        raise RawmedError(f"model.context must hold one event, which is {shape.block} tokens. Raise it.")
    recipe = Recipe.of(spec, settings, minutes, average_weights=True)
    bucket_events = max(128, min(4096 * ranks.count(), events // 1000)) if on_gpu else 128
    return ModelPlan(shape=shape, recipe=recipe, batch_size=spec.model.batch_size, bucket_events=bucket_events)
