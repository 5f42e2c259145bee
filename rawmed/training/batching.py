"""Batches of stays with almost no padding."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_BUCKETS_PER_STEP = 3
_VALIDATION_BUCKETS = 24
Buckets = list[NDArray[np.int64]]  # groups of pieces that are padded together


def share_of(batch: Any, rank: int, ranks: int) -> tuple[Any, bool]:
    """A rank's part of some examples or buckets. One that gets nothing must still take a step, which does not count."""
    buckets = batch if isinstance(batch, list) else [batch]
    before = np.cumsum([0, *map(len, buckets)])
    dealt = (bucket[(rank - skipped) % ranks :: ranks] for bucket, skipped in zip(buckets, before, strict=False))
    share = [bucket for bucket in dealt if len(bucket)] or [buckets[0][:1]]
    return share if isinstance(batch, list) else share[0], bool(rank < before[-1])


class Batch(NamedTuple):
    """[pieces, events, ...]: each event's block, the block before it, and its number in the stay."""

    previous: Tensor
    current: Tensor
    number: Tensor
    filled: Tensor
    features: Tensor  # [pieces, ...]: of the stay's attributes


@dataclass(frozen=True)
class Pieces:
    """Stays as runs of blocks, each closed by an end block, and cut into pieces that fit the context."""

    blocks: Tensor
    index: Tensor
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    features: Tensor

    @classmethod
    def of(
        cls,
        stays: NDArray[np.int64],
        blocks: NDArray[np.integer],
        end: NDArray[np.integer],
        longest: int,
        features: Tensor,
    ) -> Self:
        """`stays` must be sorted, and `features` has a row for each."""
        counts = np.unique(stays, return_counts=True)[1]
        closed = np.insert(blocks, counts.cumsum(), end, axis=0)
        index = np.arange(len(closed)) - np.repeat((counts + 1).cumsum() - counts - 1, counts + 1)
        starts = np.flatnonzero(index % longest == 0)
        lengths, owners = np.diff(starts, append=len(closed)), (index[starts] == 0).cumsum() - 1
        return cls(torch.from_numpy(closed), torch.from_numpy(index), starts, lengths, features[owners])

    def buckets(self, events: int, pieces: int | None, random: np.random.Generator) -> Buckets:
        """Groups of pieces of like length, in random order: `pieces` to a group, or else about `events` events."""
        order = np.lexsort((random.random(len(self.lengths)), self.lengths))
        group = np.arange(len(order)) // pieces if pieces else self.lengths[order].cumsum() // events
        groups = np.split(order, np.flatnonzero(np.diff(group)) + 1)
        return [groups[place] for place in random.permutation(len(groups))]

    def steps(self, events: int, pieces: int | None, random: np.random.Generator) -> list[Buckets]:
        """The buckets of each step of an epoch. Stays of one length alone would jolt the chance of ending."""
        buckets = self.buckets(events, pieces, random)
        steps = len(buckets) if pieces else math.ceil(len(buckets) / _BUCKETS_PER_STEP)
        return [buckets[step::steps] for step in range(steps)]

    def held_out(self, events: int) -> Buckets:
        """A fixed sample of buckets to validate on."""
        return self.buckets(events * _BUCKETS_PER_STEP, None, np.random.default_rng(0))[:_VALIDATION_BUCKETS]

    def batch(self, pieces: NDArray[np.int64], device: torch.device) -> Batch:
        starts, lengths = (torch.from_numpy(array[pieces])[:, None] for array in (self.starts, self.lengths))
        steps = torch.arange(int(lengths.max()))
        events = starts + steps.minimum(lengths - 1)
        index = self.index[events]
        previous = self.blocks[events - 1] * (index > 0)[..., None]
        return Batch(
            previous.to(device).long(),
            self.blocks[events].to(device).long(),
            index.to(device),
            (steps < lengths).to(device),
            self.features[pieces].to(device),
        )
