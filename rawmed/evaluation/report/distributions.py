"""Real and synthetic distributions, in bins that each hold enough real persons."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rawmed.cohort.layout import STAY, TEXT_MARKER, Column, Table
from rawmed.cohort.numbers import figure_in
from rawmed.evaluation.comparison import Comparison
from rawmed.evaluation.figures import Floats
from rawmed.evaluation.partials import GRID_MINUTES, time_observations
from rawmed.evaluation.report.charts import Bars, Plot, plot
from rawmed.evaluation.results import Metrics
from rawmed.evaluation.suppression import count_persons, get_round_step, is_small_cell, round_outward

_BINS, _CATEGORIES, _COMMON_ITEMS, _WORST_ITEMS = 36, 8, 12, 4
_TIME_TITLES = {
    "time_gap": "Minutes between events",
    "time_gap_with_ties": "Minutes between events, with ties",
    "absolute_time": "Minutes from the start",
    "event_count": "Events a stay",
}


def safe_edges(edges: Floats, values: Floats, persons: NDArray[np.int64], min_persons: int) -> Floats:
    """Merge neighbouring bins until each holds `min_persons` real persons. The outer bins are open-ended."""
    bins = np.searchsorted(edges[1:-1], values, side="right")
    kept, held = [edges[0]], set[int]()
    for index, edge in enumerate(edges[1:]):
        held.update(np.unique(persons[bins == index])[:min_persons].tolist())
        if len(held) >= min_persons:
            kept.append(edge)
            held = set()
    return np.array([*kept[:-1], edges[-1]] if len(kept) > 1 else [])


def _shares(edges: Floats, values: Floats) -> Floats:
    return np.bincount(np.searchsorted(edges[1:-1], values, side="right"), minlength=len(edges) - 1) / max(
        1, len(values)
    )


def column_charts(comparison: Comparison, table: Table) -> Iterator[Plot | Bars]:
    for column in table.generated:
        if (table.name, column.name) not in comparison.unscored and (chart := _chart(comparison, table, column, None)):
            yield chart


def item_charts(comparison: Comparison, table: Table, metrics: Metrics) -> Iterator[Plot | Bars]:
    """The main value of the commonest items, and of the worst."""
    items = [item for item in metrics.items if item.table == table.name]
    worst = sorted(items[_COMMON_ITEMS:], key=lambda item: -(item.distance or 0))[:_WORST_ITEMS]
    for item in items[:_COMMON_ITEMS] + worst if table.main_value else []:
        if table.main_value and (chart := _chart(comparison, table, table.main_value, item.item)):
            yield chart


def _chart(comparison: Comparison, table: Table, column: Column, item: str | None) -> Plot | Bars | None:
    def filled(side: str) -> pa.Table:
        rows = comparison.sample(side).events[comparison.layout.events.index(table)]
        rows = rows.filter(pc.equal(rows[table.item], item)) if item else rows
        return rows.select([STAY, column.name]).drop_null()

    real, synthetic, protected = map(filled, ("real", "synthetic", "protected"))
    if not len(protected):
        return None
    persons, least = comparison.sample("real").persons[real[STAY].to_numpy()], comparison.spec.privacy.min_persons
    labels = comparison.labels[table.name]
    title = f"{labels.get(item, item)}: {column.name}" if item else column.name
    # Ranges and categories come from the protected rows, so neither side can put a withheld value on the page.
    if column.scored_as_number:
        return _histogram(title, real[1].to_numpy(), synthetic[1].to_numpy(), protected[1].to_numpy(), persons, least)
    # A number in a text column is not a category to the privacy rules, so the persons are counted here.
    protected_persons = comparison.sample("protected").persons[protected[STAY].to_numpy()]
    counts = pa.table({"category": protected[1], "person": protected_persons}).group_by("category")
    common = counts.aggregate([("person", "count"), ("person", "count_distinct")])
    common = common.filter(pc.field("person_count_distinct") >= least)
    categories = common.sort_by([("person_count", "descending"), ("category", "ascending")])["category"][:_CATEGORIES]
    names = (labels if column.name == table.item else {}) | {column.marker or TEXT_MARKER: TEXT_MARKER}
    fractions = compute_real_fractions(real[1], persons, categories.to_pylist(), least)
    rows = [
        (
            names.get(category, category),
            fraction,
            float(pc.equal(synthetic[1], category).to_numpy().sum() / max(1, len(synthetic))),
        )
        for category, fraction in fractions.items()
        # A cap is common in the protected rows, but may be one person's value.
        if fraction or category == column.marker or np.isnan(figure_in(category))
    ]
    return Bars(title, rows, "" if len(synthetic) else "no synthetic values") if rows else None


def compute_real_fractions(
    cells: pa.ChunkedArray, persons: NDArray[np.int64], categories: list[str], min_persons: int
) -> dict[str, float | None]:
    """The fraction of `cells` in each of `categories`; None for a category of too few persons.

    If the remaining cells are of too few persons, they are left out of the total, or subtraction would count them.
    """
    masks = {category: pc.equal(cells, category).to_numpy() for category in categories}
    masks = {
        category: mask
        for category, mask in masks.items()
        if not is_small_cell(count_persons(persons[mask]), min_persons)
    }
    remainder = ~np.any([np.zeros(len(cells), bool), *masks.values()], axis=0)
    total = len(cells) - remainder.sum() * is_small_cell(count_persons(persons[remainder]), min_persons)
    return {
        category: float(masks[category].sum() / max(1, total)) if category in masks else None for category in categories
    }


def _histogram(
    title: str, real: Floats, synthetic: Floats, protected: Floats, persons: NDArray[np.int64], least: int
) -> Plot | None:
    low, high = np.quantile(protected, [0.01, 0.99], method="nearest")
    # Values on a coarse grid get a bin each, or the bins between them would be empty.
    grid = np.unique(protected[(protected >= low) & (protected <= high)])
    step = np.median(np.diff(grid)) if len(grid) > 1 else max(1.0, abs(low) / 10)
    # The edges are multiples of a round width, since `low` and `high` are each one person's value.
    width = get_round_step(max(step, (high - low) / _BINS))
    offset = 0.5 * (width < 1.5 * step)  # centres the bins on the grid
    first, last = np.floor(np.array([low, high]) / width + offset)
    edges = safe_edges(((np.arange(first, last + 2) - offset) * width).round(12), real, persons, least)
    if not len(edges):
        return None
    if len(edges) == 2:
        return Plot(title, [], ("", ""), ("", ""), "too few persons or values for a shape")
    lines = {}
    for side, values in (("real", real), ("synthetic", synthetic)):
        heights = _shares(edges, values) * width / np.diff(edges)
        lines[f"{side} filled"] = edges.repeat(2).tolist(), [0, *heights.repeat(2), 0]
    return plot(title, lines, note="" if len(synthetic) else "no synthetic values")


def time_charts(comparison: Comparison) -> Iterator[Plot]:
    """The cumulative distributions of the paper's Figure 4."""
    real, layout = comparison.sample("real"), comparison.layout
    observed = {
        side: time_observations(comparison.sample(side).events, np.arange(len(comparison.sample(side))))
        for side in ("real", "synthetic")
    }
    for name, title in _TIME_TITLES.items():
        reach = min(layout.window_minutes, 4 * layout.usual_minutes)
        reach = round_outward(0, reach)[1] if layout.whole else reach
        unit, top = (1, round_outward(0, layout.max_events)[1]) if name == "event_count" else (GRID_MINUTES, reach)
        step = unit * np.ceil(top / unit / 100)
        stays, values = observed["real"][name]
        edges = safe_edges(
            np.arange(0, top + 2 * step, step),
            values.astype(float),
            real.persons[stays],
            comparison.spec.privacy.min_persons,
        )
        if len(edges):
            cumulative = {
                side: _shares(edges, found[name][1].astype(float)).cumsum().tolist() for side, found in observed.items()
            }
            yield plot(
                title,
                {side: ((edges[1:] - unit).clip(max=top).tolist(), heights) for side, heights in cumulative.items()},
            )
