"""AdamW, with Muon's orthogonalised updates for the hidden matrices.

torch.optim.Muon takes only 2-D weights and always works in bfloat16, which most CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rawmed.training.recipe import Recipe

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # coefficients published by Jordan et al., 2024


class Optimiser:
    def __init__(self, model: nn.Module, hidden: Iterable[Tensor], recipe: Recipe, dtype: torch.dtype) -> None:
        self._recipe, self._dtype = recipe, dtype
        self._parameters = list(model.parameters())
        self._matrices = list(hidden) if recipe.optimiser == "muon" else []
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]
        others = [p for p in self._parameters if not any(p is matrix for matrix in self._matrices)]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in others if p.ndim > 1]},
            {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
        ]
        betas = (0.9, 0.99) if self._matrices else (0.9, 0.999)
        self._adam = torch.optim.AdamW(groups, betas=betas, weight_decay=recipe.weight_decay, fused=True)

    @torch.no_grad()
    def step(self, scale: float) -> None:
        """Apply and clear the gradients, at `scale` times the learning rate."""
        rate = self._recipe.learning_rate * scale
        nn.utils.clip_grad_norm_(self._parameters, 5.0, foreach=True)
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._adam.step()
        alike = defaultdict(list)
        for matrix, momentum in zip(self._matrices, self._momenta, strict=True):
            if matrix.grad is not None:  # or else no event of the batch needed this layer
                momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
                alike[matrix.shape].append((matrix, matrix.grad.lerp_(momentum, _MOMENTUM).flatten(1)))
        for pairs in alike.values():
            updates = _orthogonalised(torch.stack([direction for _, direction in pairs]).to(self._dtype))
            # Scaled to the size of an AdamW update, so that one learning rate serves both.
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            for (matrix, _), update in zip(pairs, updates, strict=True):
                matrix.mul_(1 - rate * self._recipe.weight_decay).sub_(update.reshape(matrix.shape), alpha=rate * size)
        for parameter in self._parameters:
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        adam = self._adam.state_dict()["state"]
        tensors = {f"adam.{index}.{name}": value for index, moments in adam.items() for name, value in moments.items()}
        return tensors | {f"muon.{index}": momentum for index, momentum in enumerate(self._momenta)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        adam: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            kind, index, *name = key.split(".")
            if kind == "muon":
                self._momenta[int(index)].copy_(value)
            else:
                adam.setdefault(int(index), {})[name[0]] = value
        self._adam.load_state_dict(self._adam.state_dict() | {"state": adam})


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
