"""Fitting the ranges to which each item's numbers are top-coded."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rawmed.cohort.layout import Column, Table
from rawmed.cohort.sql import Database, literal
from rawmed.privacy.ages import MAX_AGE_YEARS, get_age_limit
from rawmed.spec.settings import Privacy
from rawmed.statistics.numbers import Floats, NumberRange, find_ranges

_MINUTES_PER_YEAR = 525_960
_RANGE_SCHEMA = pa.schema({"item": pa.string(), **dict.fromkeys(NumberRange._fields, pa.float64())})


def fit_number_ranges(db: Database, table: Table, column: Column, labels: Mapping[str, str], privacy: Privacy) -> None:
    """Create `number_ranges` from the tables `pairs` and `holders`, and add each item's outer bounds to `caps`."""
    series = db.sql(f"""
        SELECT item, list(number) AS numbers, list(person::BIGINT) AS persons FROM pairs JOIN holders USING (item, cell)
        WHERE number IS NOT NULL AND person IS NOT NULL AND NOT ({column.is_end} AND number < 0)
        GROUP BY item""").to_arrow_table()
    rows = []
    for item, number_list, person_list in zip(series["item"].to_pylist(), *series.columns[1:], strict=True):
        numbers, persons = number_list.values.to_numpy(), person_list.values.to_numpy()
        floor, ceiling = _get_age_bounds(column, labels.get(item, item), numbers)
        is_time = column.relative or column.marks is not None
        for start, stop, low, high in find_ranges(numbers.clip(floor, ceiling), persons, privacy, is_time):
            start, stop = -np.inf if is_time else start, np.inf if is_time or stop == ceiling else stop
            rows.append({"item": item, "start": start, "stop": stop, "low": low, "high": high})
    db.register("number_ranges", pa.Table.from_pylist(rows, _RANGE_SCHEMA))
    db.execute(f"""
        INSERT INTO caps SELECT {literal(table.name)}, item, {literal(column.name)}, min(low), max(high)
        FROM number_ranges GROUP BY item""")


def _get_age_bounds(column: Column, item_label: str, numbers: Floats) -> tuple[float, float]:
    if column.relative:  # it may be a date of birth
        return -MAX_AGE_YEARS * _MINUTES_PER_YEAR, np.inf
    limit = get_age_limit(column.name, numbers, column.is_age)
    if limit is None and item_label and column.describes_item and not column.per_stay:
        limit = get_age_limit(item_label, numbers)
    return -np.inf, np.inf if limit is None else limit
