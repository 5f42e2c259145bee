"""Charts as coordinates. The template draws them as inline SVG, so that every label is escaped with the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

WIDTH, HEIGHT = 240, 100


@dataclass(frozen=True)
class Plot:
    title: str
    lines: list[tuple[str, str]]  # a style, and the points of a polyline
    x_labels: tuple[str, str]
    y_labels: tuple[str, str]
    note: str = ""


@dataclass(frozen=True)
class Bars:
    title: str
    rows: list[tuple[str, float | None, float]]  # label, real share (None if withheld), synthetic share
    note: str = ""

    @property
    def longest(self) -> float:
        return max((max(real or 0, other) for _, real, other in self.rows), default=0) or 1


def plot(
    title: str, lines: Mapping[str, tuple[Sequence[float], Sequence[float]]], share: bool = True, note: str = ""
) -> Plot:
    """Lines on common axes. Shares start at zero."""
    xs, ys = (np.concatenate([np.asarray(line[axis], float) for line in lines.values()]) for axis in (0, 1))
    left, right = (xs.min(), xs.max()) if len(xs) else (0, 1)
    bottom, top = 0 if share or not len(ys) else ys.min(), ys.max(initial=0)

    def points(line: tuple[Sequence[float], Sequence[float]]) -> str:
        x = (np.asarray(line[0]) - left) / ((right - left) or 1) * WIDTH
        y = HEIGHT - (np.asarray(line[1]) - bottom) / ((top - bottom) or 1) * HEIGHT
        return " ".join(f"{across:.1f},{down:.1f}" for across, down in zip(x, y, strict=True))

    y_labels = ("0", f"{top:.0%}") if share else (f"{bottom:.3g}", f"{top:.3g}")
    return Plot(
        title, [(style, points(line)) for style, line in lines.items()], (f"{left:.4g}", f"{right:.4g}"), y_labels, note
    )


def scatter(title: str, real: np.ndarray, synthetic: np.ndarray) -> Plot:
    """Both axes are square roots, which keeps the many small shares apart."""
    top = max(real.max(), synthetic.max())
    drawn = plot(
        title, {"axis": ([0, top**0.5], [0, top**0.5]), "dots": (np.sqrt(real).tolist(), np.sqrt(synthetic).tolist())}
    )
    labels = "0", f"{top:.0%}" if top >= 0.1 else f"{top:.1%}"
    return replace(drawn, x_labels=labels, y_labels=labels)
