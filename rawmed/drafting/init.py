"""Drafting a spec: the stays first, then the tables that refer to them."""

from pathlib import Path

import duckdb

from rawmed.cohort import meds
from rawmed.cohort.files import DataFolder
from rawmed.cohort.sql import Database, scratch_database
from rawmed.drafting import clocks
from rawmed.drafting.draft import Draft
from rawmed.drafting.events import EventDrafter, Linked, find_time
from rawmed.drafting.links import Link, find_links
from rawmed.drafting.presets import recognised
from rawmed.drafting.stays import Stays, choose_stays, draft_stays, find_person_key, flat_fields, possible_starts
from rawmed.drafting.survey import Field, Sheet, survey
from rawmed.errors import RawmedError
from rawmed.spec import Spec
from rawmed.spec.root import SPEC_FORMAT
from rawmed.spec.tables import Reading, TimeUnit, table_name

_SURVEYED_ROWS = 2_000_000, 400_000, 50_000  # of each table; the first count that fits in memory is used


def draft_spec(directory: Path, reading: Reading, presets: bool) -> Draft:
    """The database never spills to disk: there is no run directory yet in which real rows would be safe."""
    for max_rows in _SURVEYED_ROWS:
        with scratch_database(None) as db:
            try:
                return _draft_from_sample(db, directory, reading, presets, max_rows)
            except duckdb.OutOfMemoryException:
                continue
    raise RawmedError(f"Ran out of memory with {_SURVEYED_ROWS[-1]:,} rows of each table. Give the job more of it.")


def _draft_from_sample(db: Database, folder: Path, reading: Reading, presets: bool, max_rows: int) -> Draft:
    data = DataFolder(folder)
    # The name reaches the report and the datasheet, and a directory's name may be a person's or a study's.
    draft = Draft(top={"format": SPEC_FORMAT, "name": Spec.model_fields["name"].default, "window_hours": "whole"})
    if settled := reading.model_dump(exclude_defaults=True):
        draft.top["reading"] = settled
    draft.preset, preset = (presets and recognised(db, data, reading)) or (None, None)
    if preset and preset.by_visit:
        draft.for_visits, draft.preset, preset = draft.preset, None, None
    found = survey(db, data, reading, max_rows)
    omissions = "".join(f" Left out: {table} ({why})." for table, why in found.left_out.items())
    if not found.sheets:
        raise RawmedError(f"{folder} has no table with rows. It takes CSV, Parquet and Excel files.{omissions}")
    draft.left_out = found.left_out
    try:
        _draft_tables(db, found.sheets, preset, draft)
    except RawmedError as error:
        hint = f" These tables fit the preset `{draft.for_visits}`: use that for SPEC." * bool(draft.for_visits)
        raise RawmedError(f"{error}{hint}{omissions}") from None
    if preset:
        draft.top["simulated"] = preset.simulated or None
        draft.tasks = {name: task.model_dump(exclude_defaults=True) for name, task in preset.tasks.items()}
    return draft


def _draft_tables(db: Database, sheets: list[Sheet], preset: Spec | None, draft: Draft) -> None:
    links, wanted = find_links(db, sheets), (preset.stays.name, preset.stays.id.casefold()) if preset else None
    if any(meds.is_meds_table(sheet.source.header.path) for sheet in sheets):
        wanted, sheets = (meds.SUBJECTS, "subject_id"), [sheet for sheet in sheets if sheet.name != "subject_splits"]
    stays = choose_stays(sheets, links, wanted)
    stays.person = find_person_key(db, stays, sheets)
    tables = _event_tables(db, sheets, links, stays)
    timestamped = any(table.time and table.time.is_date for table in tables)
    if timestamped and stays.sheet and not possible_starts(stays.sheet):
        own = Link(stays.sheet, stays.id, stays.sheet, stays.id, 1)
        stays = Stays(None, stays.id, [own, *stays.parents], stays.persons, stays.person)
    units = _units(db, tables, draft)
    draft_stays(db, stays, timestamped, next(filter(None, units.values()), None), draft)
    if draft.stays.get("from_events"):
        _name_new_table(draft, {sheet.name for sheet in sheets})
    keys = {stays.id.name, draft.stays["person"], *draft.stays["keys"], *(link.field.name for link in stays.parents)}
    drafter = EventDrafter(db, links, tables, {name.casefold() for name in keys if name}, stays.persons, draft)
    known = {table_name(file): events.model_dump() for file, events in preset.events.items()} if preset else {}
    for table in tables:
        draft.events[table.sheet.file] = drafter.section(
            table, stays.id.name, units[table.sheet], known.get(table.sheet.name, {})
        )
    used = {*stays.sheets, *drafter.dictionaries, *(table.sheet for table in tables)}
    for sheet in (sheet for sheet in sheets if sheet not in used):
        detailed = _detailed(sheet, links, [table.sheet for table in tables])
        why = (
            f"its rows are details of {detailed.name}, with no time of their own"
            if detailed
            else "nothing links its rows to a stay"
        )
        draft.left_out[sheet.file] = why if len(sheet.fields) > 1 else "it only lists ids"
    if not draft.events:
        raise RawmedError(
            f"No table refers to the stays in {draft.stays['file']}. Add one with the column '{stays.id.name}'."
        )


