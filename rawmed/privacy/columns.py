"""Deciding which columns of a source table must not reach a model."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from rawmed.cohort.numbers import is_integer, is_number
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import Database, as_text, is_date, quoted, scalar
from rawmed.privacy.formats import is_snomed_column
from rawmed.privacy.identifiers import IdentifierKind, classify_cells, classify_number_column
from rawmed.privacy.lexicon import has_term, normalize_label
from rawmed.privacy.names import is_vocabulary_text

# How far the spec vouches for a column: not at all, as a stay attribute, or as a code or a measurement.
Declaration = Literal["none", "attribute", "typed"]
HOLDS_TIMES = f"holds {IdentifierKind.DATE}"
IDENTIFIER_REASONS = frozenset(f"holds {kind}" for kind in IdentifierKind)
NAMED_LIKE_IDENTIFIER = "named like an identifier"
_HOLDS_LONG_NUMBERS = "holds long whole numbers, like an identifier"
_IDENTIFIER_WORD = re.compile(r"\b(u?u?id|guid|mrn|ssn|npi|nhs|csn|passport|drivers|licen[cs]e|accession|nbr)\b")
CLINICAL_ID_ENDING = r"(ac|flu|[a-z]{2}[^ps]o|val|lip|morb|cov|pa|liqu|sol|rap|turb|hybr|flacc)id$"
_COMPACT_DATE = re.compile(r"(19|2[0-2])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
_MIN_IDENTIFIER_DIGITS, _MAX_QUANTITY_DIGITS = 6, 8
_SAMPLE_ROWS, _SAMPLE_TEXTS = 100_000, 300


def is_named_like_identifier(column_name: str, sql_type: str) -> bool:
    words = normalize_label(column_name)
    has_id_ending = is_integer(sql_type) and words.endswith("id") and not re.search(CLINICAL_ID_ENDING, words)
    return has_id_ending or bool(_IDENTIFIER_WORD.search(words))


def sample_cells(db: Database, source: Source, column_name: str) -> dict[str, int]:
    """The row counts of the most frequent texts among the column's first cells."""
    cell = quoted(column_name)
    rows = f"SELECT {cell} AS cell FROM {source.view} WHERE {cell} IS NOT NULL LIMIT {_SAMPLE_ROWS}"
    counts = (
        f"SELECT cell, count(*) AS row_count FROM ({rows}) GROUP BY 1 ORDER BY 2 DESC, hash(cell) LIMIT {_SAMPLE_TEXTS}"
    )
    texts = f"SELECT {as_text('cell', source.types[column_name])}, row_count FROM ({counts})"
    return {text: row_count for text, row_count in db.execute(texts).fetchall() if text is not None}


def find_type_problem(sql_type: str) -> str | None:
    if is_date(sql_type) or sql_type.startswith("TIME"):
        return HOLDS_TIMES
    return None if is_number(sql_type) or sql_type in ("VARCHAR", "BOOLEAN") else "its type is not supported"


def find_withholding_reason(
    db: Database, source: Source, column_name: str, declaration: Declaration, link: str | None = None
) -> str | None:
    """Why the column is left null, if it is. `link` is the column that names the stay, in an event table."""
    sql_type = source.types[column_name]
    if (problem := find_type_problem(sql_type)) or sql_type == "BOOLEAN":
        return problem
    row_counts = sample_cells(db, source, column_name)
    reason = classify_column(row_counts, column_name, sql_type, declaration)
    if reason == _HOLDS_LONG_NUMBERS and link and _has_measurement_spread(row_counts):
        return reason if _is_constant_in_stays(db, source, column_name, link) else None
    if reason or declaration == "typed" or not _has_numeric_postcodes(row_counts, column_name):
        return reason
    is_constant = not link or _is_constant_in_stays(db, source, column_name, link)
    return "holds five-digit labels, like postcodes" if is_constant else None


def _is_constant_in_stays(db: Database, source: Source, column_name: str, link: str) -> bool:
    counts = f"SELECT count(DISTINCT {quoted(column_name)}) AS value_count, count({quoted(column_name)}) AS row_count"
    stays = f"{counts} FROM {source.view} GROUP BY {quoted(link)}"
    return bool(scalar(db, f"SELECT coalesce(avg(value_count) < 1.1, true) FROM ({stays}) WHERE row_count > 1"))


