"""Resampling rare numbers before the latent codec reads them. It would otherwise memorize their digits."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rawmed.codecs.direct.numbers import spell
from rawmed.codecs.direct.slots import padding_by_item, rows_of_items
from rawmed.codecs.direct.values import Cells
from rawmed.codecs.distinct import factorise
from rawmed.cohort.layout import PERSON, Table
from rawmed.spec.settings import Privacy
from rawmed.statistics.numbers import Floats, resample_numbers

_MIN_EQUAL_FRACTION = 0.5  # of a column's numbers, above which it restates an earlier column


def resample_table(table: Table, rows: pa.Table, privacy: Privacy) -> pa.Table:
    """`rows` with each item's numbers following its smooth distribution. A column that restates another still does."""
    persons = rows[PERSON].to_numpy()
    item_indices, items = factorise(rows[table.item] if table.item else pa.repeat("", len(rows)))
    earlier_columns: list[tuple[Floats, Floats]] = []
    for column in (column for column in table.dependent if column.kind != "category"):
        cells = Cells.of(column, rows[column.name])
        original = cells.numbers[cells.rows]
        resampled, is_number = original.copy(), ~np.isnan(original)
        for indices in rows_of_items(item_indices * (not column.per_stay), len(items)):
            if len(indices := indices[is_number[indices]]):
                resampled[indices] = resample_numbers(original[indices], persons[indices], privacy)
        for earlier_original, earlier_resampled in earlier_columns:
            if (is_equal := original == earlier_original).sum() > _MIN_EQUAL_FRACTION * is_number.sum():
                resampled[is_equal] = earlier_resampled[is_equal]
        earlier_columns.append((original, resampled))
        is_changed = is_number & (resampled != original)
        decimals = np.array(padding_by_item(cells, item_indices, len(items)), np.int64)[item_indices[is_changed]]
        texts = pa.array(list(map(spell, resampled[is_changed], decimals)), pa.string())
        replaced = pc.replace_with_mask(rows[column.name].combine_chunks(), pa.array(is_changed), texts)
        rows = rows.set_column(rows.schema.get_field_index(column.name), column.name, replaced)
    return rows
