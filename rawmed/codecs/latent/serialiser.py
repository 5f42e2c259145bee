"""Events as text: the table's name, then the name and value of each filled column (paper 3.1)."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rawmed.codecs.distinct import factorise
from rawmed.codecs.latent.vocabulary import END, NO_PLACE, Kind, Vocabulary, spell_number
from rawmed.cohort.layout import Column, Table
from rawmed.tables.constraints import TextEvent, spells_number


class TokenisedEvents(NamedTuple):
    tokens: NDArray[np.int32]  # [events, length]
    places: NDArray[np.int8]
    full_lengths: NDArray[np.int64]  # tokens that each event would need; pairs past `length` are left out


def text_columns(table: Table) -> list[Column]:
    """Numbers go last: their lengths vary, and everything after one shifts."""
    return sorted(table.generated, key=lambda column: column.kind != "category" and column.scored_as_number)


def texts_to_learn(table: Table, rows: pa.Table) -> Counter[tuple[Kind, str]]:
    """The names and text cells of a table's training rows, with their counts."""
    texts = Counter({(Kind.TABLE, table.name): rows.num_rows + 1})
    for column in text_columns(table):
        texts[Kind.COLUMN, column.name] += rows.num_rows + 1
        for entry in rows[column.name].value_counts().to_pylist():
            if entry["values"] is not None and not spells_number(column, entry["values"]):
                texts[Kind.VALUE, entry["values"]] += entry["counts"]
    return texts


def value_tokens(vocabulary: Vocabulary, column: Column, text: str) -> tuple[list[int], list[int]]:
    if spells_number(column, text):
        return spell_number(text)
    tokens = list(vocabulary.tokens(Kind.VALUE, text))
    return tokens, [NO_PLACE] * len(tokens)


def serialise(vocabulary: Vocabulary, table: Table, rows: pa.Table, length: int) -> TokenisedEvents:
    """As in the paper, the first pair that does not fit is left out, and so is every later one."""
    count = rows.num_rows
    tokens, places = np.zeros((count, length), np.int32), np.zeros((count, length), np.int8)
    cursor, needed = np.zeros(count, np.int64), np.ones(count, np.int64)
    for index, spans in _spans(vocabulary, table, rows):
        sizes = np.array([len(span) for span, _ in spans], np.int64)
        needed += sizes[index]
        written = np.where(needed <= length, sizes[index], 0)
        events = np.repeat(np.arange(count), written)
        inside = np.arange(len(events)) - np.repeat(written.cumsum() - written, written)
        source = (sizes.cumsum() - sizes)[index[events]] + inside
        for target, part in ((tokens, 0), (places, 1)):
            flat = np.array([value for span in spans for value in span[part]], target.dtype)
            target[events, cursor[events] + inside] = flat[source]
        cursor += written
    tokens[np.arange(count), cursor], places[np.arange(count), cursor] = END, NO_PLACE
    return TokenisedEvents(tokens, places, needed)


def _spans(
    vocabulary: Vocabulary, table: Table, rows: pa.Table
) -> Iterator[tuple[NDArray[np.int64], list[tuple[list[int], list[int]]]]]:
    """For the table's name and then each column: every row's index into the distinct (tokens, places) spans."""
    name = list(vocabulary.tokens(Kind.TABLE, table.name))
    yield np.zeros(rows.num_rows, np.int64), [(name, [NO_PLACE] * len(name))]
    for column in text_columns(table):
        name = list(vocabulary.tokens(Kind.COLUMN, column.name))
        index, values = factorise(rows[column.name])
        spelt = [([], []) if value is None else value_tokens(vocabulary, column, value) for value in values]
        yield index, [(name + span, [NO_PLACE] * len(name) + places) if span else ([], []) for span, places in spelt]


def parse(vocabulary: Vocabulary, tokens: list[int], kinds: list[int]) -> TextEvent | None:
    """Cut decoded tokens into a table's name and column-value pairs, or None if they are not of that form."""
    ends = [sequence.index(end) for sequence, end in ((tokens, END), (kinds, Kind.END)) if end in sequence]
    if not ends:
        return None
    found, texts = [], []
    for kind, span in groupby(zip(kinds[: min(ends)], tokens, strict=False), key=itemgetter(0)):
        found.append(kind)
        texts.append(vocabulary.text([token for _, token in span]))
    if found != [Kind.TABLE, *[Kind.COLUMN, Kind.VALUE] * (len(found) // 2)]:
        return None
    return TextEvent(texts[0], list(zip(texts[1::2], texts[2::2], strict=True)))
