"""Drawing the heads' tokens."""

import torch
from torch import Tensor

from rawmed.errors import RawmedError
from rawmed.kernels.constrained_draw import Randomness, Truncation, constrained_draw
from rawmed.models.subset import FIXED

_BROKEN = "The model gave no usable probabilities. Train it again with a lower learning rate."


def draw_token(logits: Tensor, legal: Tensor, random: Randomness, truncation: Truncation) -> Tensor:
    """`legal` has a row for each row of `logits`, or one for all."""
    masks = torch.arange(len(logits), device=logits.device) * (len(legal) > 1)
    tokens = constrained_draw(logits, legal, masks, random, truncation)
    if FIXED.get():  # the rows that nobody wants may have nothing legal
        torch._assert_async(((tokens >= 0) | ~legal.any(1)).all(), _BROKEN)
        return tokens.clamp(min=0)
    if (tokens < 0).any():
        raise RawmedError(_BROKEN)
    return tokens
