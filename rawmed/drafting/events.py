"""Describing one table of events."""

from typing import NamedTuple

from rawmed.cohort.sql import Database, quoted, scalar
from rawmed.drafting import clocks
from rawmed.drafting.columns import ENDS, STAFF, is_code, is_id, is_numeric_text, why_withheld
from rawmed.drafting.draft import Draft, Section
from rawmed.drafting.links import Link
from rawmed.drafting.sentinels import infer_sentinels
from rawmed.drafting.survey import Field, Sheet
from rawmed.spec.tables import TimeUnit

_ITEMS = (  # from the weakest sign to the strongest
    r"path$|group$|category$|type$|desc(ription)?$|site$|service$",
    r"(name|label|string|code|\bcd|title|organism)$",
    r"^((lab|test|item|drug|med|medication|analyte|param(eter)?|variable|measure(ment)?|observation"
    r"|event|result|vital|component) ?(name|label|code)?|code)$|(item|concept|variable|test|param(eter)?) ?id$|icd",
)
_UNIT = r"uom$|^units?$|(?<!care)(?<!care )units?$|measurename"
_NOT_ITEMS = r"value$|text$|result$|flag|status|route|comment|priority|type concept|user ?type"
_GROUPS = r"order|specimen|sample|accession|panel|batch|request|pharmacy|poe"
_RANKS = r"\bseq\b|seq ?(num|no)$|sequence|\brank\b|position$|^line"
_MEASURES_OF_A_WIDE_TABLE = 4


class Linked(NamedTuple):
    """A table with the column that says whose rows they are."""

    sheet: Sheet
    link: Field
    link_to: str
    time: Field | None
    others: list[Field]  # further times


def find_time(db: Database, sheet: Sheet, link: Field, link_to: str) -> Linked:
    """A table that has a row for each stay has no events of its own, but may have a time all the same."""
    times = clocks.timestamps_of(sheet) or [own for own in clocks.offsets_of(sheet) if own.filled]
    # A clock that starts at birth would tell ages over 89.
    event_times = [
        own for own in times if own.filled >= 0.5 * sheet.rows and not own.named(r"birth ?d|of ?birth|\bdob\b")
    ]
    time = clocks.own_time(db, sheet, event_times)
    if not times and sheet.rows > 2 * link.distinct:
        time = clocks.counting_up(
            db, sheet, link, [link, *(own for own in sheet.fields if own.named(_RANKS) or sheet.is_key(own))]
        )
    return Linked(sheet, link, link_to, time, [own for own in times if time and own is not time])


def row_key(linked: Linked) -> list[Field]:
    return [
        own
        for own in linked.sheet.fields
        if linked.sheet.is_key(own) and (is_id(own) or own.named("^(row|index)$")) and own is not linked.link
    ]


def _borrows(db: Database, table: Linked, key: Field, other: Linked) -> bool:
    """Two tables may have a row each for one thing. The fuller one owns the key, and the other refers to it."""
    ours, theirs = ((own.sheet.rows, len(own.sheet.fields), own.sheet.file) for own in (table, other))
    twin, link = other.sheet.field(key.name), other.sheet.field(table.link.name)
    if ours >= theirs or not twin or not link or [twin] != row_key(other)[:1]:
        return False
    # Counters of one name overlap by chance, but then they do not agree on the stay.
    pairs = [
        f"(SELECT {quoted(key.name)}::TEXT, {quoted(link.name)}::TEXT FROM {own.sheet.source.view})"
        for own in (table, other)
    ]
    return bool(scalar(db, f"SELECT count(*) FROM ({' INTERSECT '.join(pairs)})") >= 0.95 * table.sheet.rows)


