"""Settings of the stages. A size left as None follows the cohort and the hardware."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field

from rawmed.spec.bounds import BatchSize, IterationCount, LearningRate, LossWeight, Seed, Temperature, TopP, Width
from rawmed.spec.section import Section

Share = Annotated[float, Field(ge=0, lt=1)]
PersonCount = Annotated[int, Field(ge=1, le=100_000)]
_UNSCALED_PERSON_COUNT = 1000


class Privacy(Section):
    min_persons: PersonCount = 5
    rare_number_digits: Annotated[int, Field(ge=1, le=15)] = 4
    filter_copies: bool = True
    min_persons_per_category: PersonCount | None = None
    min_persons_per_number: PersonCount | None = None

    @property
    def category_threshold(self) -> int:
        """The persons who must share an item or a category."""
        return max(self.min_persons, self.min_persons_per_category or math.ceil(1.6 * self.min_persons))

    @property
    def number_threshold(self) -> int:
        """The persons who must share a value of an item, an exact number, or a text that has a coarser form."""
        return max(self.category_threshold, self.min_persons_per_number or 4 * self.min_persons)

    def scale_to_cohort(self, person_count: int) -> Self:
        """Raise the automatic thresholds for a small training split, in which each person weighs more."""
        factor = math.sqrt(_UNSCALED_PERSON_COUNT / person_count)
        thresholds = {
            "min_persons_per_category": (self.category_threshold, person_count // 3),
            "min_persons_per_number": (self.number_threshold, person_count // 2),
        }
        return self.model_copy(
            update={
                name: getattr(self, name) or max(threshold, min(round(factor * threshold), ceiling))
                for name, (threshold, ceiling) in thresholds.items()
            }
        )


class Optimisation(Section):
    """How one model is fitted."""

    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: LearningRate | None = None
    weight_decay: LossWeight | None = None
    schedule: Literal["annealed", "constant"] = "annealed"
    batch_size: BatchSize | None = None
    max_epochs: IterationCount | None = None
    max_steps: IterationCount | None = None
    patience: IterationCount = 10
    dropout: Share | None = None


class Codec(Optimisation):
    """The event autoencoder of the latent method."""

    tokenizer: str | None = None
    length: Annotated[int, Field(ge=4, le=1024)] | None = None
    width: Width | None = None
    latent_width: Width = 4
    positions: Annotated[int, Field(ge=1, le=512)] = 4
    depth: Annotated[int, Field(ge=1, le=64)] = 2
    codebook_size: Annotated[int, Field(ge=2, le=16384)] | None = None
    commitment: LossWeight = 0.25
    ema_decay: Share = 0.9


class Time(Section):
    """How the latent method writes an event's time."""

    resolution_minutes: Annotated[float, Field(ge=0.001, le=10**7)] = 10
    tokenization: bool = True  # False: one token for the whole time
    separation: bool = True  # False: the time is one more cell of the event's text


class Model(Optimisation):
    """The transformer."""

    layers: Annotated[int, Field(ge=1, le=256)] | None = None
    width: Width | None = None
    heads: Annotated[int, Field(ge=1, le=256)] | None = None
    feed_forward: Annotated[int, Field(ge=1, le=65_536)] | None = None
    context: Annotated[int, Field(ge=32, le=2**20)] | None = None
    positions: Literal["rotary", "sinusoidal"] = "rotary"
    calibration_rounds: Annotated[int, Field(ge=0, le=1000)] = 6
    hints: bool = True  # show the network the clock, the event count and the gap that each time implies


class Train(Section):
    max_minutes: Annotated[float, Field(gt=0, le=10**6)] = 30
    checkpoint_seconds: Annotated[float, Field(gt=0, le=10**9)] = 30
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    seed: Seed | None = None


class Generate(Section):
    top_k: Annotated[int, Field(ge=0, le=10**6)] | None = None
    top_p: TopP = 1.0
    temperature: Temperature = 1.0
    schema_decoding: bool = True
    redraws: Annotated[int, Field(ge=0, le=10_000)] = 16
    batch_size: BatchSize | None = None
    shard_stays: Annotated[int, Field(ge=1, le=10**7)] | None = None
    reports: bool = True
    report_temperature: Temperature = 0.8
    report_top_p: TopP = 0.9
    seed: Seed | None = None


class Evaluate(Section):
    full: bool = False  # also the neural metrics, and predictive similarity at the paper's size
    max_stays: Annotated[int, Field(ge=100, le=10**9)] = 5000  # a side, for the metrics that fit models
    max_epochs: IterationCount = 50
    seed: Seed | None = None
