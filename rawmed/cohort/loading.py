"""Loading the stays and their events into the scratch database, with an account of every row."""

import pyarrow.parquet as pq

from rawmed.cohort import roles
from rawmed.cohort.files import DataFolder
from rawmed.cohort.headers import ROW, Header, folded, read_header
from rawmed.cohort.layout import STAY, DictionaryTable, Layout, Table
from rawmed.cohort.ledger import Ledger, Tally
from rawmed.cohort.linking import linked_rows, rows_by_person
from rawmed.cohort.parents import with_parents
from rawmed.cohort.reading import Source, load_source, repeated_rows, without_repeats
from rawmed.cohort.sql import Database, one_row, quoted, scalar, write_parquet
from rawmed.cohort.stays import select_stays, tally
from rawmed.cohort.store import Cohort
from rawmed.cohort.times import TimeZones, check_time
from rawmed.privacy.dictionaries import redact_dictionary
from rawmed.spec import Spec
from rawmed.spec.tables import Events

_REPEATED = "repeats another row"


def kept_name(table: Table) -> str:
    return quoted(f"kept {table.name}")


class Loader:
    """It creates the table `stays`, and `kept <table>` for each event table."""

    def __init__(self, db: Database, spec: Spec, data: DataFolder) -> None:
        self._db, self._spec, self._data, self._zones = db, spec, data, TimeZones(spec.reading.time_zone)
        self._headers: dict[str, Header] = {}
        self._dictionaries: dict[str, Header] = {}
        for file, events in spec.events.items():
            header = self._headers[file] = self._header(file, events.link or spec.stays.id, f"events.{file}.link")
            roles.check_event_columns(header, file, events)
            if events.dictionary:
                key, setting = events.dictionary.key or events.item, f"events.{file}.dictionary.key"
                self._dictionaries[file] = self._header(events.dictionary.file, key, setting)
                roles.dictionary_table(self._dictionaries[file], header, file, events)

    def load(self, cohort: Cohort) -> tuple[Layout, Ledger]:
        layout, ledger = self._load_stays()
        for file, events in self._spec.events.items():
            table = self._load_events(file, layout, ledger)
            if file in self._dictionaries:
                table.dictionary = roles.dictionary_table(self._dictionaries[file], self._headers[file], file, events)
                self._write_dictionary(self._dictionaries[file], cohort, table.dictionary)
            layout.events.append(table)
        return layout, ledger

    def _header(self, file: str, key: str | None, setting: str) -> Header:
        return read_header(self._db, self._data.find(file), key, setting, self._spec.reading)

    def _distinct(self, file: str, key: str, setting: str) -> tuple[Source, int]:
        header, spec = self._header(file, key, setting), self._spec
        return without_repeats(self._db, load_source(self._db, header, spec.reading, spec.stays.missing))

    def _events(self, file: str, events: Events) -> Source:
        source = load_source(self._db, self._headers[file], self._spec.reading, events.missing)
        return self._zones.aligned(source, list(filter(None, [events.time, events.end, *events.times])))

    def _load_stays(self) -> tuple[Layout, Ledger]:
        db, spec, declared = self._db, self._spec, self._spec.stays
        own, repeats = (
            (self._stays_from_events(), 0)
            if declared.from_events
            else self._distinct(declared.file, declared.id, "stays.id")
        )
        keys = [parent.key or parent.link for parent in declared.parents]
        parents = [
            self._distinct(parent.file, key, "stays.parents")
            for parent, key in zip(declared.parents, keys, strict=True)
        ]
        joined = with_parents(
            db, own, zip((rows for rows, _ in parents), (p.link for p in declared.parents), keys, strict=True)
        )
        stays = self._zones.aligned(joined.source, list(filter(None, [declared.start, declared.end])))
        for file, events in spec.events.items():
            stays.header.column(events.link_to or events.link or declared.id, f"events.{file}.link_to")
        layout = Layout(
            stays=roles.stays_table(db, joined._replace(source=stays), spec),
            stay_id=stays.header.column(declared.id, "stays.id"),
            person=stays.header.column(declared.person or declared.id, "stays.person"),
            parents=joined.parents,
            events=[],
            whole=spec.window_hours == "whole",
            first_minute=spec.window[0],
            window_minutes=spec.window[1],
            usual_minutes=spec.window[1],
            min_events=spec.cohort.min_events,
        )
        ledger = Ledger(stays=select_stays(db, stays, spec), rows={})
        ledger.stays.read += repeats
        ledger.stays.leave_out(_REPEATED, repeats, 1)
        for rows, repeats in parents:
            counted = ledger.parents[rows.name] = Tally(read=scalar(db, f"SELECT count(*) FROM {rows.view}") + repeats)
            counted.leave_out(_REPEATED, repeats, 1)
        return layout, ledger

    def _stays_from_events(self) -> Source:
        """A stay starts on the day of its first timestamp. Its person is the one that its rows name, if they do."""
        db, declared, links = self._db, self._spec.stays, list[str]()
        person_name = declared.person if declared.person and folded(declared.person) != folded(declared.id) else None
        person_name, person = None if declared.parents else person_name, ""
        for file, events in self._spec.events.items():
            if (events.link_to or events.link or declared.id).casefold() == declared.id.casefold():
                source = self._events(file, events)
                link, time = source.header.column(events.link or declared.id, ""), "NULL"
                if events.time and not events.time_unit:
                    check_time(source, time := source.header.column(events.time, ""), False, "", db)
                    time = quoted(time)
                links.append(quoted(f"links {len(links)}"))
                cells = f"{quoted(link)} AS id, min({time}::TIMESTAMP) AS first"
                if person_name and source.header.has(person_name):
                    cells += f", min({quoted(source.header.column(person_name, ''))}) AS person"
                    person = f", min(person) AS {quoted(person_name)}"
                db.execute(f"""
                    CREATE TABLE {links[-1]} AS SELECT {cells}
                    FROM {source.view} WHERE {quoted(link)} IS NOT NULL GROUP BY 1""")
                source.release(db)
        start = f", date_trunc('day', min(first))::TIMESTAMP AS {quoted(declared.start)}" if declared.start else ""
        everything = " UNION ALL BY NAME ".join(f"SELECT * FROM {table}" for table in links)
        query = f"SELECT 0 AS {ROW}, id AS {quoted(declared.id)} {person} {start} FROM ({everything}) GROUP BY id"
        return Source.of(db, Header(self._data.path / declared.name, []), query)

    def _load_events(self, file: str, layout: Layout, ledger: Ledger) -> Table:
        db, events = self._db, self._spec.events[file]
        source = self._events(file, events)
        table = roles.event_table(db, source, layout.stays, self._spec, file)
        linked, kept = f"({linked_rows(source, table, layout.stays, layout.window)})", kept_name(table)
        counted = ledger.rows[table.name] = tally(db, f"({rows_by_person(linked, source, table, layout.stays)})")
        db.execute(f"CREATE TABLE {kept} AS SELECT * EXCLUDE (__reason) FROM {linked} WHERE __reason IS NULL")
        source.release(db)
        if not events.keep_duplicates and (repeats := repeated_rows(db, kept, source.types)):
            owners = f"{kept} JOIN (SELECT {STAY}, __person_key FROM stays) USING ({STAY})"
            counts = f"SELECT count(*), count(DISTINCT __person_key) FROM {owners} WHERE {ROW} IN {repeats}"
            counted.leave_out(_REPEATED, *one_row(db, counts))
            db.execute(f"DELETE FROM {kept} WHERE {ROW} IN {repeats}")
        return table

    def _write_dictionary(self, header: Header, cohort: Cohort, dictionary: DictionaryTable) -> None:
        if not (path := cohort.dictionary_path(dictionary.name)).exists():
            rows = without_repeats(self._db, load_source(self._db, header, self._spec.reading))[0]
            query = f"SELECT * EXCLUDE ({ROW}) FROM {rows.view} src WHERE NOT ({rows.blank_row}) ORDER BY {ROW}"
            write_parquet(self._db, query, path)
            pq.write_table(redact_dictionary(cohort.dictionary(dictionary.name), dictionary), path)
