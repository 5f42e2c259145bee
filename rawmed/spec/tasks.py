"""Prediction tasks, by which the utility of synthetic stays is judged."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from rawmed.spec.section import Section


class Task(Section):
    """With `edges`, the class of a value in the window's second half; without, whether the item occurs there.

    On the stays table, the class of an attribute: by `edges`, or whether it matches `items` or `contains`.
    """

    table: str
    items: list[str] = []  # whole names, ids or dictionary labels, in any letter case
    contains: list[str] = []
    column: str | None = None  # defaults to the table's main value
    edges: Annotated[list[float], AfterValidator(sorted)] = []
    closed: Literal["right", "left"] = "right"
    take: Literal["last", "max"] = "last"

    @property
    def classes(self) -> int:
        return max(2, len(self.edges) + 1)

    def matches(self, item: str, label: str) -> bool:
        whole = {item.casefold(), label.casefold()} & {name.casefold() for name in self.items}
        return bool(whole) or any(part.casefold() in label.casefold() for part in self.contains)
