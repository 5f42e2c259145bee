"""The `codec` stage: train the autoencoder, encode the cohort, and measure what survives."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor, nn

from rawmed.cluster import ranks
from rawmed.codecs.events import EncodedEvents
from rawmed.codecs.latent.autoencoder import AutoencoderShape, EventAutoencoder
from rawmed.codecs.latent.codec import LatentCodec
from rawmed.codecs.latent.corpus import Corpus, DistinctEvents
from rawmed.codecs.latent.text_view import TextView
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.spec import Spec
from rawmed.tables.constraints import Constraints
from rawmed.training.checkpoint import Validation
from rawmed.training.loop import Trainer
from rawmed.training.plan import planned
from rawmed.training.recipe import Recipe, chosen

CODEC_TIME_SHARE = 1 / 3  # of train.max_minutes, as in the paper
_EVALUATION_BATCH = 1024
_VALIDATION_EVENTS = 4096
_LEAST_DRAWS = 600_000  # events seen in training, which a small cohort needs more epochs to reach
_COUNT_POWER = 0.5  # common events weigh more, without crowding out the rare ones


class CodecPlan(BaseModel):
    shape: AutoencoderShape
    recipe: Recipe
    batch_size: int


class CodecSummary(BaseModel):
    """Accuracy is the share of events whose every token comes back."""

    parameters: int
    steps: int
    seconds: float
    train_accuracy: float
    held_out_accuracy: float
    events_too_long: int
    codebook_use: float
    hardware: str = ""
    history: list[Validation]

    @property
    def text(self) -> str:
        cut = f" {self.events_too_long:,} training events exceed codec.length and lose their last cells."
        return (
            f"Whole events reconstructed: {self.held_out_accuracy:.1%} for held-out persons, "
            f"{self.train_accuracy:.1%} in training ({self.steps:,} steps, {self.seconds:.0f} s; {self.hardware})."
        ) + cut * bool(self.events_too_long)


class Reconstruction:
    """The training task. An epoch draws as many events as there are distinct ones, weighted by their counts."""

    def __init__(self, model: EventAutoencoder, train: Corpus, valid: Corpus, batch_size: int, device: torch.device):
        self.model, self._train, self._valid, self._device = model, train, valid, device
        self._batch_size = max(2, min(batch_size, len(train)))
        weights = train.counts**_COUNT_POWER
        self._chances = weights / weights.sum()
        self._held_out = np.random.default_rng(0).permutation(len(valid))[:_VALIDATION_EVENTS]

    def hidden_matrices(self) -> Iterator[nn.Parameter]:
        return self.model.hidden_matrices()

    def epoch(self, random: np.random.Generator) -> list[NDArray[np.int64]]:
        steps = math.ceil(len(self._train) / self._batch_size)
        return list(random.choice(len(self._train), (steps, self._batch_size), p=self._chances))

    def loss(self, batch: NDArray[np.int64]) -> Tensor:
        errors, commitment = self.model.losses(*self._train.batch(batch, self._device))
        return errors.mean() / self._train.full_lengths[batch].mean() + self.model.shape.commitment * commitment

    def validation_loss(self) -> float:
        batches = np.array_split(self._held_out, math.ceil(len(self._held_out) / _EVALUATION_BATCH))
        errors = torch.cat([self.model.losses(*self._valid.batch(batch, self._device))[0] for batch in batches])
        return float(np.average(errors.cpu().numpy(), weights=self._valid.counts[self._held_out]))


def fit_codec(spec: Spec, cohort: Cohort, folder: Path) -> CodecSummary | None:
    """Only the leading rank goes on after training, and has a summary."""
    compute = Compute.choose(spec.train)
    view = TextView.of(cohort, spec.time)
    events = {split: DistinctEvents.read(cohort, view, split, spec.privacy) for split in ("train", "valid")}
    vocabulary = events["train"].vocabulary(spec.codec.tokenizer)
    length = spec.codec.length or events["train"].fitted_length(vocabulary, spec.codec.positions)
    corpora = {split: distinct.tokenised(vocabulary, length) for split, distinct in events.items()}
    plan = planned(folder, _plan(spec, compute, length, len(corpora["train"])))
    torch.manual_seed(plan.recipe.seed)
    autoencoder = EventAutoencoder(plan.shape, torch.tensor(vocabulary.kinds))
    task = Reconstruction(autoencoder, corpora["train"], corpora["valid"], plan.batch_size, compute.device)
    progress = Trainer(task, plan.recipe, compute, folder).fit("codec")
    if not ranks.leads():
        return None

    codec = LatentCodec(view, vocabulary, Constraints.learn(view.tables, events["train"].rows), autoencoder, compute)
    codec.save(folder)
    codes = {split: _encode(codec, corpus) for split, corpus in corpora.items()}
    for split, distinct in events.items():
        items, blocks = distinct.item_ranks()[distinct.index], codes[split][distinct.index]
        EncodedEvents(distinct.stays, distinct.minutes, items, blocks).save(folder / f"{split}.safetensors")
    return CodecSummary(
        parameters=sum(parameter.numel() for parameter in autoencoder.parameters()),
        steps=progress.step,
        seconds=progress.seconds,
        train_accuracy=_accuracy(codec, corpora["train"], codes["train"]),
        held_out_accuracy=_accuracy(codec, corpora["valid"], codes["valid"]),
        events_too_long=int(corpora["train"].counts[~corpora["train"].fits].sum()),
        codebook_use=len(np.unique(codes["train"])) / plan.shape.codebook_size,
        hardware=compute.described(),
        history=progress.history,
    )


def _plan(spec: Spec, compute: Compute, length: int, distinct_events: int) -> CodecPlan:
    on_gpu, large = compute.device.type == "cuda", distinct_events > 200_000
    minutes = spec.train.max_minutes * CODEC_TIME_SHARE
    settings = chosen(
        spec.codec,
        length=length,
        width=256 if on_gpu else 96 if minutes >= 5 else 64,
        codebook_size=1024 if large else 256,
        dropout=0.0,
        learning_rate=2e-3 if on_gpu else 6e-3,
        weight_decay=0.01,
        batch_size=4096 * ranks.count() if on_gpu and large else 128,
        max_epochs=max(40, min(400, _LEAST_DRAWS // distinct_events)),
    )
    recipe = Recipe.of(spec, settings, minutes)
    return CodecPlan(shape=AutoencoderShape(**settings), recipe=recipe, batch_size=settings["batch_size"])


def _slices(corpus: Corpus) -> Iterator[slice]:
    return (slice(start, start + _EVALUATION_BATCH) for start in range(0, len(corpus), _EVALUATION_BATCH))


@torch.inference_mode()
def _encode(codec: LatentCodec, corpus: Corpus) -> NDArray[np.int16]:
    with codec.compute.autocast():
        codes = [codec.autoencoder.encode(*corpus.batch(part, codec.compute.device)) for part in _slices(corpus)]
    return torch.cat(codes).to(torch.int16).cpu().numpy()


def _accuracy(codec: LatentCodec, corpus: Corpus, codes: NDArray[np.int16]) -> float:
    whole = [
        (codec.read(torch.from_numpy(codes[part]))[0].cpu() == corpus.tokens[part]).all(1) for part in _slices(corpus)
    ]
    return float(np.average(torch.cat(whole).numpy() & corpus.fits, weights=corpus.counts))
