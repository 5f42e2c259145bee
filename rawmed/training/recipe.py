"""How a model is fitted, with nothing left to choose."""

from typing import Any, Literal, Self

from pydantic import BaseModel

from rawmed.spec import Spec
from rawmed.spec.settings import Optimisation


class Recipe(BaseModel):
    optimiser: Literal["muon", "adamw"]
    learning_rate: float
    weight_decay: float
    schedule: Literal["annealed", "constant"]
    max_epochs: int
    max_steps: int | None = None
    patience: int
    average_weights: bool = False
    max_minutes: float
    checkpoint_seconds: float
    seed: int

    @classmethod
    def of(cls, spec: Spec, settings: dict[str, Any], minutes: float, average_weights: bool = False) -> Self:
        return cls(
            **settings,
            average_weights=average_weights and settings["schedule"] == "annealed",
            max_minutes=minutes,
            checkpoint_seconds=spec.train.checkpoint_seconds,
            seed=spec.seed_of(spec.train),
        )


def chosen(settings: Optimisation, **automatic: Any) -> dict[str, Any]:
    """The user's settings, with an automatic value for each that was left open."""
    return automatic | settings.model_dump(exclude_none=True)
