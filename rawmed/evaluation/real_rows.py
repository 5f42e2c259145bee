"""Real rows in the scored directory, and content in it that no check can vouch for."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import poisson

from rawmed.cohort.files import DataFolder, parts_of
from rawmed.cohort.layout import STAY, Layout, Table
from rawmed.cohort.parents import key_text
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import Database, is_date, quoted
from rawmed.evaluation.copying import SIGNIFICANT, exceeds
from rawmed.evaluation.results import Metrics
from rawmed.evaluation.sides import Side, number_of, text_of
from rawmed.storage.directories import list_files
from rawmed.tables.facts import Facts, Neighbours, joined
from rawmed.tables.manifest import MANIFEST, Manifest

# Upper bounds on the ratio of chance matches to their number under independence. Cells depend on the time of day.
_DEPENDENCE_FACTORS = {"key": 2, "timestamp": 10}
# Derived attributes can repeat one value, so a match must be less probable than this many unique values.
_MAX_DERIVED_ATTRIBUTES = 3


def check_directory(directory: Path, table_names: Iterable[str], metrics: Metrics) -> None:
    """Count the files other than those of `table_names`."""
    data, manifest = DataFolder(directory), Manifest.read(directory)
    parts = [part for name in table_names if data.has(name) for part in parts_of(data.find(name))]
    expected_paths = {part if part.is_file() else part.parent for part in parts}  # a sheet's parent is its workbook
    if manifest:
        expected_paths |= {directory / name for name in (MANIFEST, *manifest.other_files)}
    paths = (directory / name for name in list_files(directory))
    metrics.unchecked_file_count = sum(path not in expected_paths and path.lstat().st_size > 0 for path in paths)


def find_real_rows(
    db: Database, layout: Layout, datasets: dict[str, Side], extra_sources: Iterable[Source]
) -> dict[str, int]:
    """For each real table, the number of its rows that are in the synthetic tables or in `extra_sources`."""
    row_counts = {}
    for table in layout.tables:
        real_sources = [datasets[name].sources[table.name] for name in ("real", "held_out")]
        row_counts[table.name] = max(
            _count_anchored_rows(db, table, table.link or layout.stay_id, source, real_sources)
            for source in (datasets["synthetic"].sources[table.name], *extra_sources)
        )
    row_counts[layout.stays.name] = max(row_counts[layout.stays.name], _count_attribute_copies(datasets))
    return {name: count for name, count in row_counts.items() if count}


def _count_anchored_rows(db: Database, table: Table, key_name: str, source: Source, real_sources: list[Source]) -> int:
    """Rows with a real row's cells and also its key, its timestamp or both, if chance does not explain them."""
    real_selects = [_select_parts(table, key_name, real_source, source) for real_source in real_sources]
    selects, row_count = _select_parts(table, key_name, source, source), 0
    if len(selects) < 2:
        return 0
    real_rows = " UNION ALL ".join(map(_build_query, real_selects, real_sources))
    db.execute(f"CREATE OR REPLACE TABLE real_rows AS {real_rows}")
    db.execute(f"CREATE OR REPLACE TABLE scored_rows AS {_build_query(selects, source)}")
    for names in (("key", "timestamp", "cells"), ("key", "cells"), ("timestamp", "cells"), ("key", "timestamp")):
        if set(names) <= set(selects):
            row_count = max(row_count, _count_joint_matches(db, names))
    return row_count


def _count_joint_matches(db: Database, names: tuple[str, ...]) -> int:
    """Rows that equal one real row in all of `names`, if that is improbable when these columns are independent."""
    columns = ", ".join(names)
    row_count, anchor_count = db.execute(f"""
        SELECT count(*), count(DISTINCT {names[0]}) FROM scored_rows SEMI JOIN real_rows USING ({columns})
        """).fetchall()[0]
    if not row_count:
        return 0
    joins = " ".join(
        f"JOIN (SELECT {name}, count(*) / (SELECT count(*) FROM real_rows) AS {name}_frequency "
        f"FROM real_rows GROUP BY 1) USING ({name})"
        for name in names
    )
    probability = " * ".join(f"{name}_frequency" for name in names)
    expected_count = db.execute(f"""
        SELECT sum({probability}) * (SELECT count(*) FROM real_rows) FROM scored_rows {joins}""").fetchall()[0][0]
    expected_count *= max(_DEPENDENCE_FACTORS.get(name, 1) for name in names)
    # Rows of one stay or one time match together, so only distinct anchors count as independent events.
    return row_count if poisson.sf(anchor_count - 1, expected_count) < SIGNIFICANT else 0


def _select_parts(table: Table, key_name: str, source: Source, scored_source: Source) -> dict[str, str]:
    """SQL for a row's key, timestamp and hash of other cells, as far as `scored_source` has the columns."""
    names = {name.lower(): name for name in source.types}
    shared_names = {name.lower() for name in scored_source.types}

    def get_cell(name: str) -> str:
        return quoted(names[name.lower()])

    types = {column.name: source.types.get(names.get(column.name.lower(), ""), "") for column in table.columns}
    selects, time = {}, table.time
    cells = [
        (number_of if column.scored_as_number else text_of)(column, types)
        for column in table.generated
        if column.name.lower() in shared_names and not column.relative
    ]
    if key_name.lower() in shared_names:
        selects["key"] = key_text(get_cell(key_name), types[key_name])
    if time and time.name.lower() in shared_names:
        if is_date(time.sql_type):
            selects["timestamp"] = f"TRY_CAST({get_cell(time.name)}::VARCHAR AS TIMESTAMP)"
        else:  # offsets repeat between stays, so they are ordinary cells
            cells.append(number_of(time, types))
    return selects | ({"cells": f"hash({', '.join(cells)})"} if cells else {})


def _build_query(selects: dict[str, str], source: Source) -> str:
    return f"SELECT {', '.join(f'{select} AS {name}' for name, select in selects.items())} FROM {source.view}"


def _count_attribute_copies(datasets: dict[str, Side]) -> int:
    """Synthetic stays with all attributes of a real stay, under any key, if held-out stays rarely repeat them."""
    training, held_out, synthetic = (
        datasets[name].attributes.drop_columns(STAY) for name in ("real", "held_out", "synthetic")
    )
    if training.num_columns <= _MAX_DERIVED_ATTRIBUTES:
        return 0
    count = _count_improbable_matches(synthetic, pa.concat_tables([training, held_out]))
    natural_count = count and _count_improbable_matches(held_out, training)
    return count if not natural_count or exceeds(count, len(synthetic), natural_count, len(held_out)) else 0


def _count_improbable_matches(rows: pa.Table, real_rows: pa.Table) -> int:
    row_texts, real_texts = (joined("", table.columns, len(table)) for table in (rows, real_rows))
    matched_rows = rows.filter(pc.is_in(row_texts, real_texts.unique()))
    if not len(matched_rows):
        return 0
    matches = Neighbours(_build_attribute_facts(real_rows)).nearest(_build_attribute_facts(matched_rows))
    return int((matches.surprisals > _MAX_DERIVED_ATTRIBUTES * np.log(len(real_rows))).sum())


def _build_attribute_facts(rows: pa.Table) -> Facts:
    row_indices = np.arange(len(rows))
    return Facts.joining([Facts(row_indices, joined(name, [rows[name]], len(rows))) for name in rows.column_names])
