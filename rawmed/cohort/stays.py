"""Applying the cohort rule to the stays table, and splitting what remains by person."""

from collections import defaultdict

from rawmed.cohort.headers import ROW
from rawmed.cohort.layout import PERSON, SPLIT, STAY
from rawmed.cohort.ledger import Tally
from rawmed.cohort.numbers import is_number
from rawmed.cohort.parents import key_text, refuse_repeats
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import Database, is_date, literal, number_in, quoted
from rawmed.cohort.times import minutes_between
from rawmed.spec import Spec
from rawmed.spec.conditions import Condition, parse_condition, redact_condition
from rawmed.spec.tables import MINUTES_PER

_HELD_OUT_SHARE = 0.1  # for each of the test and validation splits


class StayColumns:
    """The columns of the stays table and of its parents, as SQL."""

    def __init__(self, stays: Source) -> None:
        self._stays, self.has = stays, stays.header.has

    def typed(self, name: str, setting: str) -> tuple[str, str]:
        """SQL for a column, and its type."""
        column = self._stays.header.column(name, setting)
        return f"src.{quoted(column)}", self._stays.types[column]

    def number(self, name: str, setting: str) -> str:
        """A column read as a number. A bound such as `> 89` or `90+` counts as its figure."""
        cell, sql_type = self.typed(name, setting)
        return cell if is_number(sql_type) else number_in(f"trim({cell}::VARCHAR, '<>=+ ')")

    def test(self, condition: Condition, setting: str) -> str:
        cell, sql_type = self.typed(condition.column, setting)
        operand = literal(condition.operand)
        if not condition.quoted and self.has(condition.operand):
            other, other_type = self.typed(condition.operand, setting)
            alike = all(map(is_number, (sql_type, other_type))) or all(map(is_date, (sql_type, other_type)))
            cell, operand = (cell, other) if alike else (f"{cell}::VARCHAR", f"{other}::VARCHAR")
        elif is_number(sql_type) or (not condition.quoted and _is_float(condition.operand)):
            cell, operand = self.number(condition.column, setting), f"TRY_CAST({operand} AS DOUBLE)"
        else:
            operand = f"TRY_CAST({operand} AS {sql_type})"
        return f"{cell} {condition.operator} {operand}"

    def build_exclusions(self, conditions: list[str], setting: str) -> dict[str, str]:
        """SQL for the rows that fail each condition, by the reason that the attrition report shows."""
        tests = defaultdict(list)
        for text in conditions:
            tests[f"fails {redact_condition(text)}"].append(
                f"({self.test(parse_condition(text), setting)}) IS NOT TRUE"
            )
        return {reason: " OR ".join(alternatives) for reason, alternatives in tests.items()}


def select_stays(db: Database, stays: Source, spec: Spec) -> Tally:
    """Create the table `stays`: every source stay, with the first reason for leaving it out, if any."""
    declared, rule = spec.stays, spec.cohort
    refuse_repeats(db, stays, stays.header.column(declared.id, "stays.id"), "stays.id")
    columns = StayColumns(stays)
    stay_id = key_text(*columns.typed(declared.id, "stays.id"))
    person = key_text(*columns.typed(declared.person or declared.id, "stays.person"))
    failing = {"empty row": stays.blank_row, "no stay id": f"{stay_id} IS NULL", "no person id": f"{person} IS NULL"}
    if declared.start:
        failing["no start time"] = f"{columns.typed(declared.start, 'stays.start')[0]} IS NULL"
    if rule.covers_window:
        length = _length_in_minutes(columns, spec)
        failing |= {
            "length unknown": f"{length} IS NULL",
            "shorter than the window": f"{length} < {spec.window[1]}",
        }
    if rule.min_age is not None:
        age = age_in_years(columns, spec)
        failing |= {"age unknown": f"{age} IS NULL", f"younger than {rule.min_age:g}": f"{age} < {rule.min_age}"}
    failing |= columns.build_exclusions(rule.where, "cohort.where")
    reason = "CASE " + " ".join(f"WHEN {test} THEN {literal(name)}" for name, test in failing.items()) + " END"
    if rule.first_stay_by and declared.admission:
        admission = columns.typed(declared.admission, "stays.admission")[0]
        order = columns.typed(rule.first_stay_by, "cohort.first_stay_by")[0]
        rank = f"row_number() OVER (PARTITION BY {admission}, {reason} IS NULL ORDER BY {order}, {stay_id})"
        later = f"CASE WHEN {admission} IS NOT NULL AND {rank} > 1 THEN 'not the first stay of its admission' END"
        reason = f"coalesce({reason}, {later})"
    db.execute(f"""
        CREATE TABLE stays AS
        SELECT src.* EXCLUDE ({ROW}), row_number() OVER (ORDER BY {stay_id}) - 1 AS {STAY},
               {person} AS __person_key, {reason} AS __reason
        FROM {stays.view} src""")
    return tally(db, "(SELECT __reason, __person_key, 1 AS rows FROM stays)")


def tally(db: Database, counts: str) -> Tally:
    """Add up a table of `rows` by `__reason` and `__person_key`. A row of no known person counts as another one's."""
    persons = "count(DISTINCT __person_key) + coalesce(sum(rows) FILTER (__person_key IS NULL), 0)"
    found = db.execute(f"SELECT __reason, sum(rows), {persons} FROM {counts} GROUP BY 1 ORDER BY 2 DESC, 1").fetchall()
    return Tally(
        read=sum(rows for _, rows, _ in found),
        left_out={reason: rows for reason, rows, _ in found if reason},
        persons={reason or "kept": persons for reason, _, persons in found},
    )


def split_by_person(db: Database, seed: int) -> None:
    """Create the table `cohort`. Persons are shuffled by a hash, so the files' row order does not matter."""
    db.execute(f"""
        CREATE TABLE cohort AS
        WITH persons AS (
            SELECT __person_key, count(*) AS stays, md5('{seed}:' || __person_key) AS draw
            FROM stays WHERE __reason IS NULL GROUP BY 1
        ), placed AS (
            SELECT __person_key, row_number() OVER (ORDER BY draw) - 1 AS {PERSON},
                   (sum(stays) OVER (ORDER BY draw) - stays) / sum(stays) OVER () AS __before
            FROM persons
        )
        SELECT stays.* EXCLUDE (__person_key, __reason), {PERSON},
               CASE WHEN __before < {_HELD_OUT_SHARE} THEN 'test'
                    WHEN __before < {2 * _HELD_OUT_SHARE} THEN 'valid' ELSE 'train' END AS {SPLIT}
        FROM stays JOIN placed USING (__person_key) WHERE __reason IS NULL""")


def age_in_years(columns: StayColumns, spec: Spec) -> str:
    declared = spec.stays
    assert declared.age
    age = columns.number(declared.age.column, "stays.age.column")
    if declared.age.year and declared.start:
        start = columns.typed(declared.start, "stays.start")[0]
        return f"({age} + year({start}) - {columns.number(declared.age.year, 'stays.age.year')})"
    return age


def _length_in_minutes(columns: StayColumns, spec: Spec) -> str:
    declared = spec.stays
    assert declared.end
    end = columns.typed(declared.end, "stays.end")[0]
    if declared.time_unit:
        return f"({end}::DOUBLE * {MINUTES_PER[declared.time_unit]})"
    assert declared.start
    return minutes_between(columns.typed(declared.start, "stays.start")[0], end)


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
