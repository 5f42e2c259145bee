"""The type of each column of a text file, judged on all of its cells."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rawmed.cohort.numbers import NUMBER_PATTERN
from rawmed.cohort.sql import Database, literal, one_row, scalar
from rawmed.errors import RawmedError
from rawmed.spec.tables import Reading

_PROBE_ROWS = 2048
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
_ISO_DATE = r"[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}"
_CLOCK_FORMATS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
# Two-digit years come first, because %Y would take 24 for the year 24.
_DAY_FIRST = [f"%d{mark}%m{mark}{year}" for year in ("%y", "%Y") for mark in "/.-"]
_MONTH_FIRST = ["%m/%d/%y", "%m-%d-%y", "%m/%d/%Y", "%m-%d-%Y"]
_NAMED_MONTH = ["%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d%b%Y"]
_ODD_SPACE = r"[\t\x{a0}\x{202f}]"
_TIME_NAME = re.compile(r"(?i:time|(?<!to[\W_])date|[\W_](at|on|dt))$|[a-z](At|On|Dt)$")
_DAY_NUMBERS = 15_000, 120_000  # a spreadsheet's, for the years from 1941 to 2228
_NOT_A_NUMBER = "('nan', 'na', 'n/a', '#n/a', 'null', '\\n')"


class _Form(NamedTuple):
    """One way to read a column: it holds if `fits` is true of every cell."""

    name: str
    fits: str
    value: str
    text: str = ""


def typed_columns(
    db: Database, table: str, stored: dict[str, str], path: Path, separator: str, reading: Reading
) -> dict[str, str]:
    """SQL for each column's typed value. A column in which any cell does not fit a type stays text."""
    forms = {name: _column_form(db, table, cell, separator, reading) for name, cell in stored.items()}
    unsure = [name for name, form in forms.items() if form.name == "day first" and _reads_both_ways(db, table, form)]
    orders = {form.name for name, form in forms.items() if form.name.endswith(" first") and name not in unsure}
    if (given := reading.date_format or "").startswith(("%d", "%m")):
        orders = {"day first" if given.startswith("%d") else "month first"}
    if unsure and len(orders) != 1:
        raise RawmedError(
            f"{path}, column '{unsure[0]}': its dates may be day/month or month/day. "
            "Set reading.date_format, such as '%d/%m/%Y %H:%M'."
        )
    for name in unsure if orders == {"month first"} else ():
        forms[name] = forms[name]._replace(value=_parsed_date(forms[name].text, _MONTH_FIRST))
    commas = [name for name, form in forms.items() if form.name == "decimal comma"]
    if commas and reading.decimal is None:
        grouped = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}|[^,]*"
        tests = " AND ".join(f"bool_and(regexp_full_match({stored[name]}, '{grouped}'))" for name in commas)
        if scalar(db, f"SELECT {tests} FROM {table}"):
            raise RawmedError(
                f"{path}, column '{commas[0]}': its commas may mark decimals or thousands. "
                'Set reading.decimal to "," or ".".'
            )
    cells = {name: form.value for name, form in forms.items()}
    for name in (name for name, form in forms.items() if form.name in ("integer", "double", "decimal comma")):
        cells[name] = _from_day_numbers(db, table, name, cells[name]) or cells[name]
    if commas or reading.decimal == ",":
        for name in (name for name, form in forms.items() if form.name == "text"):
            cells[name] = rf"regexp_replace({stored[name]}, '^([<>]?=?[+-]?[0-9]+),([0-9]+)$', '\1.\2')"
    return cells


def _from_day_numbers(db: Database, table: str, name: str, days: str) -> str | None:
    """A spreadsheet's dates that have lost their format, known by their name or by fractions that are whole seconds."""
    seconds = f"({days}::DOUBLE * 86400)"
    for rows in (f"(FROM {table} LIMIT {_PROBE_ROWS})", table):
        fits, timed, exact = one_row(
            db,
            f"""SELECT bool_and({days} BETWEEN {_DAY_NUMBERS[0]} AND {_DAY_NUMBERS[1]}), bool_or({days} % 1 != 0),
                bool_and(abs({seconds} - round({seconds})) < 0.01) AND bool_or({days} != round({days}, 6))
            FROM {rows}""",
        )
        if not (fits and (exact or _TIME_NAME.search(name))):
            return None
    return f"(TIMESTAMP '1899-12-30' + to_seconds(round({seconds})))::{'TIMESTAMP' if timed else 'DATE'}"


