"""Comparisons such as `age >= 65`. They are parsed here and never handed to SQL as text."""

import re
from typing import NamedTuple

_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(<=|>=|!=|==|=|<|>)\s*([^\s<>=].*?)\s*")


class Condition(NamedTuple):
    column: str
    operator: str
    operand: str
    quoted: bool  # quoted text is never taken for a number or a column


def parse_condition(text: str) -> Condition:
    match = _CONDITION.fullmatch(text)
    if not match:
        raise ValueError(f"'{text}' is not a comparison; write it like \"age >= 65\" or \"unit = 'MICU'\"")
    column, operator, operand = match.groups()
    quoted = len(operand) >= 2 and operand[0] == operand[-1] and operand[0] in "'\""
    return Condition(column, operator.replace("==", "="), operand[1:-1] if quoted else operand, quoted)


def redact_condition(text: str) -> str:
    """For text that is shared. The value that a `!=` excludes can be one person's, such as a record number."""
    condition = parse_condition(text)
    return f"{condition.column} != [withheld]" if condition.operator == "!=" else text
