"""`metrics.json`. It is shared with the synthetic tables, so it holds no real record and no protected value."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from rawmed.evaluation.figures import Figure, Figures

METRICS, PAGE = "metrics.json", "index.html"
METRICS_FORMAT = 2
Group = Literal["fidelity", "temporal", "utility", "privacy"]
Outcome = Literal["good", "fair", "poor", "passed", "failed", "inconclusive", "not run"]
AttackPopulation = Literal["all", "unusual"]
AttackMeasure = Literal["auroc", "accuracy", "advantage"]


class Verdict(BaseModel):
    outcome: Outcome = "not run"
    reasons: list[str] = []


class ColumnResult(BaseModel):
    table: str
    column: str
    cde: dict[str, Figure]
    icde: dict[str, Figure]
    real_null_rate: float | None
    null_rate: float | None


class ItemResult(BaseModel):
    table: str
    item: str
    label: str
    distance: float | None  # None where the synthetic data lack the item


class Giveaway(BaseModel):
    feature: str
    share: float


class CorrelationGaps(BaseModel):
    columns: list[str]
    gaps: list[list[float | None]]  # None where too few persons have both columns


class CrossTiming(BaseModel):
    """For each side: the chance of the drug within each lag, after an abnormal result and after any other."""

    lab: str
    direction: Literal["high", "low"]
    drug: str
    lag_minutes: list[float]
    after_abnormal: dict[str, list[float | None]]
    after_other: dict[str, list[float | None]]


class ProtectedValues(BaseModel):
    place: str
    kind: str
    cells: int


class AttackResult(BaseModel):
    """One attack on the scored output. A higher `score` is a stronger attack."""

    name: str  # the same for both populations
    title: str
    population: AttackPopulation  # every person, or the most unusual tenth
    measure: AttackMeasure
    score: Figure  # has a note and no value if the attack could not run
    tpr_at_1_fpr: float | None = None  # only with measure "auroc", and with enough non-members to resolve 1%
    null_mean: float  # the expected score if the output does not depend on who was in the training split
    null_sd: float | None = None
    threshold: float | None = None  # a score above it fails the output
    member_count: int
    non_member_count: int
    outcome: Literal["passed", "failed", "inconclusive"]


class TextTable(BaseModel):
    header: list[str]
    rows: list[list[str]]
    numeric_columns: list[int] = []


class SummarySection(BaseModel):
    """One section of the summary for the person who approves the release, as plain text."""

    title: str
    statements: list[str]
    table: TextTable | None = None


class Metrics(BaseModel):
    format: int = METRICS_FORMAT
    source: str
    simulated_source: bool
    by_visit: bool = False  # "stays" are then persons
    groups: list[Group]
    full: bool
    seed: int
    min_persons: int
    stays: dict[str, int] = {}
    held_out_persons: int = 0
    verdicts: dict[str, Verdict] = {}  # real, useful, safe
    approval_summary: list[SummarySection] = []
    summary: dict[str, float | None] = {}
    figures: Figures = {}
    differences: list[str] = []
    unscored_columns: list[str] = []
    columns: list[ColumnResult] = []
    items: list[ItemResult] = []
    correlations: dict[str, CorrelationGaps] = {}
    predictive_similarity: Figures = {}
    giveaways: list[Giveaway] = []
    cross_timing: list[CrossTiming] = []
    tasks: dict[str, Figures] = {}  # representation -> task -> trained on -> AUROC
    protected_values: list[ProtectedValues] = []
    attacks: list[AttackResult] = []
    too_many_close: bool = False
    real_rows: dict[str, int] = {}  # real table -> the number of its rows in the scored directory
    unchecked_file_count: int = 0  # files that are not among the cohort's tables
    unchecked_row_count: int = 0  # event rows that belong to no stay
    provenance: Verdict | None = None  # set if the origin of the tables rules out "passed", whatever the attacks score
    checksums: dict[str, str]  # of the files that were scored
    cohort: str  # a digest of the real cohort that they were scored against
    stamp: str

    def figure(self, name: str, side: str = "synthetic") -> Figure:
        return self.figures.get(name, {}).get(side, Figure(note="not run"))

    def add(self, side: str, figures: dict[str, Figure]) -> None:
        for name, figure in figures.items():
            self.figures.setdefault(name, {})[side] = figure

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            return cls.model_validate_json((folder / METRICS).read_bytes())
        except (OSError, ValueError):
            return None