def _forms(cell: str, separator: str, reading: Reading) -> Iterator[_Form]:
    text = f"trim({cell}, ' ')"

    def matching(name: str, pattern: str, value: str) -> _Form:
        return _Form(name, f"regexp_full_match({cell}, ' *({pattern}) *') AND {value} IS NOT NULL", value, text)

    def number(name: str, pattern: str, value: str) -> _Form:
        blank = f"lower({text}) IN {_NOT_A_NUMBER}"
        return _Form(name, f"CASE WHEN {matching(name, pattern, value).fits} THEN true ELSE {blank} END", value)

    def double(spelt: str) -> str:
        return f"nullif(TRY_CAST({spelt} AS DOUBLE), 'nan'::DOUBLE)"

    if reading.date_format:
        value = f"try_strptime({text}, {literal(reading.date_format)})::TIMESTAMP"
        yield _Form("given format", f"length({text}) >= 6 AND {value} IS NOT NULL", value)
    yield number("integer", "[+-]?(0|[1-9][0-9]{0,18})", f"TRY_CAST({cell} AS BIGINT)")
    # Longer whole numbers are identifiers, which a double would round.
    exact = (
        f"CASE WHEN strlen({cell}) < 19 THEN {cell} WHEN NOT regexp_full_match({text}, '[0-9]{{19,}}') THEN {cell} END"
    )
    yield number("double", NUMBER_PATTERN, double(exact))
    if reading.decimal == "," or (reading.decimal is None and separator != ","):
        pattern = "[+-]?((0|[1-9][0-9]*)(,[0-9]+)?|[1-9][0-9]{0,2}([. ][0-9]{3})+,[0-9]+)"
        yield number("decimal comma", pattern, double(f"translate({cell}, ',. ', '.')"))
    if reading.decimal != ",":
        plain, grouped = f"translate({cell}, ', ', '')", "[+-]?(0|[1-9][0-9]{0,2}((,[0-9]{3})*|( [0-9]{3})+))"
        yield number("thousands", grouped, f"TRY_CAST({plain} AS BIGINT)")
        yield number("thousands", rf"{grouped}(\.[0-9]+)?", double(plain))
    yield matching("date", _ISO_DATE, f"TRY_CAST({cell} AS DATE)")
    yield matching("timestamp", f"{_ISO_DATE}([ T]{_CLOCK})?", f"TRY_CAST({cell} AS TIMESTAMP)")
    zone = " ?(Z|UTC|[+-][0-9]{2}(:?[0-9]{2})?)"
    yield matching("zoned", f"{_ISO_DATE}[ T]{_CLOCK}{zone}", f"TRY_CAST({text} AS TIMESTAMPTZ)")
    yield matching("clock", _CLOCK, f"TRY_CAST({text} AS TIME)")
    for name, dates in (("day first", _DAY_FIRST), ("month first", _MONTH_FIRST), ("named month", _NAMED_MONTH)):
        yield matching(name, ".{6,}", _parsed_date(text, dates))


def _parsed_date(text: str, dates: list[str]) -> str:
    return f"try_strptime({text}, [{', '.join(literal(date + clock) for date in dates for clock in _CLOCK_FORMATS)}])"


def _column_form(db: Database, table: str, cell: str, separator: str, reading: Reading) -> _Form:
    form = _first_form(db, table, cell, _forms(cell, separator, reading))
    # Spreadsheets and web pages pad with no-break spaces, which are looked for only once all else has failed.
    if form.name == "text" and scalar(db, f"SELECT bool_or(regexp_matches({cell}, '{_ODD_SPACE}')) FROM {table}"):
        plain = f"regexp_replace({cell}, '{_ODD_SPACE}', ' ', 'g')"
        return _first_form(db, table, cell, _forms(plain, separator, reading))
    return form


def _first_form(db: Database, table: str, cell: str, forms: Iterator[_Form]) -> _Form:
    """Each form is tried on the first cells, and on the rest only if those fit."""
    filled = f"SELECT {cell} FROM {table} WHERE {cell} IS NOT NULL"
    first = db.execute(f"{filled} LIMIT 1").fetchall()
    if not first or not (re.search("[0-9]", first[0][0]) or f"'{first[0][0].strip().lower()}'" in _NOT_A_NUMBER):
        return _Form("text", "true", cell)
    db.execute(f"CREATE OR REPLACE TEMP TABLE probe AS {filled} LIMIT {_PROBE_ROWS}")
    repetitive = scalar(db, f"SELECT count(DISTINCT {cell}) < count(*) / 4 FROM probe")
    everything = f"(SELECT DISTINCT {cell} FROM {table})" if repetitive else table
    for form in forms:
        misfits = (
            f"SELECT EXISTS (FROM {rows} WHERE {cell} IS NOT NULL AND NOT ({form.fits}))"
            for rows in ("probe", everything)
        )
        if not any(scalar(db, query) for query in misfits) and scalar(
            db, f"SELECT EXISTS ({filled} AND {form.value} IS NOT NULL)"
        ):
            return form
    return _Form("text", "true", cell)


def _reads_both_ways(db: Database, table: str, day_first: _Form) -> bool:
    other = _parsed_date(day_first.text, _MONTH_FIRST)
    test = f"bool_and({other} IS NOT NULL) AND bool_or({other} != {day_first.value})"
    return bool(scalar(db, f"SELECT {test} FROM {table} WHERE {day_first.text} IS NOT NULL"))
