"""The account of everything that `prepare` left out or changed."""

from pydantic import BaseModel


class Tally(BaseModel):
    read: int
    left_out: dict[str, int] = {}
    persons: dict[str, int] = {}  # behind each count, and behind "kept"; the report shows none of too few

    @property
    def kept(self) -> int:
        return self.read - sum(self.left_out.values())

    def leave_out(self, reason: str, count: int, persons: int) -> None:
        if count:
            self.left_out[reason], self.persons[reason] = count, persons


class RuleEffect(BaseModel):
    """Training cells of one column that one privacy rule changed."""

    table: str
    column: str
    rule: str
    cells: int
    persons: int
    share: float  # of the column's filled training cells


class SplitSize(BaseModel):
    persons: int
    stays: int
    events: int


class Ledger(BaseModel):
    stays: Tally
    parents: dict[str, Tally] = {}
    rows: dict[str, Tally]
    splits: dict[str, SplitSize] = {}
    protection: list[RuleEffect] = []
    stays_cut: int = 0  # training stays that pass the caps on length and time
    events_cut: int = 0
    by_visit: bool = False

    @property
    def size(self) -> int:
        """In what `generate` counts: stays, or persons with all their visits."""
        return sum(split.persons for split in self.splits.values()) if self.by_visit else self.stays.kept
