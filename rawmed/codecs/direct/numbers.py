"""The numbers that one column may take with one item, in quantile bins."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmed.spec.settings import Privacy
from rawmed.statistics.numbers import fit_distribution

BINS = 48


class Binned(NamedTuple):
    """Ascending values, with the share and the bin of each. A bin's number says at which quantile it lies."""

    values: NDArray[np.float64]
    shares: NDArray[np.float64]
    bins: NDArray[np.int64]


def bin_numbers(numbers: NDArray[np.float64], persons: NDArray[np.int64], privacy: Privacy) -> Binned:
    values, shares = fit_distribution(numbers, persons, privacy)
    return Binned(values, shares, ((shares.cumsum() - shares / 2) * BINS).astype(np.int64).clip(max=BINS - 1))


def spell(number: float, least_decimals: int) -> str:
    plain = np.format_float_positional(number, trim="-")
    return f"{number:.{least_decimals}f}" if len(plain.partition(".")[2]) < least_decimals else plain


def usual_decimals(spellings: dict[str, int]) -> int:
    """How many decimals the source pads its numbers to, as in 7.40."""
    return max(range(5), key=lambda d: sum(n for text, n in spellings.items() if spell(float(text), d) == text))
