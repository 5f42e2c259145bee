"""Predictive similarity: each column predicted from the rest of its row, tested on held-out real rows."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rawmed.cluster.tasks import run_in_threads
from rawmed.codecs.distinct import distinct_rows
from rawmed.cohort.layout import STAY, Column
from rawmed.evaluation.boosting import class_probabilities, fit, matrix
from rawmed.evaluation.figures import Figure, Figures, Floats, mean_of, ratio, resampling_weights
from rawmed.evaluation.sample import Sample
from rawmed.evaluation.suppression import count_persons

_CLASS_SHARE = 0.001
_FEWEST_TEST_ROWS = 20
_MOST_LEVELS = 255  # of a categorical feature; the rest share one
_WORST = {"error_rate": 100.0, "smape": 200.0}


class Effort(NamedTuple):
    rows: int
    trees: int
    classes: int


QUICK, FULL = Effort(rows=3000, trees=20, classes=20), Effort(rows=50_000, trees=100, classes=_MOST_LEVELS)


class _Test(NamedTuple):
    """Fixed by real data alone, so that no generator can choose its own examination."""

    table: int
    name: str
    columns: list[Column]
    levels: list[pa.Array | None]
    target: int
    classes: int
    rows: Floats
    persons: NDArray[np.int64]


def predictive_similarity(
    trainers: dict[str, Sample],
    held_out: Sample,
    unscored: Collection[tuple[str, str]],
    effort: Effort,
    seed: int,
    min_persons: int,
) -> tuple[Figures, Figures]:
    """The means over columns, and each column's figure. `trainers["real"]` fixes the classes and the test rows."""
    real = trainers["real"]
    tests = [
        test
        for index in range(len(real.tables))
        for test in _tests(real, held_out, index, unscored, effort, seed)
        if min(count_persons(test.persons), _count_training_persons(real, test)) >= min_persons
    ]
    jobs = [(test, name) for test in tests for name in trainers]
    results = run_in_threads(_errors, [(test, trainers[name], effort, seed) for test, name in jobs])
    weights = resampling_weights(np.arange(held_out.persons.max(initial=0) + 1), seed)
    pooled: dict[str, dict[str, list[Floats]]] = {metric: {name: [] for name in trainers} for metric in _WORST}
    by_column: Figures = {}
    for (test, name), errors in zip(jobs, results, strict=True):
        metric = "error_rate" if test.classes else "smape"
        replicates = ratio(errors @ weights[test.persons], weights[test.persons].sum(0))
        pooled[metric][name].append(replicates)
        by_column.setdefault(test.name, {})[name] = Figure.of(replicates, (0, _WORST[metric]))
    means = {
        metric: {
            name: Figure.of(mean_of(rows), (0, _WORST[metric]), "too few held-out rows") for name, rows in sides.items()
        }
        for metric, sides in pooled.items()
    }
    return means, by_column


def _count_training_persons(real: Sample, test: _Test) -> int:
    rows = real.events[test.table]
    return count_persons(real.persons[rows[STAY].filter(rows[test.columns[test.target].name].is_valid()).to_numpy()])


def _tests(
    real: Sample, held_out: Sample, index: int, unscored: Collection[tuple[str, str]], effort: Effort, seed: int
) -> list[_Test]:
    table = real.tables[index]
    columns = [column for column in table.generated if (table.name, column.name) not in unscored]
    if len(columns) < 2:
        return []
    names = [column.name for column in columns]
    known = distinct_rows(real.events[index], names)[0]
    # Distinct rows come in order of first appearance, so those after the known ones are new.
    unseen = distinct_rows(pa.concat_tables([known, held_out.events[index]]), names)[0][len(known) :]
    unseen = unseen.take(np.random.default_rng(seed).permutation(len(unseen))[: effort.rows])
    counts = [None if c.scored_as_number else _ranked(known[c.name]) for c in columns]
    levels = [None if ranked is None else ranked["values"].combine_chunks()[:_MOST_LEVELS] for ranked in counts]
    rows, persons = _encoded(unseen, columns, levels), held_out.persons[unseen[STAY].to_numpy()]
    tests = []
    for target, (column, ranked) in enumerate(zip(columns, counts, strict=True)):
        classes = (
            0
            if ranked is None
            else min(effort.classes, int((ranked["counts"].to_numpy() >= _CLASS_SHARE * len(known)).sum()))
        )
        usable = _usable(rows[:, target], classes)
        varies = classes > 1 if ranked is not None else len(known[column.name].unique().drop_null()) > 1
        if varies and usable.sum() >= _FEWEST_TEST_ROWS:
            tests.append(
                _Test(
                    index,
                    f"{table.name}.{column.name}",
                    columns,
                    levels,
                    target,
                    classes,
                    rows[usable],
                    persons[usable],
                )
            )
    return tests


def _ranked(cells: pa.ChunkedArray) -> pa.Table:
    counts = pa.Table.from_struct_array(cells.drop_null().value_counts())
    return counts.sort_by([("counts", "descending"), ("values", "ascending")])


def _encoded(rows: pa.Table, columns: list[Column], levels: list[pa.Array | None]) -> Floats:
    encoded = []
    for column, known in zip(columns, levels, strict=True):
        cells = rows[column.name]
        if known is not None:
            cells = pc.if_else(cells.is_valid(), pc.index_in(cells, known).fill_null(len(known)), None)
        encoded.append(cells.cast(pa.float64()).to_numpy())
    return np.column_stack(encoded)


def _usable(targets: Floats, classes: int) -> NDArray[np.bool_]:
    return targets < classes if classes else np.isfinite(targets)


def _errors(test: _Test, trainer: Sample, effort: Effort, seed: int) -> Floats:
    """Each test row's error, in per cent. With nothing to learn from, every row gets the worst."""
    rows = distinct_rows(trainer.events[test.table], [column.name for column in test.columns])[0]
    rows = _encoded(rows, test.columns, test.levels)
    rows = np.random.default_rng(seed).permutation(rows[_usable(rows[:, test.target], test.classes)])[: effort.rows]
    truth, labels = test.rows[:, test.target], rows[:, test.target]
    if not len(rows):
        return np.full(len(truth), _WORST["error_rate" if test.classes else "smape"])
    features, asked = (np.delete(array, test.target, 1) for array in (rows, test.rows))
    categorical = [known is not None for place, known in enumerate(test.levels) if place != test.target]
    if test.classes:
        chances = class_probabilities(
            features, labels.astype(np.int64), asked, test.classes, effort.trees, seed, categorical, subsample=0.9
        )
        return 100.0 * (chances.argmax(1) != truth)
    model = fit(matrix(features, labels.clip(-1e30, 1e30), categorical), effort.trees, seed, subsample=0.9)
    return smape(truth, model.predict(matrix(asked, None, categorical)).astype(np.float64))


def smape(truth: Floats, predicted: Floats) -> Floats:
    return 200 * ratio(np.abs(truth - predicted), np.abs(truth) + np.abs(predicted), 0)
