"""The decode loop: a batch of rows, each refilled as soon as its stay is done."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rawmed.codecs.verdict import Verdict
from rawmed.sampling.steps import Request, Steps

Judge = Callable[[NDArray[np.integer]], NDArray[np.int8]]  # codes to verdicts


class SampledStays(NamedTuple):
    """The events of the stays that were completed, each stay's together and in order."""

    stays: NDArray[np.int64]  # index into the streams asked for
    minutes: NDArray[np.float64]
    codes: NDArray[np.integer]
    lost: NDArray[np.bool_]  # for each stream
    counts: Counter[str]


def sample_stays(
    steps: Steps,
    judge: Judge,
    streams: Sequence[int],
    redraws: int,
    features: torch.Tensor,
    prefixes: Sequence[NDArray[np.int64]] = (),
    most: int | None = None,
) -> SampledStays:
    """Draw a stay from each random stream, with its attributes' `features`, and after its given first blocks, if any.

    A refused event is drawn again at the same time, while the cache still holds its stay. Only when that fails
    `redraws` times is the stay given up, so long stays are hardly more likely to be lost than short ones.
    A stay is broken off after `most` events.
    """
    stream_of, size = np.asarray(streams, np.int64), min(steps.rows, len(streams))
    stay, waiting = np.arange(size), size
    length, draws, failures = (np.zeros(size, np.int64) for _ in range(3))
    previous, forced = np.zeros((size, steps.block), np.int64), np.full((size, steps.block), -1)
    given = np.array([len(prefix) for prefix in prefixes] or np.zeros(len(streams)), np.int64)
    owners, accepted, lost = [], [], np.zeros(len(streams), bool)
    counts: Counter[str] = Counter()
    device, features = steps.compute.device, features.to(steps.compute.device)
    while len(rows := np.flatnonzero(stay >= 0)):
        replaying = length[rows] < given[stay[rows]]
        for row in rows[replaying]:
            forced[row] = prefixes[stay[row]][length[row]]
        parts = rows, length[rows], previous[rows], forced[rows], stream_of[stay[rows]], draws[rows]
        *asked, own = (torch.from_numpy(part).to(device) for part in (*parts, stay[rows]))
        blocks = steps.draw(Request._make([*asked, features.index_select(0, own)])).cpu().numpy()
        draws[rows] += 1
        replayed, ends = rows[replaying], steps.ends(blocks)
        previous[replayed], forced[replayed], length[replayed] = blocks[replaying], -1, length[replayed] + 1
        ended, rows, blocks = rows[ends], rows[~ends & ~replaying], blocks[~ends & ~replaying]
        valid = judge(steps.codes(blocks).astype(np.int32)) != Verdict.INVALID
        first = failures[rows] == 0
        counts.update(first_draws=int(first.sum()), valid_first_draws=int((first & valid).sum()))
        counts.update(redraws=int((~first).sum()))

        good, bad = rows[valid], rows[~valid]
        owners.append(stay[good])
        accepted.append(blocks[valid].astype(np.int32))
        previous[good], forced[good], failures[good] = blocks[valid], -1, 0
        length[good] += 1
        forced[bad] = steps.blocks(steps.minutes(blocks[~valid]), np.full_like(steps.codes(blocks[~valid]), -1))
        failures[bad] += 1
        hopeless = bad[failures[bad] > redraws]
        lost[stay[hopeless]] = True

        free = np.concatenate([ended, hopeless, good[length[good] == most]])
        following = waiting + np.arange(len(free))
        stay[free], waiting = np.where(following < len(streams), following, -1), waiting + len(free)
        length[free] = draws[free] = failures[free] = previous[free] = 0
        forced[free] = -1

    stays, blocks = np.concatenate(owners), np.concatenate(accepted)
    order = np.argsort(stays, kind="stable")
    order = order[~lost[stays[order]]]
    return SampledStays(stays[order], steps.minutes(blocks[order]), steps.codes(blocks[order]), lost, counts)
