"""The CSV dialect that rawmed writes. Given the schema, decoding is the exact inverse of encoding.

Text is always quoted, so only an unquoted empty field is null.
"""

import json
from collections.abc import Iterator
from datetime import time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

# A spreadsheet runs a cell that starts with = or @, or with a sign and then more than a number or plain words.
_FORMULA = r"(?s)^\s*[=@]|^[\t\r]|^\s*[+-].*[-+*/^&=<>(!|]"
_SIGNED_NUMBER = r"^[+-]?[0-9.]+[eE][+-][0-9]+$|^[+-]+$|^\+/-$"
_BLOCK_BYTES = 16 * 2**20


def encode_header(schema: pa.Schema) -> bytes:
    return _serialize_table(pa.schema((name, pa.string()) for name in _escape_names(schema)).empty_table(), True)


def encode_rows(rows: pa.Table) -> bytes:
    return _serialize_table(pa.table(list(map(_encode_column, rows.columns)), names=rows.column_names), False)


def decode_table(file: pa.NativeFile, schema: pa.Schema) -> pa.Table:
    """A numeric column of `schema` that holds text is decoded as text, as a dictionary's key column may."""
    try:
        return pa.concat_tables([schema.empty_table(), *decode_rows(file, schema)])
    except pa.ArrowInvalid:
        texts = pa.concat_tables(decode_rows(file, pa.schema((name, pa.string()) for name in schema.names)))
        fields = [field.with_type(_resolve_type(texts[field.name], field.type)) for field in schema]
        return pa.concat_tables(decode_rows(file, pa.schema(fields)))


def decode_rows(file: pa.NativeFile, schema: pa.Schema, block_bytes: int = _BLOCK_BYTES) -> Iterator[pa.Table]:
    """Raises ValueError if `file` does not have the columns and types of `schema`."""
    header = encode_header(schema)
    if file.read_at(len(header), 0) != header:
        raise ValueError("The CSV header does not match the schema.")
    types = {field.name: pa.string() if _is_encoded_as_text(field.type) else field.type for field in schema}
    for block in _split_blocks(file, len(header), block_bytes):
        rows = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=schema.names, block_size=len(block) + 1),
            csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=types, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
            ),
        )
        yield pa.table(list(map(_decode_column, rows.columns, schema.types)), schema=schema)


def _resolve_type(texts: pa.ChunkedArray, data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        try:
            texts.cast(data_type)
        except pa.ArrowInvalid:
            return pa.string()
    return data_type


def _split_blocks(file: pa.NativeFile, offset: int, block_bytes: int) -> Iterator[bytes]:
    """Blocks of whole rows. Arrow's own splitting drops the LF of a quoted CRLF that straddles two blocks."""
    while block := file.read_at(block_bytes, offset):
        end = block.rfind(b"\n") + 1
        is_quoted = block.count(b'"', 0, end) % 2
        while is_quoted:
            previous_end, end = end, block.rfind(b"\n", 0, end - 1) + 1
            is_quoted ^= block.count(b'"', end, previous_end) % 2
        if end:
            yield block[:end]
            offset += end
        elif len(block) < block_bytes:
            raise ValueError("The last CSV row is incomplete.")
        else:
            block_bytes *= 2


def _serialize_table(rows: pa.Table, include_header: bool) -> bytes:
    sink = pa.BufferOutputStream()
    csv.write_csv(rows, sink, csv.WriteOptions(include_header=include_header))
    return bytes(sink.getvalue())


def _is_text(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def _is_binary(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type))


def _is_encoded_as_text(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_nested(data_type) or _is_binary(data_type))


def _encode_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        texts = [None if cell is None else json.dumps(cell, default=_encode_leaf) for cell in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())
    if _is_binary(column.type):
        return pa.chunked_array([[None if c is None else _encode_leaf(c) for c in column.to_pylist()]], pa.string())
    if pa.types.is_timestamp(column.type):
        # Spreadsheets do not parse a fraction of a second, so a fraction of zero is omitted.
        texts = column.cast(pa.timestamp(column.type.unit, column.type.tz and "UTC")).cast(pa.string())
        return pc.replace_substring_regex(texts, r"\.0+(Z?)$", r"\1")
    return _escape_formulas(column) if _is_text(column.type) else column


def _encode_leaf(value: Any) -> str:
    """Hexadecimal cannot start a formula, unlike Base64."""
    return value.hex() if isinstance(value, bytes) else str(value)


def _decode_column(column: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray:
    if _is_encoded_as_text(data_type):
        parse = json.loads if pa.types.is_nested(data_type) else str
        cells = [None if text is None else _decode_value(parse(text), data_type) for text in column.to_pylist()]
        return pa.chunked_array([cells], data_type)
    return _unescape_formulas(column) if _is_text(data_type) else column


def _decode_value(value: Any, data_type: pa.DataType) -> Any:
    """The Python value of type `data_type` for a parsed JSON value."""
    if value is None:
        return None
    if pa.types.is_struct(data_type):
        return {field.name: _decode_value(value[field.name], field.type) for field in data_type}
    if pa.types.is_map(data_type):
        return [(_decode_value(k, data_type.key_type), _decode_value(v, data_type.item_type)) for k, v in value]
    if pa.types.is_nested(data_type):
        return [_decode_value(element, data_type.value_type) for element in value]
    if _is_binary(data_type):
        return bytes.fromhex(value)
    if pa.types.is_time(data_type):
        return time.fromisoformat(value)
    return pa.scalar(value).cast(data_type).as_py() if isinstance(value, str) else value


def _escape_names(schema: pa.Schema) -> list[str]:
    return list(_escape_formulas(pa.chunked_array([schema.names], pa.string())).to_pylist())


def _match_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Leading apostrophes are ignored, so that `'=1` is escaped too and stays distinct from the escaped `=1`."""
    texts = pc.utf8_ltrim(cells, "'")
    return pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _SIGNED_NUMBER))


def _escape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(_match_formulas(cells), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def _unescape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(_match_formulas(cells), pc.replace_substring_regex(cells, "^'", "", max_replacements=1), cells)
