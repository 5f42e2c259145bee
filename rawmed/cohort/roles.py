"""Deciding what becomes of each column: generated, given fresh keys, or left null."""

from collections.abc import Sequence

from rapidfuzz.distance import OSA

from rawmed.cohort import limits
from rawmed.cohort.headers import Header
from rawmed.cohort.layout import LEFT_OUT, NUMBER_MARKER, TEXT_MARKER, Column, DictionaryTable, Role, Table
from rawmed.cohort.numbers import is_number
from rawmed.cohort.parents import Joined
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import Database, is_date, number_in, quoted, scalar
from rawmed.cohort.times import check_time, has_only_dates
from rawmed.errors import RawmedError
from rawmed.privacy.columns import find_type_problem, find_withholding_reason
from rawmed.spec import Spec
from rawmed.spec.tables import MINUTES_PER, Derived, Events, table_name


def check_event_columns(header: Header, file: str, events: Events) -> None:
    """Exclusions and row keys may be absent, since releases of one database differ in them."""
    required: dict[str, Sequence[str | None]] = {
        "time": [events.time],
        "item": [events.item],
        "numeric": events.numeric,
    }
    required |= {"categorical": events.categorical, "per_stay": events.per_stay, "coarsen": list(events.coarsen)}
    required |= {"end": [events.end], "times": events.times, "groups": events.groups, "ranks": events.ranks}
    required |= {"references": list(events.references), "derived": _in_formulas(events.derived)}
    required |= {"dictionary.also": events.dictionary.also if events.dictionary else []}
    for setting, names in required.items():
        for name in filter(None, names):
            header.column(name, f"events.{file}.{setting}")
    # A misspelt exclusion would let the real column through, so a near miss is refused.
    listed = {name.casefold() for name in (*events.exclude, *events.keys)}
    listed |= {name.casefold() for names in required.values() for name in names if name}
    others = [name for name in header.names if name.casefold() not in listed]
    for name in (name for name in events.exclude if not header.has(name)):
        if _near_miss(name, others):
            header.column(name, f"events.{file}.exclude")


