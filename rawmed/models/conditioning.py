"""How an event model reads its stay's attributes."""

import torch
from torch import Tensor, nn


class Conditioning(nn.Module):
    """Together a stay's attributes name it, so training hides some, or a small cohort would be learnt by heart."""

    def __init__(self, features: int, width: int, dropout: float) -> None:
        super().__init__()
        self.hidden_share = min(0.9, 3 * dropout)
        self.weight = nn.Parameter(torch.zeros(features, width))

    def thinned(self, features: Tensor) -> Tensor:
        return features * (torch.rand_like(features) >= self.hidden_share) if self.training else features

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.weight
