"""Which columns refer to which tables' keys, judged by their names and their values."""

import re
from typing import NamedTuple

from rawmed.cohort.parents import key_text
from rawmed.cohort.sql import Database, quoted
from rawmed.drafting.survey import Field, Sheet

_SAMPLE = 300
_GENERIC = ("id", "rowid", "key", "index", "uuid", "pk", "no", "nr", "code")
_ID_ENDING = re.compile(r"(id|key|no|nr|num|number|code|cd|ref)$")


class Link(NamedTuple):
    sheet: Sheet
    field: Field
    target: Sheet
    key: Field
    share: float  # of the column's distinct values that the key has


def find_links(db: Database, sheets: list[Sheet]) -> list[Link]:
    """A key may repeat a little, as a dictionary's does when two code systems share a code."""
    columns = [(sheet, own) for sheet in sheets for own in sheet.fields if own.whole and own.distinct]
    db.execute("CREATE TABLE samples (place INTEGER, cell TEXT); CREATE TABLE keys (place INTEGER, cell TEXT)")
    for place, (sheet, own) in enumerate(columns):
        cell = quoted(own.name)
        distinct = f"SELECT DISTINCT {cell} AS cell FROM {sheet.source.view} WHERE {cell} IS NOT NULL"
        cells = f"SELECT {place}, {key_text('cell', own.sql_type)} FROM"
        db.execute(f"INSERT INTO samples {cells} ({distinct} ORDER BY hash(cell) LIMIT {_SAMPLE})")
        if own.distinct >= 0.9 * sheet.rows:
            db.execute(f"INSERT INTO keys {cells} ({distinct})")
    matches = "SELECT samples.place, keys.place, count(*) FROM samples JOIN keys USING (cell) GROUP BY ALL ORDER BY ALL"
    links = [
        Link._make([*columns[ours], *columns[theirs], count / min(_SAMPLE, columns[ours][1].distinct)])
        for ours, theirs, count in db.execute(matches).fetchall()
    ]
    return [link for link in links if link.sheet is not link.target and _is_plausible(link)]


def same_name(link: Link) -> bool:
    return link.field.plain == link.key.plain and link.key.plain not in _GENERIC


def _is_plausible(link: Link) -> bool:
    ours, key, table = (
        link.field.plain,
        link.key.plain,
        re.sub(r"^d(im)?(?=[a-z]{3})|e?s$", "", link.target.name.replace("_", "")),
    )
    whole_table = re.sub("e?s$", "", link.target.name.replace("_", ""))
    stem = _ID_ENDING.sub("", ours).rstrip("e")
    by_table = key in _GENERIC and stem in (table.rstrip("e"), whole_table.rstrip("e"))
    by_ending = ours.endswith(key) and key not in _GENERIC
    if ours == key == "code":  # such a dictionary may describe only some of the codes
        return link.key.is_text or link.share >= 0.5
    if same_name(link) or by_table or by_ending:
        return link.share >= (0.2 if same_name(link) else 0.5)
    # Counters overlap by chance, so with no name to go by the values must be ones that could not.
    low, high = link.key.low or 0, link.key.high or 0
    distinctive = (
        link.key.is_text or (low > 1000 and not link.sheet.is_key(link.field)) or high - low > 20 * link.key.distinct
    )
    looks_like_key = link.key.name == link.target.fields[0].name or bool(_ID_ENDING.search(key))
    return (
        link.share >= 0.95
        and link.field.distinct >= 10
        and distinctive
        and looks_like_key
        and link.field.is_text == link.key.is_text
    )
