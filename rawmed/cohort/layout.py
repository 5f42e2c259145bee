"""The layout of a cohort: its tables, and what becomes of each column. It holds no cell values."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from rawmed.spec.tables import TimeUnit

SPLITS = ("train", "valid", "test")
# The columns that the event table has beside the source's cells.
STAY, PERSON, SPLIT, MINUTE = "__stay", "__person", "__split", "__minute"
TEXT_MARKER = "[rare]"
NUMBER_MARKER = "-999999"
LEFT_OUT = "left out by the spec"


class Role(StrEnum):
    STAY_KEY = "stay key"  # names the stay, its admission or its person
    ROW_KEY = "row key"
    GROUP_KEY = "group key"  # shared by the rows of an order or a specimen, or referring to another table's row
    TIME = "time"
    GENERATED = "generated"
    DERIVED = "derived"  # a time in another unit
    NULL = "null"


class Column(BaseModel):
    name: str
    sql_type: str
    role: Role
    # number: every cell is one; category: none is; mixed: text, in which a cell that spells a number counts as one.
    kind: Literal["number", "category", "mixed"] = "category"
    scored_as_number: bool = False
    per_stay: bool = False
    is_age: bool = False
    coarsen: int | None = None
    marker: str | None = None
    reason: str | None = None  # why it is left null
    relative: bool = False  # a second time. It is learnt as minutes after the row's own, and `sql_type` is theirs
    date_only: bool = False
    is_end: bool = False
    marks: Literal["end", "admitted", "discharged"] | None = None  # a moment of the stay that its events go by
    unit_minutes: float = 1  # of such a moment, if it is an offset
    ranked: bool = False
    in_key: bool = False  # with the item, it names a row of the dictionary
    refers_to: str | None = None  # the event table whose key it holds
    home: tuple[str, str] | None = None  # the parent table that a stay's column lies in, and its name there

    @property
    def describes_item(self) -> bool:
        """Such a cell is withheld along with a rare item."""
        return not (self.relative or self.ranked or self.in_key)

    @property
    def file_name(self) -> str:
        return self.home[1] if self.home else self.name


class ParentTable(BaseModel):
    """`link` and `key` are columns of the stays table, which holds those of its parents too."""

    name: str
    link: str
    key: str


class DictionaryTable(BaseModel):
    name: str
    key: str
    also: dict[str, str] = {}  # the event table's column -> the dictionary's
    label: str
    public: bool


class Table(BaseModel):
    name: str
    columns: list[Column]
    item: str | None = None
    value: str | None = None  # the column that says most about an event
    time_unit: TimeUnit | None = None
    link: str | None = None
    link_to: str | None = None
    dictionary: DictionaryTable | None = None

    @property
    def time(self) -> Column | None:
        return next((column for column in self.columns if column.role == Role.TIME), None)

    @property
    def generated(self) -> list[Column]:
        """The columns that a model learns: the item first, since all else depends on it."""
        columns = [column for column in self.columns if column.role == Role.GENERATED]
        return sorted(columns, key=lambda column: column.name != self.item)

    @property
    def dependent(self) -> list[Column]:
        return [column for column in self.generated if column.name != self.item]

    @property
    def key(self) -> Column | None:
        return next((column for column in self.columns if column.role == Role.ROW_KEY), None)

    @property
    def main_value(self) -> Column | None:
        return self.column(self.value) if self.value else None

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)


class Layout(BaseModel):
    stays: Table
    stay_id: str
    person: str
    parents: list[ParentTable] = []
    events: list[Table]
    whole: bool = False  # the window is then as wide as enough persons' stays are
    first_minute: float = 0
    window_minutes: float
    usual_minutes: float = 0  # the window, or how long the median whole stay goes on
    min_events: int
    max_events: int = 0

    @property
    def planned(self) -> bool:
        """Whether a stay's number of events is drawn first. Over many events, a chance of ending would drift."""
        return self.whole or self.max_events > 512

    @property
    def window(self) -> tuple[float, float]:
        return self.first_minute, self.window_minutes

    @property
    def tables(self) -> list[Table]:
        return [self.stays, *self.events]

    @property
    def files(self) -> dict[str, tuple[Table, list[Column]]]:
        """For each table as users have it, the table that holds its columns here, and those columns."""
        files = {table.name: (table, [c for c in table.columns if not c.home]) for table in self.tables}
        for parent in self.parents:
            files[parent.name] = self.stays, [c for c in self.stays.columns if c.home and c.home[0] == parent.name]
        return files

    def table(self, name: str) -> Table:
        return next(table for table in self.tables if table.name == name)
