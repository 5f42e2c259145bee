"""What a spec says about the source tables."""

import re
from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field

from rawmed.spec.bounds import PrefixLength
from rawmed.spec.conditions import parse_condition
from rawmed.spec.section import Section

TimeUnit = Literal["milliseconds", "seconds", "minutes", "hours", "days"]
MINUTES_PER: dict[TimeUnit, float] = {
    "milliseconds": 1 / 60_000,
    "seconds": 1 / 60,
    "minutes": 1,
    "hours": 60,
    "days": 1440,
}
FILE_ENDING = re.compile(r"\.(parquet|xlsx|xlsm|xls|ods|(csv|tsv|psv|txt)(\.gz)?)$", re.IGNORECASE)


def table_name(file: str) -> str:
    """A table is named after its file, in lower case and without folders or endings."""
    return FILE_ENDING.sub("", re.split(r"[/\\]", file)[-1]).lower()


def _checked_condition(text: str) -> str:
    parse_condition(text)
    return text


Comparison = Annotated[str, AfterValidator(_checked_condition)]


def _checked_zone(name: str) -> str:
    if name not in available_timezones():
        raise ValueError("it takes a name such as Europe/Berlin or UTC")
    return name


class Reading(Section):
    """How text files spell things, where that cannot be told from the file."""

    missing: list[str] = []
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    time_zone: Annotated[str, AfterValidator(_checked_zone)] | None = None  # of the timestamps that name none


class Parent(Section):
    """A table with one row for each person or admission. Its columns count as the stay's."""

    file: str
    link: str
    key: str | None = None  # the parent's column that `link` refers to, if it has another name


class Derived(Section):
    """A constant times the product of `of`, in which a time stands for its distance from the row's own."""

    of: Annotated[list[str], Field(min_length=1, max_length=4)]
    by: list[str] = []  # columns that decide the constant, such as units


class ScopedMarker(Section):
    """A cell that means missing only in one column, and there only in the rows that `where` selects."""

    value: str
    column: str
    where: dict[str, Annotated[list[str], Field(min_length=1)]] = {}  # another column -> its values


class Age(Section):
    column: str
    year: str | None = None  # the calendar year in which `column` held, if not at the start of the stay


class Stays(Section):
    file: str
    id: str
    from_events: bool = False  # there is no such file: every link in the event tables is a stay
    person: str | None = None  # without it, every stay counts as another person
    admission: str | None = None
    start: str | None = None
    end: str | None = None
    admitted: str | None = None  # to the hospital, where the stay is only a part of that
    discharged: str | None = None
    time_unit: TimeUnit | None = None  # set when these three are offsets from the start
    age: Age | None = None
    parents: list[Parent] = []
    attributes: list[str] = []  # columns to learn; the others are left null
    categorical: list[str] = []
    keys: list[str] = []
    derived: dict[str, Derived] = {}
    missing: list[str | ScopedMarker] = []

    @property
    def name(self) -> str:
        return table_name(self.file)


class CohortRule(Section):
    min_age: Annotated[float, Field(ge=0, le=10**6)] | None = None
    covers_window: bool = False
    where: list[Comparison] = []
    first_stay_by: str | None = None
    min_events: Annotated[int, Field(ge=1, le=10**6)] = 1


class Dictionary(Section):
    file: str
    key: str | None = None  # defaults to the item column's name
    also: list[str] = []  # further parts of the key, named alike in both tables
    label: str
    public: bool = False


class Events(Section):
    link: str | None = None  # defaults to the stay id
    link_to: str | None = None  # the stays column that `link` refers to, if it has another name
    time: str | None = None
    time_unit: TimeUnit | None = None  # set for offsets, left out for timestamps
    end: str | None = None
    times: list[str] = []  # further times, in the form of `time`
    item: str | None = None
    dictionary: Dictionary | None = None
    keys: list[str] = []
    groups: list[str] = []  # ids that several rows share, such as an order's
    references: dict[str, str] = {}  # column -> the event table whose key it holds
    ranks: list[str] = []  # columns that number a stay's rows from 1
    derived: dict[str, Derived] = {}
    keep_duplicates: bool = False
    exclude: list[str] = []
    numeric: list[str] = []
    categorical: list[str] = []
    per_stay: list[str] = []  # numbers that describe the stay and not the item, such as a weight
    coarsen: dict[str, PrefixLength] = {}  # column -> leading characters that a rare code keeps
    missing: list[str | ScopedMarker] = []
