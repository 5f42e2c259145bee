"""Small pieces that the heads share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

IGNORED = -100  # a target that cross_entropy passes over
ILLEGAL = -15.0  # the logit of what may not be drawn: held-out stays hold some of it, so it must be finite in the loss


def table(rows: int, width: int, scale: float = 0.1) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width) * scale)


def output(width: int, classes: int) -> nn.Linear:
    """It starts at zero, so that a head starts from its prior."""
    layer = nn.Linear(width, classes)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, several times as fast on a CPU."""
    found = table.index_select(0, index.flatten())
    return found if index.ndim == 1 else found.view(*index.shape, *table.shape[1:])


def log_shares(counts: Tensor) -> Tensor:
    return (counts / counts.sum(-1, keepdim=True).clamp(min=1e-9)).log().clamp(min=ILLEGAL)


def log_bucket(counts: Tensor, buckets: int, per_e: float) -> Tensor:
    return (counts.log1p() * per_e).ceil().long().clamp(max=buckets - 1)


def summed_errors(logits: Tensor, legal: Tensor, wanted: Tensor) -> Tensor:
    return cross_entropy(logits.where(legal, 2 * ILLEGAL), wanted, reduction="sum")


class Mixer(nn.Module):
    """Lets what a head adds to the state interact with it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, states: Tensor) -> Tensor:
        return self.norm(states + self.down(self.up(states).relu_()))
