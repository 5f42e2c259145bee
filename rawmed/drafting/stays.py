"""Choosing the stays table, its parents and its attributes."""

import re
from dataclasses import dataclass

from rawmed.cohort.sql import Database, quoted, scalar
from rawmed.drafting import clocks
from rawmed.drafting.columns import ENDS, PERSON, STAFF, VISIT, is_code, is_id, why_withheld
from rawmed.drafting.draft import Draft
from rawmed.drafting.links import Link, same_name
from rawmed.drafting.persons import PersonKey, infer_person_key
from rawmed.drafting.sentinels import infer_sentinels
from rawmed.drafting.survey import Field, Sheet
from rawmed.errors import RawmedError
from rawmed.privacy.ages import is_age_label
from rawmed.privacy.lexicon import has_term
from rawmed.spec.tables import MINUTES_PER, ScopedMarker, TimeUnit

_LEVELS = PERSON, VISIT, r"stay|aufenthalt"  # from the widest to the narrowest
_NOT_A_STAY = r"item|concept|code|test|param|variable|drug|order|specimen|hospital ?id|site|ward|organi[sz]ation|payer"


@dataclass
class Stays:
    sheet: Sheet | None  # None if the stays are known only from their events
    id: Field
    parents: list[Link]
    persons: int
    person: PersonKey = PersonKey(None)  # noqa: RUF009 (immutable)

    @property
    def sheets(self) -> list[Sheet]:
        return [*filter(None, [self.sheet]), *(link.target for link in self.parents)]


def _level(name: str) -> int:
    return max((level for level, pattern in enumerate(_LEVELS, 1) if re.search(pattern, name)), default=0)


def choose_stays(sheets: list[Sheet], links: list[Link], wanted: tuple[str, str] | None) -> Stays:
    """The narrowest unit of care that other tables refer to, unless a preset has `wanted` a table and its key."""

    def merit(sheet: Sheet, key: Field) -> tuple[float, ...]:
        own = [link for link in links if link.key is key]
        level = max(_level(key.words), _level(key.plain), _level(sheet.name) * (key.plain in ("id", "key")))
        fits = not (key.named(f"{_NOT_A_STAY}|{STAFF}") and level < 2) and key.distinct >= 5
        return (
            (sheet.name, key.name.casefold()) == wanted,
            fits,
            level,
            _level(sheet.name) > 0,
            len(own),
            sum(link.share for link in own),
        )

    keys = [(link.target, link.key) for link in links if link.target.is_key(link.key) and _has_events(link)]
    if keys and merit(*(best := max(keys, key=lambda pair: merit(*pair))))[1]:
        return Stays(*best, _parents(*best, links), best[0].rows)
    not_a_stay = f"{_NOT_A_STAY}|{STAFF}"
    shared = [
        own
        for sheet in sheets
        for own in sheet.fields
        if own.whole and 5 <= own.distinct < own.filled and (is_id(own) or not has_term(own.name, "code"))
        if _level(own.plain)
        or (is_id(own) and not own.named(not_a_stay) and sum(bool(s.field(own.name)) for s in sheets) > 1)
    ]
    if not shared:
        raise RawmedError(
            "No column links rows to stays or persons. rawmed needs at least one table of events with such an id; "
            "for a table of visits with their codes, see docs/visits.md."
        )
    key = max(shared, key=lambda own: (bool(_level(own.plain)), is_id(own), _level(own.plain), own.filled))
    return Stays(None, key, [], key.distinct)


def _has_events(link: Link) -> bool:
    return not link.sheet.is_key(link.field) or bool(clocks.timestamps_of(link.sheet) or clocks.offsets_of(link.sheet))


def _parents(sheet: Sheet, key: Field, links: list[Link]) -> list[Link]:
    """Tables that many stays can share, nearest first. Staff and dictionaries are no parents."""
    parents, reached = list[Link](), [sheet]
    for own in reached:
        for link in sorted(
            links,
            key=lambda link: (
                -_level(link.key.plain),
                not _level(link.target.name),
                not same_name(link),
                -link.target.rows,
            ),
        ):
            wider = (
                link.sheet is own
                and link.field is not key
                and link.target.is_key(link.key)
                and link.target not in reached
            )
            is_unit = _level(link.key.plain) or _level(link.target.name) or link.key.named("hospital|site")
            taken = any(other.field.plain == link.field.plain for other in parents)
            if (
                wider
                and is_unit
                and not taken
                and len(link.target.fields) > 1
                and not link.key.named(f"{STAFF}|type|concept")
            ):
                parents.append(link)
                reached.append(link.target)
    return parents


def flat_fields(stays: Stays) -> dict[str, tuple[Sheet, Field]]:
    """The columns of the stays table and its parents, named as a spec names them."""
    flat: dict[str, tuple[Sheet, Field]] = {}
    for sheet in stays.sheets:
        taken = {name.casefold() for name in flat}
        flat |= {
            f"{sheet.name}.{own.name}" if own.name.casefold() in taken else own.name: (sheet, own)
            for own in sheet.fields
        }
    return flat


def find_person_key(db: Database, stays: Stays, sheets: list[Sheet]) -> PersonKey:
    """Stays that have no table of their own may have their person's id in their events."""
    columns = flat_fields(stays) or {
        field.name: (sheet, field) for sheet in sheets if stays.id in sheet.fields for field in sheet.fields
    }
    person_links = [link.field for link in stays.parents if _level(link.target.name) == 1]
    return infer_person_key(db, columns, stays.id, person_links)


