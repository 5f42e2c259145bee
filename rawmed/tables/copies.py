"""Finding synthetic stays that are closer to a training stay than held-out stays ever come."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rawmed.cohort.store import Cohort
from rawmed.tables.facts import DISTINCTIVE_FACTS, NEAR, Facts, Matches, Neighbours

# From this surprisal, in nats, a held-out stay counts as a second registration and a sampled stay as a copy.
DUPLICATE_SURPRISAL = 9
_MIN_LIMIT = 0.5  # rejecting stays that are less similar than this would only bias the output


class CopyLimits(NamedTuple):
    """The highest similarity that held-out stays reach by chance, which excludes duplicates of training stays.

    Stays with few facts can repeat each other by chance, so they must not set the limit for distinctive ones.
    """

    any_size: float
    distinctive: float

    @classmethod
    def of(cls, held_out: Matches) -> Self:
        by_chance = held_out.surprisals < DUPLICATE_SURPRISAL
        highest = float(held_out.scores[by_chance].max(initial=_MIN_LIMIT))
        distinctive = held_out.scores[by_chance & (held_out.sizes >= DISTINCTIVE_FACTS)]
        return cls(highest, float(distinctive.max(initial=_MIN_LIMIT)) if len(distinctive) else min(highest, NEAR))

    def exceeded_by(self, matches: Matches) -> NDArray[np.bool_]:
        """An improbable match is a copy even if common stays have raised the limits to 1."""
        limits = np.where(matches.sizes >= DISTINCTIVE_FACTS, self.distinctive, self.any_size)
        return (matches.scores > limits) | (matches.surprisals >= DUPLICATE_SURPRISAL)


class CopyFilter:
    def __init__(self, cohort: Cohort, limits: CopyLimits | None = None) -> None:
        self._tables = cohort.layout.events
        self._training = Neighbours(self._facts_of(cohort, "train"))
        # The test split is left alone, so that it can judge the result.
        self.limits = limits or CopyLimits.of(self._training.nearest(self._facts_of(cohort, "valid")))

    def copies(self, events: Sequence[pa.Table]) -> NDArray[np.int64]:
        matches = self._training.nearest(Facts.of(self._tables, events))
        return matches.stays[self.limits.exceeded_by(matches)]

    def _facts_of(self, cohort: Cohort, split: str) -> Facts:
        return Facts.of(self._tables, [cohort.events(split, table) for table in self._tables])
