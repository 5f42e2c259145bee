"""The real persons under attack: who is a member, who is unusual, and who is in the attacker's reference."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rawmed.privacy.attacks.records import Mask, Records, count_by_feature

UNUSUAL_FRACTION = 0.1
_HALVING_COUNT = 8


@dataclass(frozen=True)
class Targets:
    """Members are training persons; all others are held out. Masks have an entry for each person of `records`."""

    records: Records
    member_mask: Mask
    seed: int

    @cached_property
    def reference_masks(self) -> Mask:
        """[person_count, reference_count]: random halves of the held-out persons, each with its complement."""
        held_out_indices, generator = np.flatnonzero(~self.member_mask), np.random.default_rng(self.seed)
        masks = np.zeros((len(self.member_mask), 2 * _HALVING_COUNT), bool)
        for halving_index in range(_HALVING_COUNT):
            for half_index, half in enumerate(np.array_split(generator.permutation(held_out_indices), 2)):
                masks[half, 2 * halving_index + half_index] = True
        return masks

    @cached_property
    def unusual_mask(self) -> Mask:
        """The persons whose features have the highest mean surprisal.

        Frequencies come from members and non-members together, so the selection does not depend on membership.
        """
        features = self.records.merge_by_person(self.records.bins)
        surprisals = -np.log(count_by_feature(features).clip(min=1) / features.shape[0])
        mean_surprisals = features @ surprisals / np.diff(features.indptr).clip(min=1)
        # Persons are ordered by split, so ties must be broken at random.
        order = np.lexsort((np.random.default_rng(self.seed).random(len(mean_surprisals)), -mean_surprisals))
        return order.argsort() < np.ceil(UNUSUAL_FRACTION * len(order))