def draft_stays(db: Database, stays: Stays, needs_start: bool, unit: TimeUnit | None, draft: Draft) -> None:
    """`needs_start` if some events have timestamps; `unit` is that of the events' offsets."""
    flat, section = flat_fields(stays), draft.stays
    sheet, person = stays.sheet, stays.person.name
    section |= {"file": sheet.file if sheet else "stays", "id": stays.id.name}
    if not sheet:
        section |= {"from_events": True, "start": "first_day" if needs_start else None}
    name, start, end = section["file"], None, None
    section["person"] = person
    if person in flat:
        stays.persons = flat[person][1].distinct
    if stays.person.doubt:
        draft.doubt(name, stays.person.doubt)
    elif not person and _level(stays.id.plain) != 1:
        draft.doubt(
            name, "no person id was found, so each stay counts as another person. If there is one, set `person`."
        )
    if sheet:
        start = clocks.own_time(db, sheet, possible_starts(sheet))
        ends = clocks.timestamps_of(sheet) if start else clocks.offsets_of(sheet) if unit else []
        end = _first_end(db, sheet, [own for own in ends if own.named(ENDS) and own is not start])
        section |= {
            "start": start and start.name,
            "end": end and end.name,
            "time_unit": unit if end and not start else None,
        }
    names = {id(own): flat_name for flat_name, (_, own) in flat.items()}
    if end:
        admitted, discharged = _admission(db, stays, end)
        section |= {"admitted": admitted and names[id(admitted)], "discharged": discharged and names[id(discharged)]}
    section["parents"] = [
        {
            "file": link.target.file,
            "link": names[id(link.field)],
            "key": None if names[id(link.field)] == link.key.name else link.key.name,
        }
        for link in stays.parents
    ]
    keys = {stays.id.name, person, *(own.name for link in stays.parents for own in (link.field, link.key))}
    section |= {"attributes": [], "categorical": [], "keys": []}
    for flat_name, (home, own) in flat.items():
        if own.name in keys or own is start or not own.filled:
            continue
        if (
            own.whole
            and is_id(own)
            and not own.named(f"{STAFF}|mrn|ssn")
            and (home.is_key(own) or own.named(f"{VISIT}|stay|ward|hospital|site"))
        ):
            section["keys"].append(flat_name)
        elif reason := None if own.is_date and section.get("start") else why_withheld(db, home, own, stays.persons):
            draft.withhold(name, flat_name, reason)
        else:
            section["attributes"].append(flat_name)
            section["categorical"] += [flat_name] * is_code(db, home, own)
    age = next((own for own in section["attributes"] if is_age_label(flat[own][1].name)), None)
    section["age"] = age and {"column": age}
    section["derived"] = _lengths(db, sheet, start, end) if sheet and start and end else {}
    section["attributes"] = [own for own in section["attributes"] if own not in section["derived"]]
    section["missing"] = _list_missing_markers(db, stays.sheets)


def _list_missing_markers(db: Database, sheets: list[Sheet]) -> list[str | ScopedMarker]:
    """`stays.missing` applies to the parents too, so their sentinels are judged together with the stays'."""
    text_markers = sorted({marker for sheet in sheets for marker in sheet.missing})
    return [*text_markers, *infer_sentinels(db, [sheet.unmasked for sheet in sheets])]


def _admission(db: Database, stays: Stays, end: Field) -> tuple[Field | None, Field | None]:
    """The start and end of a wider unit of care, in the form of the stay's own end."""
    for sheet in [own for own in stays.sheets if own is not stays.sheet or not end.is_date]:
        times = [own for own in (clocks.timestamps_of if end.is_date else clocks.offsets_of)(sheet) if own is not end]
        first = next((own for own in times if own.named("adm|start") and not own.named(ENDS)), None)
        if first and (last := _first_end(db, sheet, [own for own in times if own.named(ENDS)])):
            return first, last
    return None, None


def possible_starts(sheet: Sheet) -> list[Field]:
    return [
        own
        for own in clocks.timestamps_of(sheet)
        if own.filled > 0.5 * sheet.rows and not own.named(f"birth|dob|death|dod|{ENDS}")
    ]


def _first_end(db: Database, sheet: Sheet, ends: list[Field]) -> Field | None:
    """A unit's discharge comes before the hospital's."""

    def usual(own: Field) -> float:
        cell = f"epoch({quoted(own.name)}::TIMESTAMP)" if own.is_date else quoted(own.name)
        return float(scalar(db, f"SELECT avg({cell}) FROM {sheet.source.view}"))

    filled = [own for own in ends if own.filled > 0.8 * sheet.rows]
    return min(filled, key=lambda own: (own.sql_type == "DATE", usual(own)), default=None)


def _lengths(db: Database, sheet: Sheet, start: Field, end: Field) -> dict[str, dict[str, list[str]]]:
    """The columns that give the stay's length in some unit."""
    minutes = f"(epoch({quoted(end.name)}::TIMESTAMP) - epoch({quoted(start.name)}::TIMESTAMP)) / 60"

    def is_length(own: Field, unit: float) -> bool:
        close = f"abs({quoted(own.name)} * {unit} / nullif({minutes}, 0) - 1) < 0.02"
        return bool(scalar(db, f"SELECT avg(({close})::INT) > 0.9 FROM {sheet.source.view}"))

    numbers = [own for own in sheet.fields if own.is_number]
    return {
        own.name: {"of": [end.name]} for own in numbers if any(is_length(own, unit) for unit in MINUTES_PER.values())
    }
