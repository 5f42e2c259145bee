"""Everything needed to go on training, in one safetensors file that is replaced atomically."""

from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rawmed.runs.atomic import replacing

Weights = dict[str, Tensor]


class Validation(BaseModel):
    step: int
    seconds: float
    train_loss: float
    valid_loss: float


class Progress(BaseModel):
    step: int = 0
    seconds: float = 0
    budget: int | None = None  # the steps that fit train.max_minutes, measured once
    step_seconds: list[float] = []
    recent_losses: list[float] = []
    history: list[Validation] = []

    @property
    def best(self) -> Validation | None:
        return min(self.history, key=lambda validation: validation.valid_loss, default=None)

    @property
    def validations_since_best(self) -> int:
        return len(self.history) - 1 - self.history.index(self.best) if self.best else 0


def save_checkpoint(path: Path, progress: Progress, parts: dict[str, Weights]) -> None:
    tensors = {f"{part}/{name}": value for part, weights in parts.items() for name, value in weights.items()}
    save_weights(path, tensors, progress=progress.model_dump_json())


def load_checkpoint(path: Path) -> tuple[Progress, dict[str, Weights]]:
    parts: dict[str, Weights] = {}
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118 (not a dict)
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = file.get_tensor(key)
        return Progress.model_validate_json(file.metadata()["progress"]), parts


def save_weights(path: Path, weights: Weights, **metadata: str) -> None:
    tensors = {name: value.detach().cpu().contiguous() for name, value in weights.items()}
    with replacing(path) as temporary:
        try:
            save_file(tensors, temporary, metadata or None)
        except SafetensorError as error:  # a full disk, say
            raise OSError(f"{path}: {error}") from None
