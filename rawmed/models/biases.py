"""Moving a model's biases until the tokens that it draws are as common as the real ones."""

from torch import Tensor

_SMOOTHING = 30  # counts, so that a rare token is hardly moved
_FIRST_PULL = 0.6


def pull_in(round_number: int) -> float:
    """It weakens, so that later rounds average out each sample's noise."""
    return _FIRST_PULL / (1 + round_number / 2)


def shortfalls(real: Tensor, drawn: Tensor) -> Tensor:
    """The logarithm of how much more often each token should be drawn. The last axis holds those of one draw."""
    expected = real * drawn.sum(-1, keepdim=True) / real.sum(-1, keepdim=True).clamp(min=1)
    return ((expected + _SMOOTHING) / (drawn + _SMOOTHING)).log()


def move_biases(biases: list[Tensor], real: Tensor, drawn: Tensor, pull: float) -> None:
    """The `biases` lie end to end along the counts' first axis."""
    errors = shortfalls(real, drawn)
    for bias, error in zip(biases, errors.split([len(bias) for bias in biases]), strict=True):
        bias.add_(error.to(bias.device), alpha=pull)
