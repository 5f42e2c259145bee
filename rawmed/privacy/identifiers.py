"""Detecting identifiers in text cells."""

import re
from collections.abc import Sequence
from enum import StrEnum

from rawmed.privacy import formats, names
from rawmed.privacy.ages import contains_old_age
from rawmed.privacy.lexicon import strip_diacritics

_MAX_COLUMN_SAMPLE = 2000
_DIGIT = re.compile(r"\d")
_FOUR_DIGITS = re.compile(r"\d(?:\D{0,3}\d){3}")
_PLAIN_NUMBER = re.compile(r"[<>=+-]* ?(?:\d{1,7}(?:\.\d*)?|\d*\.\d+)")


class IdentifierKind(StrEnum):
    """The values complete the sentence "The column holds ..."."""

    NAME = "names of people"
    EMAIL = "e-mail addresses"
    PHONE = "phone numbers"
    ADDRESS = "postcodes or addresses"
    NUMBER = "national, insurance or record numbers"
    DATE = "dates or times"
    AGE = "ages over 89"


def find_identifier_cells(texts: Sequence[str], column_name: str) -> list[bool]:
    """Whether each distinct text of a column contains an identifier, however many persons share the text."""
    return [kind is not None for kind in classify_cells(texts, column_name)]


def classify_cells(texts: Sequence[str], column_name: str) -> list[IdentifierKind | None]:
    """The identifier in each distinct text, judged on the text itself and on the column as a whole."""
    kinds = [classify_text(text, column_name) for text in texts]
    name_mask = names.find_name_cells(texts, column_name)
    kinds = [kind or (IdentifierKind.NAME if is_name else None) for kind, is_name in zip(kinds, name_mask, strict=True)]
    digit_mask = [bool(_DIGIT.search(text)) for text in texts]
    with_digits = sorted(text.strip() for text, has_digit in zip(texts, digit_mask, strict=True) if has_digit)
    if len(with_digits) >= 0.5 * len(texts) and (column_kind := classify_number_column(with_digits, column_name)):
        return [kind or (column_kind if has_digit else None) for kind, has_digit in zip(kinds, digit_mask, strict=True)]
    if len(texts) <= _MAX_COLUMN_SAMPLE and not any(name_mask) and names.is_town_column(texts):
        return [kind or IdentifierKind.ADDRESS for kind in kinds]
    return kinds


def classify_number_column(texts: Sequence[str], column_name: str) -> IdentifierKind | None:
    """The format that nearly all of `texts` have."""
    if formats.is_postcode_column(texts, column_name):
        return IdentifierKind.ADDRESS
    if formats.is_national_number_column(texts, column_name):
        return IdentifierKind.NUMBER
    return IdentifierKind.PHONE if formats.is_phone_column(texts, column_name) else None


def classify_text(text: str, column_name: str = "") -> IdentifierKind | None:
    """The identifier that `text` contains, on its own evidence."""
    text = strip_diacritics(text)
    lowercase = text.casefold()
    has_digit = _DIGIT.search(text)
    if has_digit and contains_old_age(lowercase, column_name):
        return IdentifierKind.AGE
    if _PLAIN_NUMBER.fullmatch(text):
        return None
    if ("@" in text or "at" in text) and formats.EMAIL.search(text):
        return IdentifierKind.EMAIL
    if _FOUR_DIGITS.search(text):
        if formats.find_national_numbers(text):
            return IdentifierKind.NUMBER
        if formats.find_phone_numbers(text):
            return IdentifierKind.PHONE
        if formats.contains_labelled_number(lowercase):
            return IdentifierKind.NUMBER
    if has_digit and formats.contains_date(lowercase):
        return IdentifierKind.DATE
    if has_digit and formats.contains_address(text):
        return IdentifierKind.ADDRESS
    return IdentifierKind.NAME if names.contains_name(text) else None
