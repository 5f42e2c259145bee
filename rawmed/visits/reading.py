"""Tables of visits that come from outside the run: given codes, or any generator's output."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rawmed.cohort import limits
from rawmed.cohort.parents import key_text
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import Database, literal, quoted, scalar, scratch_database
from rawmed.cohort.table_loader import TableLoader
from rawmed.errors import RawmedError
from rawmed.spec.tables import Reading
from rawmed.spec.visits import PARAGRAPHS, TYPES
from rawmed.visits.records import SCHEMAS

_KINDS = {"type": TYPES, "paragraph": PARAGRAPHS}


def read_visits(source: Path, reading: Reading, scratch: Path) -> dict[str, pa.Table]:
    """`source` is a file of codes, or a folder of the tables. Persons and visits are numbered from 1, in order."""
    if not source.exists():
        raise RawmedError(f"{source} does not exist. Give a table with the columns person, visit, type and code.")
    with scratch_database(scratch) as db:
        loader = TableLoader(db, source, reading, SCHEMAS)
        names = [name for name in SCHEMAS if name == "codes" or loader.has_table(name)]
        for name in names:
            _load(db, name, loader.load_table(name, "person", text_columns=SCHEMAS[name].names[2:]))
        keys = " UNION ".join(f"SELECT DISTINCT person, visit FROM given_{name}" for name in names)
        db.execute(f"""
            CREATE TABLE numbered AS SELECT person AS own_person, visit AS own_visit,
                dense_rank() OVER (ORDER BY TRY_CAST(person AS DOUBLE), person) AS person,
                row_number() OVER (PARTITION BY own_person ORDER BY TRY_CAST(own_visit AS DOUBLE), own_visit) AS visit
            FROM ({keys})""")
        if not scalar(db, "SELECT count(*) FROM numbered"):
            raise RawmedError(f"{source} has no rows. Give it a row for each code of each visit.")
        found = scalar(db, "SELECT max(visit) FROM numbered")
        limits.refuse_beyond(limits.VISITS_A_PERSON, found, "visits of one person", source, "Check its person column")
        tables = {name: schema.empty_table() for name, schema in SCHEMAS.items()}
        for name in {*names, "visits"}:
            cells = ", ".join(["numbered.person", "numbered.visit", *SCHEMAS[name].names[2:]])
            rows = f"JOIN given_{name} given ON (given.person, given.visit) = (own_person, own_visit)" * (
                name != "visits"
            )
            tables[name] = (
                db.sql(f"SELECT DISTINCT {cells} FROM numbered {rows} ORDER BY ALL")
                .to_arrow_table()
                .cast(SCHEMAS[name])
            )
    return tables


def _load(db: Database, name: str, source: Source) -> None:
    path, names = source.header.path, {own: source.header.column(own, "its name") for own in SCHEMAS[name].names}
    cells = {own: key_text(quoted(theirs), source.types[theirs]) for own, theirs in names.items()}
    selected = ", ".join(f"{f'lower({cell})' if own in _KINDS else cell} AS {own}" for own, cell in cells.items())
    db.execute(f"CREATE TABLE given_{name} AS SELECT {selected} FROM {source.view} src WHERE NOT ({source.blank_row})")
    for own in cells:
        known = _KINDS.get(own)
        fault = f"{own} IS NULL" + (f" OR {own} NOT IN ({', '.join(map(literal, known))})" if known else "")
        if count := scalar(db, f"SELECT count(*) FROM given_{name} WHERE {fault}"):
            wanted = f"one of {', '.join(known)}" if known else "filled"
            raise RawmedError(f"{path}: in {count:,} rows, the column '{names[own]}' is not {wanted}. Correct them.")


def store_given(source: Path, reading: Reading, folder: Path, scratch: Path) -> int:
    """Returns the number of persons."""
    tables = read_visits(source, reading, scratch)
    for name in ("visits", "codes"):
        pq.write_table(tables[name], folder / f"{name}.parquet")
    return int(tables["visits"]["person"][-1].as_py())
