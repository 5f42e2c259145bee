"""Drawing the simulated cohort. A hidden severity drives how often tests are ordered, their values and the drugs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import expit, logit

from rawmed.simulation.catalogue import (
    FIRST_ITEM_ID,
    INFUSIONS,
    LABS,
    MEDICATIONS,
    PANELS,
    RESPONSES,
    Lab,
    Medication,
)

_SPAN = (-60, 840)  # minutes: events also fall on both sides of a 12 h window
_UNITS = ("MICU", "SICU", "CCU", "Neuro ICU")
_FIRST_STAY_ID, _FIRST_ADMISSION_ID, _FIRST_PERSON_ID = 30_000_000, 20_000_000, 10_000_000
_IDS_PER_SEED = 10**8  # cohorts of different seeds share no id
_ROWS_PER_STAY = 1000  # ids set aside


class _Stays(NamedTuple):
    number: NDArray[np.int64]
    start: NDArray[np.datetime64]
    severity: NDArray[np.float64]
    trend: NDArray[np.float64]
    weight: NDArray[np.float64]

    def severity_at(self, stay: NDArray[np.int64], minute: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.severity[stay] + self.trend[stay] * minute / 720

    def clock(self, stay: NDArray[np.int64], minute: NDArray[np.int64]) -> NDArray[np.datetime64]:
        return self.start[stay] + minute.astype("timedelta64[m]")


def simulate_tables(first: int, count: int, seed: int) -> dict[str, pa.Table]:
    """The stays numbered from `first`, with their events."""
    random = np.random.default_rng([seed, first])
    minutes = random.integers(0, 5 * 525_600, count).astype("timedelta64[m]")
    stays = _Stays(
        number=_IDS_PER_SEED * seed + first + np.arange(count),
        start=np.datetime64("2015-01-01", "s") + minutes,
        severity=random.normal(size=count),
        trend=random.normal(-0.3, 0.4, count),
        weight=np.round(random.lognormal(np.log(78), 0.2, count) * 2) / 2,
    )
    labs = _labs(stays, random)
    return {
        "stays": _stay_rows(stays, random),
        "labs": labs.drop_columns(["stay", "minute"]),
        "medications": _medications(stays, labs, random),
        "infusions": _infusions(stays, random),
    }


def lab_items() -> pa.Table:
    return pa.table({"itemid": FIRST_ITEM_ID + np.arange(len(LABS)), "label": [lab.label for lab in LABS]})


def _stay_rows(stays: _Stays, random: np.random.Generator) -> pa.Table:
    count, severity = len(stays.number), stays.severity
    returning = random.random(count) < 0.12
    person = np.maximum.accumulate(np.where(returning, 0, np.arange(count)))
    length = (random.lognormal(np.log(2400) + 0.3 * severity, 0.6)).astype("timedelta64[m]")
    return pa.table(
        {
            "stay_id": _FIRST_STAY_ID + stays.number,
            "admission_id": _FIRST_ADMISSION_ID + stays.number,
            "person_id": _FIRST_PERSON_ID + stays.number[person],
            "age": np.clip(random.normal(62 + 4 * severity, 16), 16, 101).astype(np.int64)[person],
            "sex": _pick(("F", "M"), (random.random(count) < expit((stays.weight - 74) / 12))[person]),
            "unit": _pick(_UNITS, random.choice(len(_UNITS), count, p=[0.45, 0.25, 0.2, 0.1])),
            "intime": stays.start,
            "outtime": stays.start + length,
            "died": (random.random(count) < expit(-2.4 + 1.3 * (severity + stays.trend))).astype(np.int64),
        }
    )


def _labs(stays: _Stays, random: np.random.Generator) -> pa.Table:
    parts = []
    for panel in PANELS:
        orders = random.poisson(panel.orders * 1.25 * np.exp(0.4 * stays.severity))
        stay = np.repeat(np.arange(len(orders)), orders)
        # Orders bunch at admission. All tests of one order share its time.
        minute = np.where(
            random.random(len(stay)) < 0.3, random.exponential(40, len(stay)), random.uniform(*_SPAN, len(stay))
        )
        parts += [_results(lab, stays, stay, minute.astype(np.int64), random) for lab in panel.labs]
    rows = pa.concat_tables(parts).sort_by([("stay", "ascending"), ("minute", "ascending")])
    return rows.add_column(
        0, "lab_id", pa.array((_FIRST_STAY_ID + stays.number[0]) * _ROWS_PER_STAY + np.arange(len(rows)))
    )


def _results(
    lab: Lab, stays: _Stays, stay: NDArray[np.int64], minute: NDArray[np.int64], random: np.random.Generator
) -> pa.Table:
    own_level = random.normal(np.log(lab.normal).mean(), lab.spread, len(stays.number))[stay]
    level = np.exp(random.normal(own_level + lab.severity * stays.severity_at(stay, minute), lab.spread / 3))
    number, undetected = np.round(level, lab.decimals), level < lab.detection_limit
    spoilt = random.random(len(stay)) < 0.01
    text = pc.if_else(undetected, f"<{lab.detection_limit}", pa.array(number).cast(pa.string()))
    abnormal = ((number < lab.normal[0]) | (number > lab.normal[1])) & ~undetected & ~spoilt
    return pa.table(
        {
            "stay": stay,
            "minute": minute,
            "admission_id": _FIRST_ADMISSION_ID + stays.number[stay],
            "charttime": stays.clock(stay, minute),
            "itemid": np.full(len(stay), FIRST_ITEM_ID + LABS.index(lab)),
            "value": pc.if_else(spoilt, "HEMOLYZED", text),
            "valuenum": pa.array(number, mask=undetected | spoilt),
            "unit": _repeated(lab.unit or None, len(stay)),
            "flag": _pick((None, "abnormal"), abnormal),
        }
    )


def _medications(stays: _Stays, labs: pa.Table, random: np.random.Generator) -> pa.Table:
    parts = []
    for drug in MEDICATIONS:
        stay = _given_to(stays, drug.chance, drug.severity, random)
        parts.append(_orders(drug, stays, stay, random.exponential(170, len(stay)).astype(np.int64) // 30 * 30, random))
    for response in RESPONSES:
        index = next(index for index, lab in enumerate(LABS) if lab.label == response.lab)
        low, high = LABS[index].normal
        abnormal = pc.field("valuenum") > high if response.when_high else pc.field("valuenum") < low
        results = labs.filter((pc.field("itemid") == FIRST_ITEM_ID + index) & abnormal)
        results = results.filter(random.random(len(results)) < response.medication.chance)
        minute = results["minute"].to_numpy() + random.integers(15, 90, len(results))
        parts.append(_orders(response.medication, stays, results["stay"].to_numpy(), minute, random))
    return pa.concat_tables(parts).sort_by([("stay_id", "ascending"), ("starttime", "ascending")])


def _orders(
    drug: Medication, stays: _Stays, stay: NDArray[np.int64], minute: NDArray[np.int64], random: np.random.Generator
) -> pa.Table:
    return pa.table(
        {
            "stay_id": _FIRST_STAY_ID + stays.number[stay],
            "starttime": stays.clock(stay, minute),
            "drug": _repeated(drug.name, len(stay)),
            "dose": _pick(drug.doses, np.minimum(random.geometric(0.6, len(stay)), len(drug.doses)) - 1),
            "dose_unit": _repeated(drug.unit, len(stay)),
            "route": _repeated(drug.route, len(stay)),
            "prescriber_id": _pick([f"DR{number:04d}" for number in range(40)], random.integers(0, 40, len(stay))),
        }
    )


def _infusions(stays: _Stays, random: np.random.Generator) -> pa.Table:
    parts = []
    for infusion in INFUSIONS:
        treated = _given_to(stays, infusion.chance, infusion.severity, random)
        hours = random.integers(2, 12, len(treated))
        stay = np.repeat(treated, hours)
        hour = np.arange(len(stay)) - np.repeat(hours.cumsum() - hours, hours)
        minute = np.repeat(random.integers(0, 240, len(treated)), hours) + 60 * hour
        steps = np.maximum(
            1, np.round(5 * np.exp(0.4 * stays.severity_at(stay, minute) + random.normal(0, 0.15, len(stay))))
        )
        columns = {
            "stay_id": _FIRST_STAY_ID + stays.number[stay],
            "offset": minute,
            "drug": _repeated(infusion.name, len(stay)),
            "rate": pa.array(np.round(steps * infusion.typical_rate / 5, 2), mask=random.random(len(stay)) < 0.03),
            "rate_unit": _repeated(infusion.unit, len(stay)),
            "weight": pa.array(stays.weight[stay], mask=np.full(len(stay), "kg" not in infusion.unit)),
        }
        parts.append(pa.table(columns))
    return pa.concat_tables(parts).sort_by([("stay_id", "ascending"), ("offset", "ascending")])


def _given_to(stays: _Stays, chance: float, severity: float, random: np.random.Generator) -> NDArray[np.int64]:
    return np.flatnonzero(random.random(len(stays.number)) < expit(logit(chance) + severity * stays.severity))


def _pick(options: Sequence[str | None], index: NDArray[np.generic]) -> pa.Array:
    return pa.array(options, pa.string()).take(index.astype(np.int64))


def _repeated(text: str | None, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, pa.string()), count)
