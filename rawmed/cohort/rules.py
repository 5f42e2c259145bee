"""What holds between the cells and rows of a real table, and so must hold in a synthetic one."""

from pydantic import BaseModel


class Formula(BaseModel):
    """Where the cells are as `when` says, `column` is the constant times the product of the factors."""

    column: str
    when: dict[str, str | None] = {}
    factors: list[str]
    constant: float


class Grouping(BaseModel):
    """Rows of one stay share an id if their items have one leader. An item with none gets no id."""

    leaders: dict[str, int]
    by_time: bool  # and if they share their time


class Regularities(BaseModel):
    formulas: list[Formula] = []
    groupings: dict[str, Grouping] = {}
    order: list[tuple[str, str]] = []  # of second times: the first is not after the second
    unique: bool = False  # a stay has an item only once at a time
