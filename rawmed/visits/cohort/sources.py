"""Reading the tables that a visit spec names."""

from collections.abc import Iterable

from rawmed.cohort.files import DataFolder
from rawmed.cohort.headers import ROW, read_header
from rawmed.cohort.layout import STAY
from rawmed.cohort.ledger import Tally
from rawmed.cohort.parents import key_text, with_parents
from rawmed.cohort.reading import Source, load_source, without_repeats
from rawmed.cohort.sql import Database, as_text, literal, quoted
from rawmed.cohort.stays import select_stays, tally
from rawmed.spec import Spec
from rawmed.spec.tables import ScopedMarker
from rawmed.spec.visits import Lookup

PUBLISHED_SPLIT = "__published"


class Sources:
    """It creates the table `stays`, with a row for each visit."""

    def __init__(self, db: Database, spec: Spec, data: DataFolder) -> None:
        self.db, self.spec, self.data, declared = db, spec, data, spec.stays
        texts = [name for codes in spec.codes if not codes.file for name in (*codes.columns, *codes.flags)]
        splits = {file: split for split, files in spec.visits.splits.items() for file in files}
        parts = {file: self.load(file, declared.id, "stays.id", texts, declared.missing) for file in spec.stay_files}
        rows = [
            f"SELECT *, {literal(splits.get(file, ''))} AS {PUBLISHED_SPLIT} "
            f"FROM {own.view} src WHERE NOT ({own.blank_row})"
            for file, own in parts.items()
        ]
        together = f"SELECT * REPLACE (row_number() OVER () AS {ROW}) FROM ({' UNION ALL BY NAME '.join(rows)})"
        db.execute(f"CREATE TABLE visit_rows AS {together}")
        own, repeats = without_repeats(db, Source.of(db, next(iter(parts.values())).header, "FROM visit_rows"))
        keys = [(parent, parent.key or parent.link) for parent in declared.parents]
        parents = [(self.load(parent.file, key, "stays.parents"), parent.link, key) for parent, key in keys]
        self.visits = with_parents(db, own, parents).source
        self.tally = select_stays(db, self.visits, spec)
        self.tally.read += repeats
        self.tally.leave_out("repeats another row", repeats, 1)

    def load(
        self, file: str, key: str, setting: str, texts: Iterable[str] = (), missing: Iterable[str | ScopedMarker] = ()
    ) -> Source:
        header = read_header(self.db, self.data.find(file), key, setting, self.spec.reading)
        own = [header.column(name, setting) for name in texts if header.has(name)]
        return load_source(self.db, header, self.spec.reading, missing, texts=own)

    def linked(self, source: Source, link: str | None, reasons: dict[str, str] | None = None) -> tuple[str, Tally]:
        """SQL for the rows of the cohort's visits, and an account of the others. `reasons` are further tests."""
        link, key = (
            source.header.column(link or self.spec.stays.id, "link"),
            self.visits.header.column(self.spec.stays.id, ""),
        )
        ours, theirs = (
            key_text(f"src.{quoted(link)}", source.types[link]),
            key_text(quoted(key), self.visits.types[key]),
        )
        tests = {
            "empty row": source.blank_row,
            "no link to a visit": f"{ours} IS NULL",
            "its visit is not in the cohort": f"visit.{STAY} IS NULL",
        }
        reason = " ".join(f"WHEN {test} THEN {literal(name)}" for name, test in (tests | (reasons or {})).items())
        visits = f"(SELECT {STAY}, __person_key, {theirs} AS __key FROM stays WHERE __reason IS NULL)"
        rows = f"""(
            SELECT src.*, visit.{STAY}, __person_key, CASE {reason} END AS __reason
            FROM {source.view} src LEFT JOIN {visits} visit ON {ours} = __key)"""
        counts = f"(SELECT __reason, __person_key, count(*) AS rows FROM {rows} GROUP BY ALL)"
        return f"(FROM {rows} WHERE __reason IS NULL)", tally(self.db, counts)

    def pairs(self, lookup: Lookup, setting: str) -> list[tuple[str, str]]:
        source = self.load(lookup.file, lookup.key, setting, [lookup.key, lookup.value])
        key, value = (text_of(source, name, setting) for name in (lookup.key, lookup.value))
        return self.db.execute(
            f"SELECT {key}, {value} FROM {source.view} WHERE {key} != '' AND {value} != '' ORDER BY {ROW}"
        ).fetchall()


def text_of(source: Source, name: str, setting: str) -> str:
    name = source.header.column(name, setting)
    return f"trim({as_text(quoted(name), source.types[name])})"
