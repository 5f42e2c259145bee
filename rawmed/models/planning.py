"""What the `ar` stages of both methods share."""

import math
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rawmed.compute import Compute
from rawmed.spec import Spec
from rawmed.training.checkpoint import Validation
from rawmed.training.loop import Task, Trainer
from rawmed.training.recipe import Recipe, chosen


class ModelSummary(BaseModel):
    """Losses are in nats an event."""

    parameters: int
    steps: int
    epochs: float
    seconds: float
    held_out_loss: float
    hardware: str = ""
    history: list[Validation]

    @property
    def text(self) -> str:
        return (
            f"Held-out loss {self.held_out_loss:.2f} nats an event ({self.parameters:,} parameters, "
            f"{self.epochs:.1f} epochs, {self.seconds:.0f} s; {self.hardware})."
        )


def transformer_settings(spec: Spec, layers: int, width: int, **automatic: Any) -> dict[str, Any]:
    """The model's settings, with the open sizes made to fit those that the user gave."""
    multiple = 2 * (spec.model.heads or 1)
    width = spec.model.width or multiple * math.ceil(width / multiple)
    sizes = {
        "layers": layers,
        "width": width,
        "heads": width // 64 if width % 64 == 0 else 1,
        "feed_forward": 4 * width,
    }
    return chosen(spec.model, **{"learning_rate": 0.06 / math.sqrt(width)} | sizes | automatic)


def train_model(
    task: Task[Any], recipe: Recipe, compute: Compute, folder: Path, title: str = "transformer"
) -> ModelSummary:
    trainer = Trainer(task, recipe, compute, folder)
    progress = trainer.fit(title)
    assert progress.best
    return ModelSummary(
        parameters=sum(parameter.numel() for parameter in task.model.parameters()),
        steps=progress.step,
        epochs=progress.step / trainer.steps_per_epoch,
        seconds=progress.seconds,
        held_out_loss=progress.best.valid_loss,
        hardware=compute.described(),
        history=progress.history,
    )
