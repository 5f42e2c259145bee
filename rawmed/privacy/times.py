"""Rounding the times of the few persons who depart from a table's sampling grid."""

from rawmed.cohort.layout import MINUTE, PERSON, SPLIT, STAY, Table
from rawmed.cohort.ledger import RuleEffect
from rawmed.cohort.sql import Database, one_row

_GRID_MINUTES = (1440, 720, 480, 360, 240, 180, 120, 60, 30, 15, 10, 5, 1)
_PROBE_ROWS = 20_000


def round_rare_times(db: Database, rows: str, table: Table, min_persons: int) -> tuple[str, list[RuleEffect]]:
    """SQL for `rows` with their times on the coarsest grid that all but fewer than `min_persons` persons follow.

    The grid starts at the start of the stay, or else at its first row. A model would otherwise learn an off-grid time
    from one person and repeat it.
    """
    if not (table.link and table.time):
        return rows, []
    first_minutes = f"SELECT {STAY}, min({MINUTE}) AS __origin FROM {rows} GROUP BY 1"
    best_grid, result = 0, (rows, list[RuleEffect]())
    for anchored in (f"(SELECT *, 0 AS __origin FROM {rows})", f"(FROM {rows} JOIN ({first_minutes}) USING ({STAY}))"):
        training = f"(FROM {anchored} WHERE {SPLIT} = 'train')"
        # A prefix of the rows rules out most grids, which saves a full scan for each.
        tests = ", ".join(f"count(DISTINCT {PERSON}) FILTER ({_is_off_grid(grid)})" for grid in _GRID_MINUTES)
        probe_counts = one_row(db, f"SELECT {tests} FROM (FROM {training} LIMIT {_PROBE_ROWS})")
        for grid in (grid for grid, count in zip(_GRID_MINUTES, probe_counts, strict=True) if count < min_persons):
            if grid <= best_grid:
                break
            is_off_grid = _is_off_grid(grid)
            row_count, off_row_count, off_person_count, on_person_count = one_row(
                db,
                f"""SELECT count(*), count(*) FILTER ({is_off_grid}), count(DISTINCT {PERSON}) FILTER ({is_off_grid}),
                    count(DISTINCT {PERSON}) FILTER (NOT {is_off_grid} AND {MINUTE} != __origin) FROM {training}""",
            )
            if off_person_count < min_persons <= on_person_count:
                best_grid, result = grid, (rows, [])
                if off_row_count:
                    minute = f"if({is_off_grid}, __origin + trunc(({MINUTE} - __origin) / {grid}) * {grid}, {MINUTE})"
                    effect = RuleEffect(
                        table=table.name,
                        column=table.time.name,
                        rule="rounded time",
                        cells=off_row_count,
                        persons=off_person_count,
                        share=off_row_count / row_count,
                    )
                    result = f"(SELECT * EXCLUDE (__origin) REPLACE ({minute} AS {MINUTE}) FROM {anchored})", [effect]
    return result


def _is_off_grid(grid_minutes: int) -> str:
    return f"(round(({MINUTE} - __origin) * 60) % {grid_minutes * 60} != 0)"
