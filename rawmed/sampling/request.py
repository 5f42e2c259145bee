"""What `generate` is asked for, beyond a number of stays."""

from pathlib import Path
from typing import NamedTuple

from rawmed.runs.stages import digest_of


class Conditions(NamedTuple):
    where: tuple[str, ...] = ()
    source: Path | None = None  # a table of attributes, or stays to continue
    continues: bool = False
    repeat: int = 1

    def digest(self) -> str:
        """Empty when nothing is asked."""
        if self == Conditions():
            return ""
        files = [self.source, *self.source.rglob("*")] if self.source else []
        return digest_of(sorted(self.where), self.continues, self.repeat, files=files)[:16]
