"""Finding a table's formulas, groups and orders in the training split."""

from itertools import combinations, permutations
from pathlib import Path

from rawmed.cohort.headers import ROW, Header
from rawmed.cohort.layout import MINUTE, PERSON, SPLIT, STAY, Column, Role, Table
from rawmed.cohort.rules import Formula, Grouping, Regularities
from rawmed.cohort.sql import Database, number_in, one_row, quoted, scalar
from rawmed.errors import RawmedError
from rawmed.privacy.protection import protected_name
from rawmed.spec.tables import MINUTES_PER, Derived

_NEARLY_ALL = 0.95
_MOST, _TOLERANCE = 0.8, 0.02  # of the rows, which a formula must give to within so much
_UNITS = [10.0**power / minutes for minutes in MINUTES_PER.values() for power in range(-9, 10)]


def learn_regularities(
    db: Database, rows: str, table: Table, derived: dict[str, Derived], min_persons: int
) -> Regularities:
    """`rows` are the table's real ones, with their second times as minutes."""
    train, names = f"(FROM {rows} WHERE {SPLIT} = 'train')", Header(Path(table.name), [c.name for c in table.columns])
    found = Regularities(order=_order(db, train, table))
    for name, formula in derived.items():
        target, factors, by = (
            [table.column(names.column(n, "")) for n in own] for own in ([name], formula.of, formula.by)
        )
        found.formulas += _formulas(db, train, table, target[0], factors, by, min_persons)
    for column in (column for column in table.columns if column.role == Role.GROUP_KEY):
        found.groupings[column.name] = _grouping(db, train, table, column)
    # Markers stand for many items, so a table whose rows have ids of their own may repeat one.
    if table.link and not (
        table.item and any(c.ranked or c.role in (Role.ROW_KEY, Role.GROUP_KEY) for c in table.columns)
    ):
        key = ", ".join([STAY, MINUTE, *([quoted(table.item)] if table.item else [])])
        found.unique = bool(scalar(db, f"SELECT count(*) = count(DISTINCT hash({key})) FROM {train}"))
        found.unique &= bool(table.time) or not table.item
    return found


def _order(db: Database, train: str, table: Table) -> list[tuple[str, str]]:
    times = [column.name for column in table.columns if column.relative and not column.date_only][:12]
    pairs = list(permutations(times, 2))
    shares = ", ".join(f"avg(({quoted(early)} <= {quoted(late)})::INT)" for early, late in pairs)
    found = one_row(db, f"SELECT {shares} FROM {train}") if pairs else ()
    return [pair for pair, share in zip(pairs, found, strict=True) if (share or 0) >= _NEARLY_ALL]


def _formulas(
    db: Database, train: str, table: Table, target: Column, factors: list[Column], by: list[Column], min_persons: int
) -> list[Formula]:
    """For each kind of row, the fewest factors that explain it. The first two are always needed."""
    if unlearnt := [c.name for c in (target, *factors, *by) if c.role not in (Role.GENERATED, Role.DERIVED)]:
        raise RawmedError(f"{table.name}.{unlearnt[0]} is not learnt, so it cannot be in `derived`. Remove it.")
    kinds, formulas = f"[{', '.join(f'{quoted(c.name)}::VARCHAR' for c in by)}]::VARCHAR[]", dict[tuple, Formula]()
    for optional in (own for count in range(3) for own in combinations(factors[2:], count)):
        used = [*factors[:2], *optional]
        value, *numbers = (number_in(f"{quoted(c.name)}::VARCHAR") for c in (target, *used))
        fitting = f"""
            SELECT kind, any_value(usual) FROM (
                SELECT *, median(ratio) OVER (PARTITION BY kind) AS usual
                FROM (SELECT {PERSON}, {kinds} AS kind, {value} / nullif({" * ".join(numbers)}, 0) AS ratio
                      FROM {train})
                WHERE ratio > 0)
            GROUP BY kind HAVING count(DISTINCT {PERSON}) >= {min_persons}
               AND avg((abs(ratio / usual - 1) <= {_TOLERANCE})::INT) >= {_MOST} ORDER BY kind"""
        for kind, usual in db.execute(fitting).fetchall():
            constant = next((unit for unit in _UNITS if abs(unit / usual - 1) < _TOLERANCE), float(f"{usual:.3g}"))
            when = dict(zip((column.name for column in by), kind, strict=True))
            formula = Formula(column=target.name, when=when, factors=[c.name for c in used], constant=constant)
            formulas.setdefault(tuple(kind), formula)
    if target.role == Role.DERIVED and not formulas:
        raise RawmedError(
            f"{table.name}.{target.name} does not follow from '{factors[0].name}'. Correct stays.derived."
        )
    return list(formulas.values())


def _grouping(db: Database, train: str, table: Table, column: Column) -> Grouping:
    item = f"coalesce(safe.{quoted(table.item)}, '')" if table.item else "''"
    db.execute(f"""
        CREATE OR REPLACE TABLE grouped AS
        WITH rows AS (
            SELECT {item} AS item, real.{quoted(column.name)} AS id, real.{STAY}, real.{MINUTE}
            FROM {train} real JOIN {protected_name(table)} safe USING ({ROW})
        ), ranks AS (SELECT item, row_number() OVER (ORDER BY count(*) DESC, item) AS rank FROM rows GROUP BY item)
        SELECT item, CASE WHEN id IS NOT NULL THEN min(rank) OVER own END AS leader,
               CASE WHEN id IS NOT NULL THEN {MINUTE} IS NOT DISTINCT FROM min({MINUTE}) OVER own END AS at_once
        FROM rows JOIN ranks USING (item) WINDOW own AS (PARTITION BY {STAY}, id)""")
    usual = """
        SELECT item, first(leader ORDER BY rows DESC, leader)
        FROM (SELECT item, leader, count(*) AS rows FROM grouped GROUP BY ALL)
        GROUP BY item HAVING sum(rows) FILTER (leader IS NOT NULL) > sum(rows) / 2 ORDER BY item"""
    leaders = {item: leader or 0 for item, leader in db.execute(usual).fetchall()}
    return Grouping(leaders=leaders, by_time=bool(scalar(db, "SELECT avg(at_once::INT) > 0.3 FROM grouped")))
