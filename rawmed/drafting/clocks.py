"""Which column is a row's time, and in what unit."""

import math

from rawmed.cohort.headers import ROW
from rawmed.cohort.sql import Database, quoted, scalar
from rawmed.cohort.times import has_only_dates
from rawmed.drafting.columns import ENDS, is_id
from rawmed.drafting.survey import Field, Sheet
from rawmed.spec.tables import MINUTES_PER, TimeUnit

_BOOKKEEPING = (
    r"store|enter|entry|verif|revis|updat|modif|creat|schedul|expir|regist(?!ration)|prior|birth|dob|death|dod|edreg"
)
_PREFERRED = r"chart|event|start|begin|taken|collect|measur|observ|result|admin|given|^in ?(time|date)|onset"
_OFFSET = (
    r"offset$|^(start|stop|end)$|edat$|\bat$"
    r"|^(rel(ative)?|elapsed|event|chart|start|stop|end)? ?(time|t|minutes?|mins?|hours?|hrs|days?|seconds?|secs?)"
    r"( ?(in ?)?(min(ute)?s?|h(ou)?rs?|h|days?|s(ec(ond)?s?)?|ms)| ?(since|from|after|offset).*)?$"
)
_UNITS: dict[TimeUnit, str] = {
    "milliseconds": r"\bms\b|millis",
    "seconds": r"\bs$|\bsec|second",
    "minutes": r"\bmin|minute",
    "hours": r"\bh$|\bhrs?\b|hour",
    "days": r"\bd$|day",
}
_USUAL_MINUTES = 2880  # of a stay, by which a unit with no name is guessed


def offsets_of(sheet: Sheet) -> list[Field]:
    return [own for own in sheet.fields if own.is_number and own.named(_OFFSET) and not is_id(own)]


def timestamps_of(sheet: Sheet) -> list[Field]:
    return [own for own in sheet.fields if own.is_date and own.filled]


def own_time(db: Database, sheet: Sheet, times: list[Field]) -> Field | None:
    """When a thing happened or began, and not when it ended or was written down."""

    def merit(own: Field) -> tuple[float, ...]:
        timed = not (own.is_date and has_only_dates(db, sheet.source, own.name))
        zeros = f"SELECT avg(({quoted(own.name)} = 0)::INT) FROM {sheet.source.view}"
        varies = own.is_date or scalar(db, zeros) < 0.15  # some exports write 0 for a time that is not known
        fits = not own.named(_BOOKKEEPING), not own.named(ENDS)
        return own.filled >= 0.98 * sheet.rows, *fits, timed, varies, own.named(_PREFERRED)

    return max(times, key=merit, default=None)


def counting_up(db: Database, sheet: Sheet, link: Field, taken: list[Field]) -> Field | None:
    """A number with no telling name is a clock if it rises from row to row within each stay."""
    for own in sheet.fields:
        if own.is_number and own.filled == sheet.rows and own.distinct > 5 and own not in taken and not is_id(own):
            cell = quoted(own.name)
            steps = f"SELECT {cell} - lag({cell}) OVER (PARTITION BY {quoted(link.name)} ORDER BY {ROW}) AS step"
            rows = f"(FROM {sheet.source.view} LIMIT 50000)"
            if scalar(
                db, f"SELECT avg((step >= 0)::INT) > 0.99 AND avg((step > 0)::INT) > 0.1 FROM ({steps} FROM {rows})"
            ):
                return own
    return None


def named_unit(own: Field) -> TimeUnit | None:
    return next((unit for unit, pattern in _UNITS.items() if own.named(pattern)), None)


def guessed_unit(db: Database, sheet: Sheet, link: Field, own: Field) -> TimeUnit:
    cell = quoted(own.name)
    spans = f"SELECT max({cell}) - min({cell}) AS span FROM {sheet.source.view} GROUP BY {quoted(link.name)}"
    span = scalar(db, f"SELECT median(span::DOUBLE) FROM ({spans}) WHERE span > 0") or _USUAL_MINUTES
    return min(MINUTES_PER, key=lambda unit: abs(math.log(span * MINUTES_PER[unit] / _USUAL_MINUTES)))