def _name_new_table(draft: Draft, taken: set[str]) -> None:
    old = draft.stays["file"]
    new = draft.stays["file"] = next(name for name in ("stays", "timelines", "drafted_stays") if name not in taken)
    for notes in (draft.doubts, draft.withheld):
        if old in notes:
            notes[new] = notes.pop(old)  # type: ignore[assignment]
    draft.doubt(new, f"no table gives a stay's start, so this one is made from the values of '{draft.stays['id']}'.")


def _event_tables(db: Database, sheets: list[Sheet], links: list[Link], stays: Stays) -> list[Linked]:
    flat, tables = flat_fields(stays), []
    names = {id(own): name for name, (_, own) in flat.items()}
    person = stays.person.name
    # From the narrowest to the widest. An admission or a person may have an id but no table.
    targets = [(stays.id.name, stays.id, stays.id)]
    wider = [
        (names[id(link.field)], link.field, link.key)
        for link in stays.parents
        if not link.key.named("hospital ?id|site")
    ]
    wider += [
        (name, own, own)
        for name, (home, own) in flat.items()
        if home is stays.sheet and (name == person or own.named("(adm(ission)?|encounter|visit) ?id$"))
    ]
    targets += sorted(wider, key=lambda target: -target[1].distinct)
    for sheet in (sheet for sheet in sheets if sheet not in stays.sheets and len(sheet.fields) > 1):
        options = [(own, name) for name, column, key in targets for own in _referring(sheet, links, column, key)]
        options = [option for option in options if option[0].filled >= 0.5 * sheet.rows] or options
        if options:
            tables.append(find_time(db, sheet, *options[0]))
    timed = [table.sheet for table in tables if table.time]
    return [
        table
        for table in tables
        if table.time or table.link_to == stays.id.name or not _detailed(table.sheet, links, timed, table.link)
    ]


def _referring(sheet: Sheet, links: list[Link], column: Field, key: Field) -> list[Field]:
    linked = [
        link.field for link in sorted(links, key=lambda link: -link.share) if link.sheet is sheet and link.key is key
    ]
    named = [own for own in sheet.fields if own.plain == column.plain != "id" and own.filled]
    return named + linked


def _detailed(sheet: Sheet, links: list[Link], others: list[Sheet], own_link: Field | None = None) -> Sheet | None:
    """The event table whose rows this one's all refer to."""
    own = (
        link
        for link in links
        if link.sheet is sheet
        and link.field is not own_link
        and link.field.filled == sheet.rows
        and link.target in others
    )
    return next(
        (link.target for link in own if link.target.is_key(link.key) and link.field.plain == link.key.plain), None
    )


def _units(db: Database, tables: list[Linked], draft: Draft) -> dict[Sheet, TimeUnit | None]:
    """Offsets that name no unit are taken to share one, which the largest table's decides."""
    units, guess = dict[Sheet, TimeUnit | None](), None
    for sheet, link, _, time, _ in sorted(tables, key=lambda table: -table.sheet.rows):
        units[sheet] = clocks.named_unit(time) if time and time.is_number else None
        if time and time.is_number and not units[sheet]:
            if not guess:
                guess = clocks.guessed_unit(db, sheet, link, time)
                draft.doubt(sheet.file, f"'{time.name}' and other offsets that name no unit are taken to be {guess}.")
            units[sheet] = guess
    return units
