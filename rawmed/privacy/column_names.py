"""Detecting column names that are real data: a file's first record, or the people that a table was pivoted by."""

import re
from collections.abc import Sequence

from rawmed.privacy.identifiers import IdentifierKind, classify_text
from rawmed.privacy.lexicon import has_term
from rawmed.privacy.names import find_name_cells, is_vocabulary_text

_VALUE = re.compile(r"[<>=+(\[-]* ?[.,]?\d[\d .,:/+TZ%)\]eE-]*|(?i:n/?a|nan|null|none|\\n|\?|-|true|false)")
_PERSON_NUMBER = re.compile(r"(?i)(patient|pat|pt|p|subject|person|mrn|case)[ _-]?\d{3,}")
_HEADER_TERMS = "staff", "person", "name", "site", "sex", "property", "quantity", "code", "age", "remark"


def is_record(names: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether `names` is one more row like `rows`, the lines below it, and not their header."""
    rows = [row for row in rows if len(row) == len(names) and list(row) != list(names)]
    if list(names) in ([str(index + start) for index in range(len(names))] for start in (0, 1)):
        return False  # a data frame's default labels
    columns = [(name, [row[index] for row in rows if row[index]]) for index, name in enumerate(names) if name]
    matches = [
        _matches_cells(name, cells)
        for name, cells in columns
        if sum(any(map(str.isdigit, cell)) for cell in cells) > len(cells) / 2
    ]
    if matches:  # a table pivoted by hour or by item code still names its first column
        return matches[0] and 2 * sum(matches) > len(matches)
    if not rows:
        return any(_VALUE.fullmatch(name) for name in names[:2])
    return any(name in cells for name, cells in columns)


def _matches_cells(name: str, cells: Sequence[str]) -> bool:
    if _VALUE.fullmatch(name):
        return True
    if not any(map(str.isdigit, name)):
        return False
    is_hash = len(name) >= 16 and all(len(cell) == len(name) for cell in cells)
    return is_hash or _get_shape(name) in map(_get_shape, cells)


def _get_shape(text: str) -> str:
    return re.sub(r"[A-Z]+", "A", re.sub(r"[a-z]+", "a", re.sub(r"\d+", "9", text)))


def find_identifier_header(names: Sequence[str]) -> tuple[int, IdentifierKind] | None:
    """The index of the first column whose name contains an identifier, and its kind."""
    for index, name in enumerate(names):
        kind = classify_text(name) or classify_text(name.replace("_", " "))
        if kind and kind != IdentifierKind.AGE:
            return index, kind
    if (
        len(numbered := [index for index, name in enumerate(names) if _PERSON_NUMBER.fullmatch(name)])
        > len(names) * 0.8
    ):
        return numbered[0], IdentifierKind.NUMBER
    indices = [
        index
        for index, name in enumerate(names)
        if name and not name[0].islower() and not has_term(name, *_HEADER_TERMS) and not is_vocabulary_text(name)
    ]
    if len(indices) < max(2, len(names) / 3):
        return None
    name_mask = find_name_cells([names[index] for index in indices], "", min_score=0.45)
    return (indices[name_mask.index(True)], IdentifierKind.NAME) if any(name_mask) else None
