"""Repairing or refusing a decoded event (paper Algorithm 1 and D.2).

The constraints come from the protected training split, item by item, so an event that passes them holds no
category, pair or extreme that the privacy rules removed.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

import pyarrow as pa
from pydantic import BaseModel
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extractOne

from rawmed.codecs.verdict import Verdict
from rawmed.cohort.layout import Column, Table
from rawmed.cohort.numbers import NUMBER_PATTERN, is_integer

_NUMBER = re.compile(f" *{NUMBER_PATTERN} *")
_MAX_EDIT_SHARE = 0.5
NO_ITEM = ""


class TextEvent(NamedTuple):
    table: str
    pairs: list[tuple[str, str]]


class Row(NamedTuple):
    verdict: Verdict
    table: int = -1
    cells: tuple[str | None, ...] = ()  # in the order of Table.generated


REFUSED = Row(Verdict.INVALID)


def spells_number(column: Column, text: str) -> bool:
    return column.kind != "category" and _NUMBER.fullmatch(text) is not None


class Allowed(BaseModel):
    """What one column may hold with one item."""

    null: bool = False
    texts: list[str] = []
    span: tuple[float, float] | None = None


class Constraints(BaseModel):
    tables: list[Table]
    allowed: dict[str, dict[str, list[Allowed]]]  # table -> item -> one for each dependent column
    number_characters: dict[str, dict[str, str]]  # table -> column -> the characters that its numbers use

    @classmethod
    def learn(cls, tables: list[Table], rows: dict[str, pa.Table]) -> Self:
        constraints = cls(tables=tables, allowed={}, number_characters={})
        for table in tables:
            cells = rows[table.name]
            keyed = pa.table(
                {"item": cells[table.item].fill_null(NO_ITEM) if table.item else pa.repeat(NO_ITEM, len(cells))}
            )
            allowed = {
                item: [Allowed() for _ in table.dependent] for item in sorted(keyed["item"].unique().to_pylist())
            }
            constraints.allowed[table.name], constraints.number_characters[table.name] = allowed, {}
            for index, column in enumerate(table.dependent):
                pairs = (
                    keyed.append_column("cell", rows[table.name][column.name]).group_by(["item", "cell"]).aggregate([])
                )
                characters = _note_cells(column, index, allowed, pairs.sort_by("cell"))
                constraints.number_characters[table.name][column.name] = characters
        return constraints


def _note_cells(column: Column, index: int, allowed: dict[str, list[Allowed]], pairs: pa.Table) -> str:
    characters: set[str] = set()
    for item, cell in zip(pairs["item"].to_pylist(), pairs["cell"].to_pylist(), strict=True):
        rule = allowed[item][index]
        if cell is None:
            rule.null = True
        elif spells_number(column, cell):
            number = float(cell)
            low, high = rule.span or (number, number)
            rule.span = min(low, number), max(high, number)
            characters.update(cell)
        else:
            rule.texts.append(cell)
    if column.per_stay:
        spans = [rules[index].span for rules in allowed.values()]
        ends = [end for span in spans if span for end in span]
        for rules in allowed.values():
            rules[index].span = rules[index].span and (min(ends), max(ends))
    return "".join(sorted(characters))


class Repairer:
    def __init__(self, constraints: Constraints) -> None:
        self._tables = {
            table.name: (index, table.item, table.dependent, [column.name for column in table.generated])
            for index, table in enumerate(constraints.tables)
        }
        self._allowed = constraints.allowed

    def repair(self, event: TextEvent | None) -> Row:
        if event is None or event.table not in self._tables:
            return REFUSED
        index, item_column, dependent, names = self._tables[event.table]
        if event.pairs and not names:
            return REFUSED
        given = {name if name in names else _nearest(name, names, 1.0): value for name, value in event.pairs}
        by_item = self._allowed[event.table]
        item = given.get(item_column, NO_ITEM) if item_column else NO_ITEM
        known = item if item in by_item else _nearest(item, by_item.keys(), _MAX_EDIT_SHARE)
        if known is None:
            return REFUSED
        cells = [known or None] if item_column else []
        for column, allowed in zip(dependent, by_item[known], strict=True):
            text = given.get(column.name)
            cells.append(None if text is None else _repaired_cell(column, allowed, text))
            if cells[-1] is None and not (text is None and allowed.null):
                return REFUSED
        kept = {(name, cell) for name, cell in zip(names, cells, strict=True) if cell is not None}
        return Row(Verdict.VALID if kept == set(event.pairs) else Verdict.REPAIRED, index, tuple(cells))


def _repaired_cell(column: Column, allowed: Allowed, text: str) -> str | None:
    if text in allowed.texts:
        return text
    if allowed.span:
        number = text if spells_number(column, text) else _cleaned_number(text, has_texts=bool(allowed.texts))
        if spells_number(column, number):
            whole = not is_integer(column.sql_type) or number.lstrip("-").isdigit()
            return number if whole and allowed.span[0] <= float(number) <= allowed.span[1] else None
    return _nearest(text, allowed.texts, _MAX_EDIT_SHARE)


def _cleaned_number(text: str, has_texts: bool) -> str:
    """Mend doubled points and leading zeros, and drop stray letters where the cell can only be a number."""
    text = re.sub(r"\.+", ".", text if has_texts else re.sub(r"[^0-9.-]", "", text))
    return re.sub(r"^(-?)0+(?=[0-9])", r"\1", text)


def _nearest(text: str, choices: Iterable[str], max_share: float) -> str | None:
    match = extractOne(text, list(choices), scorer=Levenshtein.normalized_distance, score_cutoff=max_share)
    return match[0] if match else None
