"""Each visit's codes, from long tables, wide tables or text."""

from collections import defaultdict
from collections.abc import Callable

import pyarrow as pa

from rawmed.cohort.layout import STAY
from rawmed.cohort.ledger import Tally
from rawmed.cohort.sql import literal, one_row
from rawmed.errors import RawmedError
from rawmed.spec.visits import Codes, Lookup
from rawmed.visits.cohort.sources import Sources, text_of
from rawmed.visits.text.lexicon import Lexicon, built_in, lexicon_names

_CELLS_AT_ONCE = 2000


def load_codes(sources: Sources) -> tuple[dict[str, Tally], dict[str, dict[str, str]]]:
    """Create the table `codes`. Returns an account of each source, and the codes' labels by type."""
    db, tallies, labels = sources.db, dict[str, Tally](), defaultdict[str, dict[str, str]](dict)
    db.execute(f"CREATE TABLE found ({STAY} BIGINT, type TEXT, code TEXT)")
    for number, codes in enumerate(sources.spec.codes, 1):
        if counted := _collect_cells(sources, codes):
            tallies[f"{codes.type} rows ({number})"] = counted
        tallies[f"{codes.type} cells ({number})"] = _look_up(sources, codes)
        if codes.labels:
            labels[codes.type] |= dict(sources.pairs(codes.labels, "codes.labels"))
    db.execute("CREATE TABLE codes AS SELECT DISTINCT * FROM found; DROP TABLE found")
    return tallies, labels


def _collect_cells(sources: Sources, codes: Codes) -> Tally | None:
    """Create the table `cells`, of each visit's texts that may give codes."""
    db, source, rows, counted = sources.db, sources.visits, "cohort", None
    if codes.file:
        texts = [*codes.columns, *codes.flags]
        source = sources.load(codes.file, codes.link or sources.spec.stays.id, "codes.link", texts, codes.missing)
        rows, counted = sources.linked(source, codes.link)
    prefix = f"coalesce({text_of(source, codes.prefix, 'codes.prefix')} || ':', '')" if codes.prefix else "''"
    cells, absent = (
        [text_of(source, name, "codes.columns") for name in codes.columns],
        ["", *map(str.lower, codes.absent)],
    )
    for name in codes.flags:
        present = f"lower({text_of(source, name, 'codes.flags')}) NOT IN ({', '.join(map(literal, absent))})"
        cells.append(f"CASE WHEN {present} THEN {literal(name)} END")
    parts = [f"SELECT {STAY}, {prefix} AS prefix, unnest([{', '.join(cells)}]) AS cell FROM {rows}"] * bool(cells)
    for name in codes.paragraphs:
        own = "notes" if name == "note" else f"paragraphs WHERE paragraph = {literal(name)}"
        parts.append(f"SELECT {STAY}, '' AS prefix, text AS cell FROM {own}")
    missing = ", ".join(map(literal, ["", *codes.missing]))
    db.execute(f"CREATE OR REPLACE TABLE cells AS FROM ({' UNION ALL '.join(parts)}) WHERE cell NOT IN ({missing})")
    if codes.file:
        source.release(db)
    return counted


def _look_up(sources: Sources, codes: Codes) -> Tally:
    db, translate = sources.db, _translator(sources, codes)
    db.execute("CREATE OR REPLACE TABLE meanings (cell TEXT, code TEXT)")
    with db.cursor() as reader:
        reader.execute("SELECT DISTINCT cell FROM cells")
        while chunk := reader.fetchmany(_CELLS_AT_ONCE):
            if pairs := [{"cell": cell, "code": code} for (cell,) in chunk for code in translate(cell)]:
                db.from_arrow(pa.Table.from_pylist(pairs)).insert_into("meanings")
    db.execute(
        f"INSERT INTO found SELECT {STAY}, {literal(codes.type)}, prefix || code FROM cells JOIN meanings USING (cell)"
    )
    counts = "SELECT count(*), count(DISTINCT __person_key) FROM cells"
    owners = f"JOIN (SELECT {STAY}, __person_key FROM stays) USING ({STAY})"
    read, persons = one_row(db, f"{counts} {owners}")
    counted = Tally(read=read, persons={"kept": persons})
    reason = "not in the mapping" if codes.mapping else "no term of the lexicon"
    counted.leave_out(reason, *one_row(db, f"{counts} {owners} WHERE cell NOT IN (SELECT cell FROM meanings)"))
    return counted


def _translator(sources: Sources, codes: Codes) -> Callable[[str], list[str]]:
    lexicon = _lexicon(sources, codes.lexicon) if codes.lexicon else None
    mapped = _mapper(sources.pairs(codes.mapping, "codes.mapping")) if codes.mapping else None

    def translate(cell: str) -> list[str]:
        found = [part.strip() for part in cell.split(codes.separator)] if codes.separator else [cell]
        found = [code for part in found for code in lexicon.find(part)] if lexicon else found
        found = [code for part in found for code in mapped(part)] if mapped else found
        return [code[: codes.length] for code in found if code and code not in codes.missing]

    return translate


def _mapper(pairs: list[tuple[str, str]]) -> Callable[[str], list[str]]:
    """Drug codes often lost their leading zeros on the way. But where a mapping has both, 0412 is not 412."""
    exact, spellings = defaultdict[str, list[str]](list), defaultdict[str, set[str]](set)
    for key, value in pairs:
        exact[key].append(value)
        spellings[_plain(key)].add(key)

    def mapped(code: str) -> list[str]:
        keys = [code] if code in exact else spellings.get(_plain(code), ())
        meanings = {frozenset(exact[key]) for key in keys}
        return sorted(*meanings) if len(meanings) == 1 else []

    return mapped


def _plain(code: str) -> str:
    return code.lstrip("0") if code.isdigit() else code.casefold()


def _lexicon(sources: Sources, name: str) -> Lexicon:
    if name in lexicon_names():
        return built_in(name)
    if not sources.data.has(name):
        raise RawmedError(
            f"codes.lexicon '{name}' is neither built in ({', '.join(lexicon_names())}) nor a table in "
            f"{sources.data.path}. Add one with the columns term and code."
        )
    return Lexicon(sources.pairs(Lookup(file=name, key="term", value="code"), "codes.lexicon"))
