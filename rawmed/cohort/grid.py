"""Times on a grid."""

import numpy as np
from numpy.typing import NDArray


def to_ticks(minutes: NDArray[np.float64], resolution: float) -> NDArray[np.int64]:
    """As in the paper, a time is rounded to the minute and then floored to the grid."""
    whole = np.floor(minutes + 0.5) if resolution >= 1 else minutes
    return np.floor(whole / resolution + 1e-9).astype(np.int64)
