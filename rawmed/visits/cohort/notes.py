"""From notes to scrubbed paragraphs, and to the phrases that must never be written."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.lib.format import open_memmap

from rawmed.cohort.headers import ROW
from rawmed.cohort.layout import PERSON, SPLIT, STAY
from rawmed.cohort.ledger import Tally
from rawmed.cohort.sql import Database, scalar
from rawmed.cohort.stays import StayColumns
from rawmed.spec.tables import table_name
from rawmed.spec.visits import PARAGRAPHS
from rawmed.visits.cohort.sources import Sources, text_of
from rawmed.visits.text.paragraphs import ParagraphCutter
from rawmed.visits.text.phrases import phrases_of
from rawmed.visits.text.scrubbing import Scrubber, name_words

_NOTES_AT_ONCE = 2000


def load_notes(sources: Sources) -> dict[str, Tally]:
    """Create the table `notes`, in which a visit's notes are joined."""
    db, notes, tallies = sources.db, sources.spec.notes, {}
    db.execute(f"CREATE TABLE note_rows ({STAY} BIGINT, place BIGINT, text TEXT)")
    for file in [file for file in notes.files if not notes.optional or sources.data.has(file)] if notes else []:
        assert notes
        source = sources.load(file, notes.link or sources.spec.stays.id, "notes.link", [notes.text])
        text, columns = text_of(source, notes.text, "notes.text"), StayColumns(source)
        reasons = columns.build_exclusions(notes.where, "notes.where")
        rows, tallies[table_name(file)] = sources.linked(
            source, notes.link, reasons | {"no text": f"coalesce({text}, '') = ''"}
        )
        db.execute(f"INSERT INTO note_rows SELECT {STAY}, {ROW}, {text} FROM {rows}")
        source.release(db)
    db.execute(f"""
        CREATE TABLE notes AS SELECT {STAY}, string_agg(text, chr(10) || chr(10) ORDER BY place) AS text
        FROM (SELECT {STAY}, text, min(place) AS place FROM note_rows GROUP BY ALL) GROUP BY 1;
        DROP TABLE note_rows""")
    return tallies


def cut_reports(sources: Sources, phrases: Path) -> None:
    """Create the table `paragraphs`, and write the rare phrases."""
    db, notes, scrubber = sources.db, sources.spec.notes, Scrubber()
    db.execute(f"CREATE TABLE paragraphs ({STAY} BIGINT, paragraph TEXT, text TEXT)")
    db.execute("CREATE TABLE phrases (phrase UBIGINT, person BIGINT)")
    if notes:
        names = "".join(f"{text_of(sources.visits, name, 'notes.names')}, " for name in notes.names)
        query = f"""
            SELECT {STAY}, CASE WHEN {SPLIT} = 'train' THEN {PERSON} END, text, names
            FROM (SELECT {STAY}, {SPLIT}, {PERSON}, concat_ws(' ', {names} '') AS names FROM cohort)
            JOIN notes USING ({STAY}) ORDER BY 1"""
        for chunk in _chunks(db, query):
            for _, _, text, known in chunk:
                scrubber.learn(text, name_words([known]))
        cutter = ParagraphCutter(notes.headings)
        for chunk in _chunks(db, query):
            _note_chunk(db, chunk, scrubber, cutter)
    rare = f"SELECT phrase FROM phrases GROUP BY 1 HAVING count(DISTINCT person) < {sources.spec.privacy.min_persons}"
    db.execute(f"CREATE TABLE rare_phrases AS {rare} ORDER BY 1; DROP TABLE phrases")
    stored, done = open_memmap(phrases, "w+", np.uint64, (scalar(db, "SELECT count(*) FROM rare_phrases"),)), 0
    for batch in pa.RecordBatchReader.from_stream(db.sql("FROM rare_phrases")):
        stored[done : done + len(batch)], done = batch[0].to_numpy(), done + len(batch)
    stored.flush()


def _chunks(db: Database, query: str) -> Iterator[list[tuple]]:
    with db.cursor() as reader:
        reader.execute(query)
        while chunk := reader.fetchmany(_NOTES_AT_ONCE):
            yield chunk


def _note_chunk(db: Database, chunk: list[tuple], scrubber: Scrubber, cutter: ParagraphCutter) -> None:
    rows, phrases = [], []
    for stay, person, text, known in chunk:
        scrubbed = scrubber.scrub(text, name_words([known]))
        paragraphs = cutter.cut(scrubbed)
        rows += [
            {STAY: stay, "paragraph": name, "text": own}
            for name, own in zip(PARAGRAPHS, paragraphs, strict=True)
            if own
        ]
        runs = phrases_of(text, scrubber.proper_words(text))
        runs = np.unique(np.concatenate([runs, *map(phrases_of, (scrubbed, *paragraphs))]))
        phrases.append(pa.table([runs, pa.repeat(pa.scalar(person, pa.int64()), len(runs))], ["phrase", "person"]))
    db.from_arrow(pa.concat_tables(phrases)).insert_into("phrases")
    if rows:
        db.from_arrow(pa.Table.from_pylist(rows)).insert_into("paragraphs")
