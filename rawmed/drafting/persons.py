"""Inferring the person key from how the candidates' values repeat."""

import re
from typing import NamedTuple

from rawmed.cohort.sql import Database, one_row, quoted, scalar
from rawmed.drafting.columns import PERSON, STAFF, VISIT, is_id
from rawmed.drafting.survey import Field, Sheet
from rawmed.privacy.columns import has_long_numbers, sample_cells
from rawmed.privacy.identifiers import IdentifierKind, classify_cells
from rawmed.privacy.lexicon import compile_terms, has_term, normalize_label

_MIN_FILLED_FRACTION = 0.9  # a stay with no person id is left out
_MIN_PURITY = 0.9
_SEX_VALUES = frozenset({"f", "m", "w", "female", "male", "男", "女"})
_PERSONAL_KINDS = IdentifierKind.NUMBER, IdentifierKind.NAME, IdentifierKind.EMAIL


class PersonKey(NamedTuple):
    name: str | None
    doubt: str | None = None


class _Candidate(NamedTuple):
    name: str
    sheet: Sheet
    field: Field
    is_named: bool  # its name or its table says that it is a person's id


def infer_person_key(
    db: Database, columns: dict[str, tuple[Sheet, Field]], stay_id: Field, person_links: list[Field]
) -> PersonKey:
    """The coarsest grouping of the stays that is still a person, and not a site or a clinician.

    `columns` are those of the stays and their parents. `person_links` refer to a table of persons.
    """
    candidates = [
        _Candidate(name, sheet, field, field in person_links or _is_named_person_id(field))
        for name, (sheet, field) in columns.items()
        if field.whole and field.distinct >= max(2, 0.01 * _count_stays(sheet, stay_id))
    ]
    filled = [entry for entry in candidates if entry.field.filled >= _MIN_FILLED_FRACTION * entry.sheet.rows]
    best = min((entry for entry in filled if entry.is_named), key=lambda entry: entry.field.distinct, default=None)
    doubt = None
    for entry in sorted(filled, key=lambda entry: -entry.field.distinct):
        is_coarser = entry.field.distinct < min(entry.field.filled, _count_stays(entry.sheet, stay_id))
        if not is_coarser or (best and entry.field.distinct >= best.field.distinct):
            continue
        if not _has_person_repeats(db, entry, stay_id, has_named_rival=bool(best and best.is_named)):
            continue
        if best is None or _is_determined_by(db, entry, best):
            best, doubt = entry, f"'{entry.name}' is taken for the person's id, because of how its values repeat."
        else:
            doubt = f"'{best.name}' is taken for the person's id, but '{entry.name}' also repeats like one."
    sparse = [entry.name for entry in candidates if entry.is_named and entry not in filled]
    if best is None and sparse:
        doubt = f"'{sparse[0]}' could be the person's id, but too many stays lack it. If it is, set `person`."
    return PersonKey(best.name if best else None, doubt)


def _count_stays(sheet: Sheet, stay_id: Field) -> int:
    return stay_id.distinct if stay_id in sheet.fields else sheet.rows


def _is_named_person_id(field: Field) -> bool:
    if field.named(f"{VISIT}|stay|{STAFF}") and not field.named("medical ?record"):
        return False
    if has_term(field.name, "staff", "relative", "property", "quantity"):
        return False
    is_person = field.named(PERSON) or has_term(field.name, "person")
    is_bare = field.named(f"^({PERSON})$") or bool(compile_terms("person").fullmatch(normalize_label(field.name)))
    return is_person and (is_id(field) or (is_bare and field.distinct >= 20) or has_term(field.name, "id"))