class EventDrafter:
    def __init__(
        self, db: Database, links: list[Link], tables: list[Linked], stay_keys: set[str], persons: int, draft: Draft
    ) -> None:
        self._db, self._links, self._stay_keys, self._persons, self._draft = db, links, stay_keys, persons, draft
        self._keyed = {
            table.sheet: [key for key in row_key(table) if not any(_borrows(db, table, key, own) for own in tables)]
            for table in tables
        }
        self.dictionaries = set[Sheet]()

    def section(self, linked: Linked, stay_id: str, unit: TimeUnit | None, known: Section) -> Section:
        """`known` is what a preset says of the table."""
        db, (sheet, link, link_to, time, others), keys = self._db, linked, self._keyed[linked.sheet]
        section: Section = {"link": None if link.name.casefold() == stay_id.casefold() else link.name}
        section["link_to"] = None if link.name.casefold() == link_to.casefold() else link_to
        end = next((own for own in others if own.named(ENDS) and not own.named("prior|vent")), None)
        section |= {"time": time and time.name, "time_unit": unit, "end": end and end.name}
        section["times"] = [own.name for own in others if own is not end]
        section |= {
            "item": None,
            "dictionary": None,
            "keys": [own.name for own in keys],
            "groups": [],
            "references": {},
        }
        learnt, exclude = [], []
        for own in sheet.fields:
            if own in (link, time, *others, *keys) or own.name.casefold() in self._stay_keys:
                continue
            if other := self._referred(own):
                section["references"][own.name] = other.file
            elif (
                own.whole and is_id(own) and own.named(_GROUPS) and not own.named(f"{STAFF}|discontinu") and own.filled
            ):
                section["groups"].append(own.name)
            elif reason := why_withheld(db, sheet, own, self._persons, link):
                self._draft.withhold(sheet.file, own.name, reason)
                exclude.append(own.name)
            else:
                learnt.append(own)
        ranks = [own for own in learnt if own.named(_RANKS) and self._is_rank(sheet, link, own)]
        learnt = [own for own in learnt if own.filled and own not in ranks]
        item = sheet.field(known["item"]) if known.get("item") else None if known else self._item(linked, learnt)
        codes = [own.name for own in learnt if own is not item and is_code(db, sheet, own)]
        section |= {"item": item and item.name, "dictionary": item and self._dictionary(sheet, item)}
        numeric = [
            own.name for own in learnt if own is not item and own.name not in codes and is_numeric_text(db, sheet, own)
        ]
        per_stay = [
            own.name
            for own in learnt
            if item and own.named("weight$|height$") and (own.is_number or own.name in numeric)
        ]
        section |= {
            "ranks": [own.name for own in ranks],
            "numeric": numeric,
            "categorical": codes,
            "per_stay": per_stay,
        }
        section["coarsen"] = (
            {item.name: 3} if item and item.is_text and item.named("icd") and section["dictionary"] else {}
        )
        section["derived"] = _amounts(learnt, end, per_stay)
        section["exclude"] = [name for name in exclude if name != section["item"]]
        return section | {
            "missing": [*sheet.missing, *infer_sentinels(db, [sheet.unmasked], section["item"], link.name)]
        }

    def _referred(self, own: Field) -> Sheet | None:
        links = (link for link in self._links if link.field is own and link.field.plain == link.key.plain)
        return next((link.target for link in links if self._keyed.get(link.target, [])[:1] == [link.key]), None)

    def _dictionary_link(self, own: Field) -> Link | None:
        links = [link for link in self._links if link.field is own and link.target not in self._keyed and _label(link)]
        return max(links, key=lambda link: (link.share, link.key.is_text == own.is_text), default=None)

    def _dictionary(self, sheet: Sheet, item: Field) -> Section | None:
        link = self._dictionary_link(item)
        if not link or not (label := _label(link)):
            return None
        self.dictionaries.add(link.target)
        shared = [
            own.name
            for own in link.target.fields
            if own is not link.key and own.named("version|system|vocab") and sheet.field(own.name)
        ]
        key = None if link.key.name.casefold() == item.name.casefold() else link.key.name
        return {"file": link.target.file, "key": key, "also": shared, "label": label.name}

    def _item(self, linked: Linked, learnt: list[Field]) -> Field | None:
        sheet = linked.sheet
        measures = [own for own in learnt if own.is_number and own.distinct > 10 and not is_code(self._db, sheet, own)]
        candidates = [
            own
            for own in learnt
            if own.distinct > (1 if own.named(_ITEMS[-1]) else 2)
            and own.filled > 0.3 * sheet.rows
            and not own.named(f"{_UNIT}|{_NOT_ITEMS}")
            if (own.is_text and not is_numeric_text(self._db, sheet, own))
            or is_code(self._db, sheet, own)
            or self._dictionary_link(own)
        ]

        def merit(own: Field) -> tuple[float, ...]:
            sign = max((level for level, pattern in enumerate(_ITEMS, 1) if own.named(pattern)), default=0)
            return sign + 2 * bool(self._dictionary_link(own)), own.filled > 0.9 * sheet.rows, own.distinct

        item = max(candidates, key=merit, default=None)
        if not item or (
            merit(item)[0] < 2
            and (len(measures) >= _MEASURES_OF_A_WIDE_TABLE or sheet.is_key(linked.link) or not item.is_text)
        ):
            return None
        if merit(item)[0] < 2 and len(candidates) > 1:
            self._draft.doubt(
                sheet.file, f"'{item.name}' is taken for the item, the column that says what a row is about."
            )
        return item

    def _is_rank(self, sheet: Sheet, link: Field, own: Field) -> bool:
        pairs = f"SELECT count(DISTINCT ({quoted(link.name)}, {quoted(own.name)})) FROM {sheet.source.view}"
        return own.is_number and own.whole and own.low == 1 and scalar(self._db, pairs) > 0.95 * sheet.rows


def _label(link: Link) -> Field | None:
    texts = [own for own in link.target.fields if own.is_text and own is not link.key and own.filled]
    named = [own for own in texts if own.named("label|name|title|desc|display|text")]
    return max(
        named or texts[:1],
        key=lambda own: (own.filled > 0.5 * link.target.rows, not own.named("abbr|unit"), own.filled),
        default=None,
    )


def _amounts(learnt: list[Field], end: Field | None, per_stay: list[str]) -> Section:
    """`prepare` works out for which units the formula holds, and leaves the other rows as they are drawn."""
    rate, amount = (
        next((own for own in learnt if own.is_number and own.named(name)), None)
        for name in ("^(infusion)?rate$", "^(amount|dose|volume)$")
    )
    if not (end and rate and amount):
        return {}
    units = [own.name for own in learnt if own.named(_UNIT) and own.plain.startswith((rate.plain, amount.plain))]
    return {amount.name: {"of": [rate.name, end.name, *per_stay[:1]], "by": units}}
