"""The report's counts of source rows that were kept or left out."""

from rawmed.cohort.ledger import Tally
from rawmed.evaluation.suppression import SUPPRESSED_NOTE

_MIN_ROUNDING_DIGITS, _SIGNIFICANT_DIGITS = 1, 2


def format_attrition(tally: Tally, min_persons: int) -> dict[str, str]:
    """The row count by reason, "kept" first.

    If one is suppressed the others are rounded, or the source's row count would give it by subtraction.
    """
    counts = {"kept": tally.kept, **tally.left_out}
    suppressed = {reason for reason, count in counts.items() if count and tally.persons.get(reason, 0) < min_persons}
    return {
        reason: SUPPRESSED_NOTE if reason in suppressed else _format_count(count, is_rounded=bool(suppressed))
        for reason, count in counts.items()
    }


def _format_count(count: int, is_rounded: bool) -> str:
    if not (is_rounded and count):
        return f"{count:,}"
    step = 10 ** max(_MIN_ROUNDING_DIGITS, len(str(count)) - _SIGNIFICANT_DIGITS)
    return f"about {max(1, round(count / step)) * step:,}"