def _has_person_repeats(db: Database, entry: _Candidate, stay_id: Field, has_named_rival: bool) -> bool:
    field = entry.field
    row_counts = sample_cells(db, entry.sheet.source, field.name)
    kinds = classify_cells(list(row_counts), field.name)
    is_personal = sum(kind in _PERSONAL_KINDS for kind in kinds) > 0.8 * len(kinds)
    if has_term(field.name, "staff", "relative", "code", "quantity") or field.named(STAFF):
        return False
    if IdentifierKind.NAME in kinds and (has_named_rival or not all(" " in text for text in row_counts)):
        return False  # different persons share a name
    if not is_personal and (has_term(field.name, "site", "bed", "location") or IdentifierKind.ADDRESS in kinds):
        return False
    if not (is_personal or is_id(field) or _has_id_values(db, entry, row_counts)):
        return False
    stays_per_value = min(field.filled, _count_stays(entry.sheet, stay_id)) / field.distinct
    if field.named(VISIT) and not is_personal:  # an admission's id stands in only for want of a person's
        return not has_named_rival and stays_per_value <= 2
    purity = _compute_sex_purity(db, entry)
    if purity is not None and purity >= _MIN_PURITY:
        return True
    is_national = kinds.count(IdentifierKind.NUMBER) > 0.8 * len(kinds)
    return stays_per_value <= (20 if is_national else 2 if has_named_rival else 8)


def _has_id_values(db: Database, entry: _Candidate, row_counts: dict[str, int]) -> bool:
    """Measurements repeat too, but no more often than their neighbours occur, and they leave gaps in their range."""
    field = entry.field
    if field.is_text:
        id_count = sum(bool(re.fullmatch(r"[\w-]*\d{3}[\w-]*|[\da-fA-F-]{12,}", text)) for text in row_counts)
        return id_count > 0.95 * len(row_counts) and min(map(len, row_counts)) >= 5
    if field.low is None or field.high is None:
        return False
    if has_long_numbers(row_counts, field.name) and len(f"{field.low:.0f}") == len(f"{field.high:.0f}") > 6:
        return True
    if field.distinct >= 150 and field.distinct >= 0.8 * (field.high - field.low + 1) and field.low > 0:
        return True
    counts = f"SELECT {quoted(field.name)}::HUGEINT AS number, count(*) AS n FROM {entry.sheet.source.view} GROUP BY 1"
    equal_pairs, adjacent_pairs, round_fraction = one_row(
        db,
        f"""SELECT sum(a.n * (a.n - 1)), coalesce(sum(a.n * b.n), 0), avg((a.number % 5 = 0)::INT)
            FROM ({counts}) a LEFT JOIN ({counts}) b ON b.number = a.number + 1 WHERE a.number IS NOT NULL""",
    )
    return bool(field.low >= 10_000 and round_fraction < 0.5 and equal_pairs > 5 * adjacent_pairs + 10)


def _compute_sex_purity(db: Database, entry: _Candidate) -> float | None:
    """The fraction of repeat rows that have their group's most frequent sex. None if the table has no sex."""
    view = entry.sheet.source.view
    for field in (field for field in entry.sheet.fields if 2 <= field.distinct <= 4):
        values = {text.casefold() for text in sample_cells(db, entry.sheet.source, field.name)}
        if has_term(field.name, "sex") or len(values & _SEX_VALUES) == 2:
            pairs = (
                f"SELECT {quoted(entry.field.name)} AS key, count(*) AS n FROM {view} GROUP BY 1, {quoted(field.name)}"
            )
            groups = f"SELECT max(n) AS top, sum(n) AS total FROM ({pairs}) WHERE key IS NOT NULL GROUP BY key"
            return float(scalar(db, f"SELECT coalesce(sum(top - 1) / nullif(sum(total - 1), 0), 1) FROM ({groups})"))
    return None


def _is_determined_by(db: Database, coarse: _Candidate, fine: _Candidate) -> bool:
    """Whether grouping by `coarse` keeps together all that `fine` groups."""
    if coarse.sheet is not fine.sheet:
        return coarse.sheet.rows <= fine.sheet.rows  # a parent's column
    fine_cell, coarse_cell = quoted(fine.field.name), quoted(coarse.field.name)
    pair_count = f"SELECT count(DISTINCT ({fine_cell}, {coarse_cell})) FROM {fine.sheet.source.view}"
    return bool(scalar(db, f"{pair_count} WHERE {fine_cell} IS NOT NULL") <= 1.02 * fine.field.distinct)
