"""No stay has more events, or reaches further in time, than enough persons' stays do. Others lose the excess."""

from rawmed.cohort import limits
from rawmed.cohort.headers import ROW
from rawmed.cohort.layout import MINUTE, PERSON, SPLIT, STAY, Layout, Table
from rawmed.cohort.ledger import Ledger
from rawmed.cohort.sql import Database, literal, one_row, quoted, scalar
from rawmed.privacy.protection import protected_name

_FURTHEST_MINUTE = 60_000_000  # over a century


def learnt_cells(table: Table) -> str:
    return ", ".join([STAY, MINUTE, *(quoted(column.name) for column in table.generated)])


def cap_stays(db: Database, stays: str, layout: Layout, ledger: Ledger, min_persons: int) -> None:
    """`stays` are the real ones, with their second times as minutes."""
    events = " UNION ALL ".join(
        f"SELECT {index} AS source, {ROW}, {STAY}, {PERSON}, {SPLIT}, {MINUTE}, hash({learnt_cells(table)}) AS tie "
        f"FROM {protected_name(table)}"
        for index, table in enumerate(layout.events)
    )
    timely = "true"
    if layout.whole:
        _fit_window(db, layout, events, min_persons)
        _note_capped_marks(db, stays, layout)
        events = f"FROM ({events}) LEFT JOIN capped_marks USING ({STAY})"
        own = [index for index, table in enumerate(layout.events) if table.link_to == layout.stay_id]
        timely = f"""coalesce({MINUTE} BETWEEN greatest({layout.first_minute}, admitted) - 0.5 AND
            least({layout.window_minutes}, discharged, if(source IN {own}, "end", NULL)) + 0.5, true)"""
    db.execute(f"""
        CREATE TABLE timely_lengths AS
        SELECT {STAY}, {PERSON}, {SPLIT}, count(*) AS events FROM ({events}) WHERE {timely} GROUP BY ALL""")
    longest = f"SELECT max(events) AS events FROM timely_lengths WHERE {SPLIT} = 'train' GROUP BY {PERSON}"
    cap = layout.max_events = scalar(db, f"SELECT max(events, {min_persons})[-1] FROM ({longest})")
    db.execute(f"""
        CREATE TABLE cut AS SELECT source, {ROW}, {STAY}, {SPLIT} FROM ({events})
        WHERE {timely} AND {STAY} IN (SELECT {STAY} FROM timely_lengths WHERE events > {cap})
        QUALIFY row_number() OVER (PARTITION BY {STAY} ORDER BY {MINUTE} NULLS FIRST, source, tie) > {cap};
        INSERT INTO cut SELECT source, {ROW}, {STAY}, {SPLIT} FROM ({events}) WHERE NOT {timely}""")
    ledger.stays_cut, ledger.events_cut = one_row(
        db, f"SELECT count(DISTINCT {STAY}), count(*) FROM cut WHERE {SPLIT} = 'train'"
    )
    for index, table in enumerate(layout.events):
        db.execute(f"DELETE FROM {protected_name(table)} WHERE {ROW} IN (SELECT {ROW} FROM cut WHERE source = {index})")


def refuse_long_stays(db: Database) -> None:
    found = scalar(db, "SELECT coalesce(max(__events), 0) FROM lengths")
    remedy = "Set window_hours, or check that each table's link names a stay"
    limits.refuse_beyond(limits.EVENTS_A_STAY, found, "events", "The longest stay", remedy)


def _note_capped_marks(db: Database, stays: str, layout: Layout) -> None:
    """Events past a capped end, admission or discharge would give it away, and teach that such events occur."""
    marks = dict.fromkeys(("end", "admitted", "discharged"), "NULL::DOUBLE")
    for column in layout.stays.generated:
        if column.marks:
            side, beyond = ("low", "<") if column.marks == "admitted" else ("high", ">")
            own = f'"table" = {literal(layout.stays.name)} AND "column" = {literal(column.name)}'
            cap, minutes = f"(SELECT {side} FROM caps WHERE {own})", f"TRY_CAST({quoted(column.name)} AS DOUBLE)"
            marks[column.marks] = f"if({minutes} {beyond} {cap}, {cap} * {column.unit_minutes}, NULL)"
    cells = ", ".join(f"{minutes} AS {quoted(mark)}" for mark, minutes in marks.items())
    db.execute(f"CREATE TABLE capped_marks AS SELECT {STAY}, {cells} FROM {stays}")


def _fit_window(db: Database, layout: Layout, events: str, min_persons: int) -> None:
    first, last, usual = one_row(
        db,
        f"""SELECT floor(min(first, {min_persons})[-1]), ceil(max(last, {min_persons})[-1]), round(median(last))
        FROM (SELECT min({MINUTE}) AS first, max({MINUTE}) AS last FROM ({events})
              WHERE {SPLIT} = 'train' AND {MINUTE} IS NOT NULL GROUP BY {PERSON}
              QUALIFY count(*) OVER () >= {min_persons})""",
    )
    layout.first_minute = max(-_FURTHEST_MINUTE, min(0, first or 0))
    layout.window_minutes = min(_FURTHEST_MINUTE, max(1, last or 0))
    layout.usual_minutes = min(layout.window_minutes, max(1, usual or 0))
