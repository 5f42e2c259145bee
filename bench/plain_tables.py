"""The form in which peers get and give tables: a stay, a minute, and the columns that rawmed learns too.

It serves sources whose times are offsets in minutes.
"""

from pathlib import Path

import pandas as pd

from rawmed.cohort.layout import Layout, Table


def _own_names(layout: Layout, table: Table) -> dict[str, str]:
    assert table is layout.stays or table.time_unit == "minutes"
    return {layout.stay_id: "stay"} if table is layout.stays else {table.link: "stay", table.time.name: "minute"}


def _plain_path(layout: Layout, table: Table, folder: Path) -> Path:
    return folder / ("stays.parquet" if table is layout.stays else f"events/{table.name}.parquet")


def to_plain(layout: Layout, source: Path, plain: Path) -> Path:
    (plain / "events").mkdir(parents=True, exist_ok=True)
    for table in layout.tables:
        names, rows = _own_names(layout, table), pd.read_parquet(source / f"{table.name}.parquet")
        for column in table.generated:
            cells = rows[column.name]
            as_text = cells.convert_dtypes().astype("string").astype(object).where(cells.notna(), None)
            rows[column.name] = pd.to_numeric(cells, errors="coerce") if column.scored_as_number else as_text
        learnt = [column.name for column in table.generated if rows[column.name].notna().any()]
        rows[[*names, *learnt]].rename(columns=names).to_parquet(_plain_path(layout, table, plain), index=False)
    return plain


def from_plain(layout: Layout, plain: Path, target: Path) -> Path:
    target.mkdir(parents=True, exist_ok=True)
    for table in layout.tables:
        names = {ours: theirs for theirs, ours in _own_names(layout, table).items()}
        rows = pd.read_parquet(_plain_path(layout, table, plain)).rename(columns=names)
        rows.to_parquet(target / f"{table.name}.parquet", index=False)
    return target
