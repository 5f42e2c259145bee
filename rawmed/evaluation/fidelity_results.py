"""Fidelity figures by column, item and pair of columns, without those that rest on too few real persons."""

from itertools import combinations, compress
from statistics import fmean

from rawmed.evaluation.comparison import Comparison
from rawmed.evaluation.fidelity import Fidelity
from rawmed.evaluation.figures import Figure
from rawmed.evaluation.results import ColumnResult, CorrelationGaps, ItemResult, Metrics
from rawmed.evaluation.sample import Code
from rawmed.evaluation.suppression import (
    SUPPRESSED_NOTE,
    get_min_count,
    is_small_cell,
    select_suppressed,
    suppress_figures,
)

_HEADLINE_FIGURES = {"cde": ("cde", "pcc", "null_rate_gap"), "icde": ("icde", "icde_strict", "item_coverage")}


def add_fidelity_results(comparison: Comparison, scores: dict[str, Fidelity], metrics: Metrics) -> None:
    """`scores` is by dataset name."""
    metrics.columns = _build_columns(comparison, scores["synthetic"])
    for dataset_name, score in scores.items():
        metrics.add(dataset_name, score.figures)
        _add_column_figures(comparison, dataset_name, score, metrics)
    metrics.items = _build_items(comparison, scores["synthetic"])
    metrics.correlations = _build_correlations(comparison, scores["synthetic"])


def _build_columns(comparison: Comparison, score: Fidelity) -> list[ColumnResult]:
    counts = {name: comparison.count_persons("real", name) for name in score.common_items}
    value_counts = {name: table_counts.count_values() for name, table_counts in counts.items()}
    person_counts = [
        get_min_count(value_counts[column.table][column.column], counts[column.table].count_nulls(column.column))
        for column in score.columns
    ]
    return [
        ColumnResult(
            table=column.table,
            column=column.column,
            cde={},
            icde={},
            real_null_rate=None if is_suppressed else _round_rate(column.real_null_rate),
            null_rate=_round_rate(column.null_rate),
        )
        for column, is_suppressed in zip(
            score.columns, select_suppressed(person_counts, comparison.min_persons), strict=True
        )
    ]


def _round_rate(rate: float | None) -> float | None:
    return rate and round(rate, 3)


def _add_column_figures(comparison: Comparison, dataset_name: str, score: Fidelity, metrics: Metrics) -> None:
    """The figures of one dataset. Each rests on the training split and, unless it is synthetic, on that dataset."""
    counts = {
        table: [comparison.count_persons(name, table) for name in comparison.get_real_datasets(dataset_name)]
        for table in score.common_items
    }
    for metric, headline_names in _HEADLINE_FIGURES.items():
        value_counts = {
            table: [dataset.count_support(items if metric == "icde" else None) for dataset in counts[table]]
            for table, items in score.common_items.items()
        }
        figures = [getattr(column, metric) for column in score.columns]
        person_counts = [
            0 if figure.value is None else get_min_count(*(by_name[c.column] for by_name in value_counts[c.table]))
            for c, figure in zip(score.columns, figures, strict=True)
        ]
        mask = select_suppressed(person_counts, comparison.min_persons)
        for result, figure, is_suppressed in zip(metrics.columns, figures, mask, strict=True):
            getattr(result, metric)[dataset_name] = Figure(note=SUPPRESSED_NOTE) if is_suppressed else figure
        suppress_figures(metrics, headline_names, dataset_name, max(person_counts, default=0))
    ipcc_counts = (
        get_min_count(*(dataset.count_rows(items) for dataset in counts[table]))
        for table, items in score.correlated_items.items()
    )
    suppress_figures(metrics, ["ipcc"], dataset_name, max(ipcc_counts, default=0))


def _build_items(comparison: Comparison, score: Fidelity) -> list[ItemResult]:
    """An item's distance is the mean over the columns that enough real persons have for it."""
    results = []
    for (table, item), distances in score.items.items():
        counts = comparison.count_persons("real", table)
        if not comparison.showable(Code(table, item)) or counts.count_rows([item]) < comparison.min_persons:
            continue
        value_counts = counts.count_support([item])
        shown = [value for name, value in (distances or {}).items() if value_counts[name] >= comparison.min_persons]
        if shown or distances is None:
            label = comparison.labels[table].get(item, item)
            results.append(ItemResult(table=table, item=item, label=label, distance=fmean(shown) if shown else None))
    return results


def _build_correlations(comparison: Comparison, score: Fidelity) -> dict[str, CorrelationGaps]:
    results, pair_counts = {}, dict[tuple[str, int, int], int]()
    for table, (columns, gaps) in score.correlation_gaps.items():
        result = results[table] = CorrelationGaps(columns=columns, gaps=gaps.round(3).tolist())
        counts = [comparison.count_persons("real", table).count_support(paired_column=name) for name in columns]
        for index, name in enumerate(columns):
            if is_small_cell(counts[index][name], comparison.min_persons):
                result.gaps[index][index] = None
        for i, j in combinations(range(len(columns)), 2):
            pair_counts[table, i, j] = get_min_count(counts[i][columns[j]], counts[j][columns[i]])
    for table, i, j in compress(pair_counts, select_suppressed(list(pair_counts.values()), comparison.min_persons)):
        results[table].gaps[i][j] = results[table].gaps[j][i] = None
    return results