def _near_miss(name: str, others: list[str]) -> bool:
    return any(OSA.distance(name.casefold(), other.casefold()) <= min(2, len(name) // 4) for other in others)


def _in_formulas(derived: dict[str, Derived]) -> list[str]:
    return [name for target, formula in derived.items() for name in (target, *formula.of, *formula.by)]


def stays_table(db: Database, joined: Joined, spec: Spec) -> Table:
    stays, source = spec.stays, joined.source
    links = [events.link_to or events.link for events in spec.events.values()]
    keys = _folded(stays.id, stays.person, stays.admission, *links, *stays.keys)
    keys |= _folded(*(name for parent in joined.parents for name in (parent.link, parent.key)))
    for name in (*stays.attributes, *stays.categorical, *_in_formulas(stays.derived)):
        source.header.column(name, "stays.attributes")
    columns, attributes = [], _folded(*stays.attributes, *_in_formulas(stays.derived))
    typed = _folded(*stays.categorical, *_in_formulas(stays.derived), stays.age.column if stays.age else None)
    typed |= _folded(stays.end, stays.admitted, stays.discharged)
    for name, sql_type in source.types.items():
        folded, column = name.casefold(), Column(name=name, sql_type=sql_type, role=Role.NULL, reason=LEFT_OUT)
        home = joined.homes.get(name)
        if folded in keys or (home and home[1].casefold() in keys):
            column = Column(name=name, sql_type=sql_type, role=Role.STAY_KEY)
        elif folded in _folded(stays.start):
            check_time(source, name, offset=False, setting="stays.start")
            column = Column(name=name, sql_type=sql_type, role=Role.TIME)
        elif folded in attributes and is_date(sql_type) and stays.start:
            column = _relative(db, source, name)
        elif folded in attributes and (
            reason := find_withholding_reason(db, source, name, "typed" if folded in typed else "attribute")
        ):
            column.reason = reason
        elif folded in attributes:
            column = _learnt(name, sql_type, is_code=folded in _folded(*stays.categorical))
            column.is_age = stays.age is not None and folded in _folded(stays.age.column)
        column.home = home
        columns.append(column)
    table = Table(name=source.name, columns=columns)
    for moment in ("discharged", "admitted", "end"):
        if named := getattr(stays, moment):
            own = table.column(source.header.column(named, f"stays.{moment}"))
            check_time(source, own.name, bool(stays.time_unit), "stays.time_unit")
            own.marks, own.is_end, own.unit_minutes = moment, moment == "end", MINUTES_PER[stays.time_unit or "minutes"]
    for name, formula in stays.derived.items():
        if len(formula.of) == 1 and not formula.by and table.column(source.header.column(formula.of[0], "")).relative:
            table.column(source.header.column(name, "")).role = Role.DERIVED
    return _within_limits(table, source)


def event_table(db: Database, source: Source, stays: Table, spec: Spec, file: str) -> Table:
    events, header = spec.events[file], source.header
    link = header.column(events.link or spec.stays.id, f"events.{file}.link")
    stay_keys = {column.name.casefold(): column.name for column in stays.columns if column.role == Role.STAY_KEY}
    item = header.column(events.item, f"events.{file}.item") if events.item else None
    coarsen = {name.casefold(): length for name, length in events.coarsen.items()}
    references = {name.casefold(): table_name(other) for name, other in events.references.items()}
    in_key = events.dictionary.also if events.dictionary else []
    codes = _folded(item, *events.categorical, *events.coarsen, *in_key)
    declared = codes | _folded(*events.numeric, *events.per_stay, *events.ranks, *_in_formulas(events.derived))
    columns = []
    for name, sql_type in source.types.items():
        folded, column = name.casefold(), Column(name=name, sql_type=sql_type, role=Role.NULL)
        if name != link and folded in _folded(*events.keys):
            column.role = Role.ROW_KEY
        elif name == link or folded in stay_keys:
            column.role = Role.STAY_KEY
        elif folded in _folded(events.time):
            check_time(source, name, bool(events.time_unit), f"events.{file}.time_unit", db)
            column.role, column.date_only = Role.TIME, has_only_dates(db, source, name)
        elif folded in _folded(*events.exclude):
            column.reason = LEFT_OUT
        elif folded in _folded(events.end, *events.times):
            check_time(source, name, bool(events.time_unit), f"events.{file}.time_unit", db)
            column = _relative(db, source, name)
            column.is_end = folded in _folded(events.end)
        elif folded in _folded(*events.groups) or folded in references:
            column.role, column.refers_to = Role.GROUP_KEY, references.get(folded)
        elif reason := (
            find_type_problem(sql_type)  # items that are identifiers are suppressed one by one
            if name == item
            else find_withholding_reason(db, source, name, "typed" if folded in declared else "none", link)
        ):
            column.reason = reason
        else:
            column = _learnt(name, sql_type, is_code=folded in codes)
            column.scored_as_number |= column.kind == "mixed" and (
                folded in _folded(*events.numeric) or _nearly_all_numbers(db, source, name)
            )
            column.per_stay, column.coarsen = folded in _folded(*events.per_stay), coarsen.get(folded)
            column.ranked, column.in_key = folded in _folded(*events.ranks), folded in _folded(*in_key)
        columns.append(column)
    table = Table(name=source.name, columns=columns, item=item, time_unit=events.time_unit, link=link)
    table.link_to = stay_keys[(events.link_to or link).casefold()]
    if item and table.column(item).role != Role.GENERATED:
        raise RawmedError(f"{header.path}: '{item}' is a key, a time or excluded. Choose another events.{file}.item.")
    if item:
        table.column(item).marker = _get_item_marker(table.column(item).sql_type)
    table.value = _main_value(db, source, table)
    return _within_limits(table, source)


def _within_limits(table: Table, source: Source) -> Table:
    found, path = len(table.generated), source.header.path
    limits.refuse_beyond(limits.LEARNT_COLUMNS, found, "columns to learn", path, "Exclude some, or split the table")
    return table


def _relative(db: Database, source: Source, name: str) -> Column:
    column = _learnt(name, "DOUBLE", is_code=False)
    column.relative, column.date_only = True, has_only_dates(db, source, name)
    return column


def _nearly_all_numbers(db: Database, source: Source, name: str) -> bool:
    """A stray word, such as a spreadsheet's error, makes a column text but not categorical."""
    cells = f"SELECT {quoted(name)} AS cell, count({quoted(name)}) AS rows FROM {source.view} GROUP BY 1"
    share = f"sum(rows) FILTER ({number_in('cell')} IS NOT NULL) / sum(rows)"
    return bool(scalar(db, f"SELECT {share} > 0.995 FROM ({cells})"))


def _main_value(db: Database, source: Source, table: Table) -> str | None:
    """The first numeric column, or else the text column whose cells most often start with a figure, as doses do."""
    numeric = [
        column.name
        for column in table.dependent
        if column.scored_as_number and column.describes_item and not column.per_stay
    ]
    texts = [column.name for column in table.dependent if column.kind == "mixed"]

    def figures(name: str) -> int:
        return int(
            scalar(db, f"SELECT count(*) FROM {source.view} WHERE regexp_matches({quoted(name)}, '^[<> ]*[0-9]')")
        )

    return numeric[0] if numeric else max(texts, key=figures, default=None)


def dictionary_table(header: Header, own: Header, file: str, events: Events) -> DictionaryTable:
    assert events.dictionary and events.item
    return DictionaryTable(
        name=table_name(events.dictionary.file),
        key=header.column(events.dictionary.key or events.item, f"events.{file}.dictionary.key"),
        also={
            own.column(name, ""): header.column(name, f"events.{file}.dictionary.also")
            for name in events.dictionary.also
        },
        label=header.column(events.dictionary.label, f"events.{file}.dictionary.label"),
        public=events.dictionary.public,
    )


def _folded(*names: str | None) -> set[str]:
    return {name.strip().casefold() for name in names if name}


def _learnt(name: str, sql_type: str, is_code: bool) -> Column:
    marker = TEXT_MARKER if sql_type == "VARCHAR" else None
    column = Column(name=name, sql_type=sql_type, role=Role.GENERATED, marker=marker)
    if not (is_code or sql_type == "BOOLEAN"):
        column.kind, column.scored_as_number = ("number", True) if is_number(sql_type) else ("mixed", False)
    return column


def _get_item_marker(sql_type: str) -> str | None:
    """The key of a suppressed item. A type too narrow for a sentinel gets null."""
    if sql_type == "VARCHAR":
        return TEXT_MARKER
    if sql_type in ("TINYINT", "SMALLINT"):
        return "-99" if sql_type == "TINYINT" else "-9999"
    return NUMBER_MARKER if sql_type in ("INTEGER", "BIGINT", "FLOAT", "DOUBLE") else None
