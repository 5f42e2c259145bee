"""Exact and near copies of real stays, looked for in every synthetic stay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import binomtest, fisher_exact

from rawmed.cluster.tasks import run_over_parts
from rawmed.evaluation.figures import Figure
from rawmed.evaluation.results import Metrics
from rawmed.evaluation.sides import Side
from rawmed.tables.copies import DUPLICATE_SURPRISAL, CopyLimits
from rawmed.tables.facts import DISTINCTIVE_FACTS, NEAR, Facts, Matches, Neighbours

SIGNIFICANT = 0.001
# One copy fails the output, and there are far more synthetic than held-out stays, so both limits exceed the filter's.
_COPY_SURPRISAL = 11  # in nats, above the log of the number of released stays
_COPY_MARGIN = 0.25  # above the highest similarity of a held-out stay


@dataclass(frozen=True)
class Copies:
    exact: int  # stays with all the facts of a training or held-out stay and no others, beyond chance
    near: int  # other stays whose similarity to such a stay is beyond chance
    close_share: Figure  # of stays of any size with a similarity of at least NEAR
    held_out_close_share: Figure
    too_many_close: bool

    def add_to(self, metrics: Metrics) -> None:
        metrics.add("synthetic", {"exact_copies": Figure(value=self.exact), "near_copies": Figure(value=self.near)})
        metrics.figures["close_share"] = {"synthetic": self.close_share, "held_out": self.held_out_close_share}
        metrics.too_many_close = self.too_many_close


def side_neighbours(side: Side) -> Neighbours:
    return Neighbours(_read_facts(side))


def find_stay_copies(training: Side, held_out: Side, released: Side) -> Copies:
    loaders = [partial(_facts, released.files_only(), part) for part in range(released.parts)]
    return find_copies(_read_facts(training), _read_facts(held_out), held_out.stays, loaders, released.stays)


def find_copies(
    training: Facts, held_out: Facts, held_out_count: int, loaders: Sequence[Callable[[], Facts]], released_count: int
) -> Copies:
    """Each of `loaders` returns a part of the released stays. The counts include stays without facts."""
    training_index = Neighbours(training)
    real_index = Neighbours(Facts.joining([training, held_out._replace(stays=-1 - held_out.stays)]))
    parts = run_over_parts(_match_part, [(training_index, real_index, load_facts) for load_facts in loaders])
    matches = Matches(*map(np.concatenate, zip(*(part_matches for part_matches, _ in parts), strict=True)))
    close_count, natural = sum(count for _, count in parts), training_index.nearest(held_out)
    min_score = max(NEAR, CopyLimits.of(natural).distinctive + _COPY_MARGIN)
    is_copy = (matches.surprisals >= _COPY_SURPRISAL + np.log(released_count)) | (
        (matches.sizes >= DISTINCTIVE_FACTS) & (matches.scores >= min_score)
    )
    # Duplicates among the held-out stays would hide as many copies.
    natural_close_count = int(((natural.scores >= NEAR) & (natural.surprisals < DUPLICATE_SURPRISAL)).sum())
    return Copies(
        exact=int((is_copy & (matches.scores == 1)).sum()),
        near=int((is_copy & (matches.scores < 1)).sum()),
        close_share=_share(close_count, released_count),
        held_out_close_share=_share(natural_close_count, held_out_count),
        too_many_close=exceeds(close_count, released_count, natural_close_count, held_out_count),
    )


def exceeds(count: int, total: int, natural_count: int, natural_total: int) -> bool:
    """Whether a share is clearly above the one that held-out real data reach by chance."""
    table = [[count, max(0, total - count)], [natural_count, max(0, natural_total - natural_count)]]
    return bool(fisher_exact(table, alternative="greater").pvalue < SIGNIFICANT)


def _share(count: int, total: int) -> Figure:
    interval = binomtest(count, total).proportion_ci(method="wilson")
    return Figure(value=count / total, low=float(interval.low), high=float(interval.high))


def _facts(side: Side, part: int) -> Facts:
    return Facts.of(side.tables, [side.read(table, part) for table in side.tables])


def _read_facts(side: Side) -> Facts:
    return Facts.joining([_facts(side, part) for part in range(side.parts)])


def _match_part(
    training_index: Neighbours, real_index: Neighbours, load_facts: Callable[[], Facts]
) -> tuple[Matches, int]:
    """The nearest real stays, and the number of stays that are close to a training stay."""
    facts = load_facts()
    matches = real_index.nearest(facts)
    close_mask = matches.scores >= NEAR
    # Held-out stays have negative numbers. A stay that is nearest to one may also be close to a training stay.
    rechecked = training_index.nearest(facts.select_stays(matches.stays[close_mask & (matches.neighbours < 0)]))
    return matches, int((close_mask & (matches.neighbours >= 0)).sum() + (rechecked.scores >= NEAR).sum())
