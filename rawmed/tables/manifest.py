"""`manifest.json`: what a synthetic folder holds, and what became of each source column."""

from collections import Counter
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from rawmed.cohort.layout import Column, Role

MANIFEST = "manifest.json"
MANIFEST_FORMAT = 2
REAL_ROWS_NOTICE = "CONTAINS_REAL_ROWS.md"
_TREATMENT = {Role.STAY_KEY: "fresh keys", Role.ROW_KEY: "fresh keys", Role.GROUP_KEY: "fresh keys", Role.NULL: "null"}


class ColumnEntry(BaseModel):
    treatment: str
    reason: str | None = None
    marker: str | None = None

    @classmethod
    def of(cls, column: Column, in_stays: bool, has_formula: bool) -> Self:
        treatment = (
            "derived"
            if has_formula or (in_stays and column.role == Role.TIME)
            else _TREATMENT.get(column.role, "generated")
        )
        return cls(treatment=treatment, reason=column.reason, marker=column.marker)


class TableEntry(BaseModel):
    file: str
    rows: int
    columns: dict[str, ColumnEntry]


class Rates(BaseModel):
    valid_at_first_draw: float  # of events; one that repair mends counts as valid
    events_repaired: float
    stays_rejected: float  # of stays drawn, for any reason
    counts: dict[str, int]

    @classmethod
    def of(cls, counts: Counter[str]) -> Self:
        return cls(
            valid_at_first_draw=1
            - (counts["first_draws"] - counts["valid_first_draws"]) / max(1, counts["first_draws"]),
            events_repaired=counts["events_repaired"] / max(1, counts["events_written"]),
            stays_rejected=1 - counts["stays_written"] / counts["stays_drawn"],
            counts=dict(sorted(counts.items())),
        )


class Manifest(BaseModel):
    format: int = MANIFEST_FORMAT
    generator: str
    source: str
    simulated_source: bool
    method: str
    stays: int
    window_hours: float | str | None = None  # None for visits
    min_persons: int
    batch_size: int
    kernels: str
    stamp: str  # of the model and the settings; it reveals neither
    request: str = ""  # likewise, of the conditions
    where: list[str] = []
    seed: int | None = None  # `generate.seed`. It and the next four fields are absent in format 1
    settings: dict[str, Any] = {}  # those that generation depends on, by dotted key
    model: str | None = None  # a digest of the trained model
    split: str | None = None  # a digest of the real tables that trained it
    checksums: dict[str, str] = {}  # SHA-256 by relative path
    contains_real_rows: bool = False
    rates: Rates
    tables: dict[str, TableEntry]
    file_format: str = "parquet"
    other_files: list[str] = []

    @property
    def files(self) -> list[str]:
        return [*(table.file for table in self.tables.values()), *self.other_files]

    def as_json(self) -> str:
        return self.model_dump_json(indent=1, exclude_none=True)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None for a folder that rawmed did not write."""
        try:
            return cls.model_validate_json((folder / MANIFEST).read_bytes())
        except (OSError, ValueError):
            return None
