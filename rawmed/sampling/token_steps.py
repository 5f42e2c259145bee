"""Drawing one event for each row, a token a step."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Randomness, Truncation
from rawmed.models.drawing import draw_token
from rawmed.models.latent.tempo import TempoTransformer
from rawmed.models.subset import Subset
from rawmed.sampling.cache import CachedTransformer
from rawmed.sampling.steps import Request


class TokenSteps:
    def __init__(
        self, model: TempoTransformer, compute: Compute, rows: int, truncation: Truncation, seed: int, exact: bool
    ) -> None:
        shape = model.shape
        self.model, self.compute, self.rows, self._truncation, self._seed = model, compute, rows, truncation, seed
        self.block = shape.block
        self._transformer = CachedTransformer(model.transformer, rows, shape.longest, shape.block, compute, exact)

    def ends(self, blocks: NDArray[np.integer]) -> NDArray[np.bool_]:
        return blocks[:, 0] == self.model.clock.end

    def minutes(self, blocks: NDArray[np.integer]) -> NDArray[np.float64]:
        return self.model.clock.minutes(self.model.clock.read(torch.from_numpy(blocks).long()).numpy())

    def codes(self, blocks: NDArray[np.integer]) -> NDArray[np.integer]:
        return blocks[:, self.model.clock.digits :]

    def blocks(self, minutes: NDArray[np.float64], codes: NDArray[np.integer]) -> NDArray[np.int64]:
        return np.hstack([self.model.clock.write(self.model.clock.ticks(minutes)), codes])

    @torch.inference_mode()
    def draw(self, request: Request) -> Tensor:
        """[rows, block] tokens. A row whose stay ends takes no step after its end token."""
        blocks = torch.zeros_like(request.previous)
        with self.compute.autocast():
            blocks[:, 0] = self._token(request, blocks, 0)
            going = Subset(blocks[:, 0] != self.model.clock.end)
            request, current = Request(*map(going, request)), going(blocks)
            for slot in range(1, self.block) if going else ():
                current[:, slot] = self._token(request, current, slot)
        return going.put(blocks, current)

    def logits(self, request: Request, current: Tensor, slot: int) -> tuple[Tensor, Tensor]:
        """Take one step of the transformer, and give the slot's logits and legality."""
        model = self.model
        inputs = model.inputs(request.previous, current, request.number, slice(slot, slot + 1))[:, 0]
        positions = request.number * model.shape.block + slot
        states = self._transformer.step(inputs + model.conditioning(request.features), positions, request.rows)
        return model.logits(states, slot, request.previous, current, request.number)

    def _token(self, request: Request, current: Tensor, slot: int) -> Tensor:
        logits, legal = self.logits(request, current, slot)
        random = Randomness(self._seed, request.streams, request.draws * self.model.shape.block + slot)
        # Truncating the times would thin out long gaps and the end of the stay.
        truncation = self._truncation if slot >= self.model.clock.digits else Truncation(self._truncation.temperature)
        return draw_token(logits, legal, random, truncation).where(request.forced[:, slot] < 0, request.forced[:, slot])
