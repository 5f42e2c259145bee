"""What counts as a number, in a column's type and in a cell's text."""

# A leading zero marks a code, not a number.
NUMBER_PATTERN = r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
_INTEGER_TYPES = {f"{sign}{kind}" for sign in ("", "U") for kind in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")}


def is_integer(sql_type: str) -> bool:
    return sql_type in _INTEGER_TYPES


def is_number(sql_type: str) -> bool:
    return is_integer(sql_type) or sql_type.startswith(("DOUBLE", "FLOAT", "DECIMAL"))


def figure_in(text: str) -> float:
    """The number in a cell, or NaN. A bound such as `> 89` counts as its figure."""
    try:
        return float(text.strip("<>=+ "))
    except ValueError:
        return float("nan")
