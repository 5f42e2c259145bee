"""Removing identifiers from dictionary tables, whose cells no person count protects."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from rawmed.cohort.layout import DictionaryTable
from rawmed.privacy.columns import classify_column, is_named_like_person
from rawmed.privacy.identifiers import IdentifierKind, classify_cells
from rawmed.privacy.lexicon import has_term


def redact_dictionary(rows: pa.Table, dictionary: DictionaryTable) -> pa.Table:
    """`rows` with null in each label that has an identifier, and in all of any other column that has one.

    One identifier in a column of remarks makes it likely that others went undetected. A public dictionary is published
    already, so it loses only the detected cells, and keeps its dates.
    """
    for index, name in enumerate(rows.column_names):
        column = rows[name]
        if name in (dictionary.key, *dictionary.also.values()) or column.null_count == len(column):
            continue
        if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            is_withheld = not (dictionary.public and pa.types.is_temporal(column.type))
            column = pa.nulls(len(rows), column.type) if is_withheld else column
        else:
            texts = column.cast(pa.string())
            identifiers = _find_identifiers(texts, name, pa.types.is_string(column.type), dictionary)
            is_identifier = pc.is_in(texts, pa.array(identifiers, pa.string()))
            column = pc.if_else(is_identifier, pa.scalar(None, column.type), column)
        rows = rows.set_column(index, name, column)
    return rows


def _find_identifiers(texts: pa.ChunkedArray, name: str, is_text: bool, dictionary: DictionaryTable) -> list[str]:
    row_counts, is_label = Counter(texts.drop_null().to_pylist()), name == dictionary.label
    sql_type = "VARCHAR" if is_text else "BIGINT"
    if not is_text:
        is_withheld = classify_column(row_counts, name, sql_type, "typed") or has_term(name, "staff", "person")
        return list(row_counts) if is_withheld else []
    is_private_detail = not (is_label or dictionary.public)
    if is_named_like_person(row_counts, name, sql_type) or (is_private_detail and has_term(name, "remark", "location")):
        return list(row_counts)
    harmless_kinds = (None, IdentifierKind.AGE, *[IdentifierKind.DATE] * dictionary.public)
    kinds = classify_cells(list(row_counts), name)
    identifiers = [text for text, kind in zip(row_counts, kinds, strict=True) if kind not in harmless_kinds]
    return list(row_counts) if is_private_detail and len(identifiers) > 0.001 * len(row_counts) else identifiers
