"""What a column is, whichever table it lies in."""

from rawmed.cohort.sql import Database, number_in, one_row, quoted
from rawmed.drafting.survey import Field, Sheet
from rawmed.privacy.columns import (
    CLINICAL_ID_ENDING,
    HOLDS_TIMES,
    NAMED_LIKE_IDENTIFIER,
    Declaration,
    find_withholding_reason,
    is_named_like_identifier,
)

PERSON = r"patient|person|subject|member|^pat ?(id|no|nr|key)|pid$|^pt ?id|mrn|empi|individual"
VISIT = r"adm|encounter|visit|episode|case|record|hospitali[sz]ation|spell|fall|sejour|opname"
ENDS = r"end|stop|out(?!put|come)|disch|until|finish|entlass|sortie"
STAFF = r"provider|caregiver|staff|user|nurse|doctor|physician|prescriber|clinician|practitioner|cgid|author"
_KINDS = r"(type|item|concept|class|category|status|source|disposition|unit|code|test|variable|param(eter)?|route) ?id$"
_CODES = (
    r"code|\bcd\b|icd|ndc|gsn|loinc|snomed|rxnorm|\batc\b|cpt|drg(?! ?(sev|mort))|seqno"
    r"|type|category|class|gender|sex|location|region"
)
_CALENDAR = r"year|\bdob\b|birth|date$|\bmonth\b"


def is_id(own: Field) -> bool:
    """As against a code, which says what kind of thing something is."""
    return (
        (is_named_like_identifier(own.name, own.sql_type) or own.named(r"(id|key|\bno|\bnr)$"))
        and not own.named(_KINDS)
        and not own.named(CLINICAL_ID_ENDING)
    )


def why_withheld(db: Database, sheet: Sheet, own: Field, persons: int, link: Field | None = None) -> str | None:
    """Only what can be judged safe is learnt."""
    if not own.filled:
        return None
    is_kind = own.whole and own.named(_KINDS) and not own.named(STAFF)
    is_typed = is_kind or (own.is_number and own.named(_CODES) and not is_id(own) and not own.named("zip|post|fips"))
    declaration: Declaration = "typed" if is_typed else "none"
    if reason := find_withholding_reason(db, sheet.source, own.name, declaration, link.name if link else None):
        return reason
    if own.whole and is_id(own):
        return NAMED_LIKE_IDENTIFIER
    if own.named(_CALENDAR) and (own.is_text or (own.high or 0) > 1800 or own.named("birth|dob")):
        return HOLDS_TIMES
    if (
        own.is_text
        and own.distinct > max(20, 0.5 * own.filled)
        and not is_numeric_text(db, sheet, own)
        and not own.named(_CODES)
    ):
        return "most of its cells are unique, like names or free text"
    if (
        own.is_text
        and own.distinct > 0.2 * own.filled
        and own.distinct > persons / 2
        and _words_a_cell(db, sheet, own) > 12
    ):
        return "it is free text"
    return None


def is_code(db: Database, sheet: Sheet, own: Field) -> bool:
    """Whether cells that spell numbers are labels all the same."""
    if own.is_number:
        return own.whole and (own.named(f"{_KINDS}|{_CODES}") or own.distinct == 2)
    if not own.is_text:
        return False
    numbers, padded = _text_shares(db, sheet, own)
    return padded > 0.02 or (numbers > 0 and own.named(_CODES))


def is_numeric_text(db: Database, sheet: Sheet, own: Field) -> bool:
    """Numbers, with a few words or bounds among them."""
    return own.is_text and own.filled > 0 and _text_shares(db, sheet, own)[0] > 0.7


def _text_shares(db: Database, sheet: Sheet, own: Field) -> tuple[float, float]:
    """Of cells that are numbers, and of those that are digits with a leading zero."""
    cells = f"SELECT {quoted(own.name)} AS cell, count({quoted(own.name)}) AS rows FROM {sheet.source.view} GROUP BY 1"
    tests = f"{number_in('cell')} IS NOT NULL", "regexp_full_match(cell, '0[0-9]+')"
    numbers, padded = one_row(
        db, f"SELECT {', '.join(f'sum(rows) FILTER ({t}) / sum(rows)' for t in tests)} FROM ({cells})"
    )
    return numbers or 0, padded or 0


def _words_a_cell(db: Database, sheet: Sheet, own: Field) -> float:
    return float(one_row(db, f"SELECT avg(len(string_split({quoted(own.name)}, ' '))) FROM {sheet.source.view}")[0])
