"""Detecting ages, which are top-coded at 90 years."""

import re
from functools import cache

import numpy as np
from numpy.typing import NDArray

from rawmed.privacy.lexicon import build_pattern, compile_terms, has_term, normalize_label

MAX_AGE_YEARS = 90
_MAX_PLAUSIBLE_YEARS = 115
_MIN_PLACEHOLDER_YEARS = 250  # MIMIC-III writes about 300 for an age over 89, and other sources 999
_UNITS_PER_YEAR = {
    "years": 1,
    "months": 12,
    "weeks": 365.25 / 7,
    "days": 365.25,
    "hours": 8766,
    "minutes": 525_960,
    "seconds": 31_557_600,
}
_UNINFORMATIVE_LABEL = re.compile(
    r"(?!o2$)([a-z]|col(umn)?|var(iable)?|field|feld|attr(ibute)?|feat(ure)?)? ?\d+|[a-z]"
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
_POSSIBLE_OLD_AGE = re.compile(r"(?<![\d.,])0?(9\d|1[01]\d)(?!\d)")


def get_age_limit(label: str, numbers: NDArray[np.float64], is_declared: bool = False) -> float | None:
    """90 years in the unit of `numbers`, or None if they are not ages. `label` is a column name or an item."""
    numbers = numbers[np.isfinite(numbers)]
    if is_declared or is_age_label(label):
        unit = _find_named_unit(label) or _infer_unit(numbers)
        return float(np.floor(MAX_AGE_YEARS * _UNITS_PER_YEAR[unit]))
    is_uninformative = _UNINFORMATIVE_LABEL.fullmatch(normalize_label(label))
    return MAX_AGE_YEARS if is_uninformative and _has_age_distribution(numbers) else None


def is_age_label(label: str) -> bool:
    return has_term(label, "age") and not has_term(label, "not_age")


def _find_named_unit(label: str) -> str | None:
    # "day" in `age_on_day_of_admission` is a time point, and not the unit.
    words = re.sub(r"\b(at|on|first|last|index|admission) (day|week|month|hour)\b", "", normalize_label(label))
    words = re.sub(r"\bage(in)?|[年龄齢齡]", " ", words)
    return next((unit for unit in _UNITS_PER_YEAR if compile_terms(unit).search(words)), None)


def _infer_unit(numbers: NDArray[np.float64]) -> str:
    """The largest unit in which `numbers` are human ages. Weeks would be confused with children's ages in days."""
    for unit in ("years", "months", "days", "hours", "minutes"):
        years = numbers / _UNITS_PER_YEAR[unit]
        too_high = years[years > _MAX_PLAUSIBLE_YEARS]
        error_count = np.count_nonzero(too_high < _MIN_PLACEHOLDER_YEARS)
        if error_count <= max(1, 0.02 * len(years)) and len(too_high) <= 0.4 * len(years):
            return unit
    return "seconds"


def _has_age_distribution(numbers: NDArray[np.float64]) -> bool:
    """Adults' ages reach lower than weights and vital signs do, and are not round as settings and scores are."""
    if len(numbers) < 30 or np.mean(numbers % 5 == 0) > 0.4:
        return False
    low, high = np.quantile(numbers, [0.05, 1])
    return bool(numbers.min() >= 14 and low <= 40 and MAX_AGE_YEARS < high <= 110 and numbers.std() >= 12)


@cache
def _compile_age_in_text() -> re.Pattern[str]:
    # One-letter units count only when they touch the number, as in `95y`.
    unit = rf"(?:[ -]?(?![yj]\b|an\b|ar\b|let\b|lat\b){build_pattern('years')}|[yj]\b| ?y[/.]o\b|-?jahrig)"
    number = r"(?<![a-z\d.,])0?(?P<{}>9\d|1[01]\d)(?:[.,]\d+)?(?!\d)"
    prefix = rf"{build_pattern('age')}[ :=]*(?:of |de |von )?"
    other_unit = build_pattern("months", "weeks", "days", "hours")
    return re.compile(rf"{number.format('before')}{unit}|{prefix}{number.format('after')}(?! ?{other_unit})")


def contains_old_age(text: str, column_name: str) -> bool:
    """Whether normalized `text` tells an age over 90 years. Top-coded forms, such as `> 89` or `90-100`, do not."""
    if is_age_label(column_name) and (numbers := [float(n.replace(",", ".")) for n in _NUMBER.findall(text)]):
        unit = _find_named_unit(text) or _find_named_unit(column_name)
        if unit is None and numbers[0] > _MAX_PLAUSIBLE_YEARS:
            return False  # a code, or an unknown unit
        years = [number / _UNITS_PER_YEAR[unit or "years"] for number in numbers]
        is_narrow_range = len(years) == 2 and years[0] >= MAX_AGE_YEARS and years[0] < years[1] < 99
        return years[0] >= MAX_AGE_YEARS + 1 or is_narrow_range
    if not _POSSIBLE_OLD_AGE.search(text):
        return False
    matches = _compile_age_in_text().finditer(text)
    return any(
        int(match["before"] or match["after"]) > MAX_AGE_YEARS
        and not re.search(r"\b([1-8]?\d|90) ?(-|to) ?$", text[: match.start()])
        for match in matches
    )
