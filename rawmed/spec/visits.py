"""What a spec says about visits, their codes and their notes. A visit is a row of the stays table."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from rawmed.spec.bounds import BatchSize, IterationCount, LearningRate, LossWeight, PrefixLength
from rawmed.spec.section import Section
from rawmed.spec.tables import Comparison

CodeType = Literal["symptom", "diagnosis", "medication"]
Paragraph = Literal["complaint", "illness", "prescription"]
TYPES: tuple[CodeType, ...] = get_args(CodeType)
PARAGRAPHS: tuple[Paragraph, ...] = get_args(Paragraph)


class Lookup(Section):
    """Two columns of a table."""

    file: str
    key: str
    value: str


class Codes(Section):
    """One source of codes."""

    type: CodeType
    file: str | None = None  # by default the visits' own table
    link: str | None = None
    columns: list[str] = []  # each cell holds a code, or text to look codes up in
    flags: list[str] = []  # each column is a code, which a visit has unless the cell is empty or `absent`
    absent: list[str] = ["0", "no", "false", "n"]
    paragraphs: list[Paragraph | Literal["note"]] = []
    lexicon: str | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    prefix: str | None = None  # a column that names the code's system
    mapping: Lookup | None = None
    length: PrefixLength | None = None  # leading characters to keep, after any mapping
    labels: Lookup | None = None
    missing: list[str] = []

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.columns or self.flags or self.paragraphs):
            raise ValueError("it needs columns, flags or paragraphs")
        if self.paragraphs and not self.lexicon:
            raise ValueError("paragraphs need a lexicon")
        return self


class Headings(Section):
    complaint: list[str] = ["chief complaint", "cc", "presenting complaint", "reason for visit"]
    illness: list[str] = ["history of present illness", "hpi", "present illness"]
    prescription: list[str] = ["discharge medications", "medications on discharge", "prescription", "prescriptions"]


class Notes(Section):
    files: Annotated[list[str], Field(min_length=1)]
    link: str | None = None
    text: str
    where: list[Comparison] = []
    optional: bool = False  # the files may be absent
    names: list[str] = []  # columns of the visits' table that hold people's names
    headings: Headings = Headings()


class Visits(Section):
    order: list[str] = []  # columns that order a person's visits; by default the start, and then the id
    splits: dict[Literal["train", "valid", "test"], list[str]] = {}  # the visits' files, where a split is published
    most_codes: Annotated[int, Field(ge=1, le=10**6)] = 5000  # of a type
    health_state: bool = True
    multi_visit: bool = True
    decoder: Literal["sequential", "independent"] = "sequential"
    kl_weight: LossWeight = 1.0


class Reports(Section):
    backbone: str = "GanjinZero/biobart-v2-base"
    deliberation: bool = True
    code_names: bool = True  # spell the codes out in the prompt too
    max_tokens: Annotated[int, Field(ge=8, le=1000)] = 490
    learning_rate: LearningRate = 1e-4
    batch_size: BatchSize = 4
    max_epochs: IterationCount = 15
    max_steps: IterationCount | None = None