def _has_measurement_spread(row_counts: Mapping[str, int]) -> bool:
    """Counters span a narrow range, and the numbers of staff repeat."""
    numbers = [float(text) for text in row_counts]
    is_mostly_distinct = len(numbers) >= 100 and min(row_counts.values()) <= 3
    return is_mostly_distinct and 2 * min(numbers) <= max(numbers) < 2e6


def classify_column(
    row_counts: Mapping[str, int], column_name: str, sql_type: str, declaration: Declaration
) -> str | None:
    """`row_counts` is a sample of the column, by text. No declaration overrides what the values show."""
    if row_counts and {text.casefold() for text in row_counts} <= {"0", "1", "yes", "no", "true", "false"}:
        return None
    if kind := _find_dominant_kind(row_counts, column_name, sql_type):
        return f"holds {kind}"
    if declaration == "typed":
        return None
    if declaration == "none" and is_named_like_identifier(column_name, sql_type):
        return NAMED_LIKE_IDENTIFIER
    location_terms = ("location", "bed") if declaration == "none" else ("location",)
    if has_term(column_name, *location_terms) and not has_term(column_name, "property"):
        return "named like an address or a place"
    if is_named_like_person(row_counts, column_name, sql_type):
        return "named like a person"
    if not is_number(sql_type) or not row_counts:
        return None
    if _compute_row_fraction(row_counts, _COMPACT_DATE.pattern) > 0.9:
        return HOLDS_TIMES
    return _HOLDS_LONG_NUMBERS if has_long_numbers(row_counts, column_name) else None


def _find_dominant_kind(row_counts: Mapping[str, int], column_name: str, sql_type: str) -> IdentifierKind | None:
    """Identifiers in fewer than half of the rows are left to the suppression of single cells."""
    if sql_type != "VARCHAR":
        numbers = sorted(text for text in row_counts if text.isdigit() and len(text) > 2)
        return classify_number_column(numbers, column_name) if 2 * len(numbers) >= len(row_counts) else None
    kind_counts = Counter[IdentifierKind]()
    for kind, row_count in zip(classify_cells(list(row_counts), column_name), row_counts.values(), strict=True):
        if kind and kind != IdentifierKind.AGE:
            kind_counts[kind] += row_count
    return kind_counts.most_common(1)[0][0] if 2 * kind_counts.total() > sum(row_counts.values()) else None


def is_named_like_person(row_counts: Mapping[str, int], column_name: str, sql_type: str) -> bool:
    """Initials and staff numbers have no form of their own: the name says who, and the values are not words."""
    words = normalize_label(column_name)
    if has_term(column_name, "property", "quantity"):
        return False
    if sql_type != "VARCHAR":
        return is_integer(sql_type) and " " not in words and has_term(column_name, "staff") and len(row_counts) > 2
    if has_term(column_name, "personal_name") or (has_term(column_name, "person") and has_term(column_name, "name")):
        return True
    if words not in ("first", "middle", "last", "patient", "signed") and not has_term(column_name, "staff", "relative"):
        return False
    return 2 * sum(map(is_vocabulary_text, row_counts)) <= len(row_counts)


def _compute_row_fraction(row_counts: Mapping[str, int], pattern: str) -> float:
    matching_count = sum(count for text, count in row_counts.items() if re.fullmatch(pattern, text))
    return matching_count / max(1, sum(row_counts.values()))


def has_long_numbers(row_counts: Mapping[str, int], column_name: str) -> bool:
    """Counts and costs are as long as ids, but they are round or their name says what they are."""
    numbers = {text: count for text, count in row_counts.items() if text not in ("0", "-1")}
    if _compute_row_fraction(numbers, rf"-?\d{{{_MIN_IDENTIFIER_DIGITS},}}") < 0.95:
        return False
    is_short = _compute_row_fraction(numbers, rf"-?\d{{1,{_MAX_QUANTITY_DIGITS}}}") > 0.9
    is_quantity = is_short and (has_term(column_name, "quantity") or _compute_row_fraction(numbers, r"-?\d+00") > 0.9)
    return not is_quantity and not (len(numbers) > 1 and is_snomed_column(list(numbers)))


def _has_numeric_postcodes(row_counts: Mapping[str, int], column_name: str) -> bool:
    """A spreadsheet drops a postcode's leading zero, so some may have four digits."""
    return (
        1 < len(row_counts) <= sum(row_counts.values()) / 2
        and _compute_row_fraction(row_counts, r"\d{4,5}") > 0.98
        and _compute_row_fraction(row_counts, r"\d{5}") > 0.45
        and _compute_row_fraction(row_counts, r"\d+0") < 0.7
        and not has_term(column_name, "code", "quantity")
    )
