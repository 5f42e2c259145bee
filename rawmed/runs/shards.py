"""Where shards lie, and which of them a task of a job array writes."""

import re
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from rawmed.cohort.ledger import Ledger
from rawmed.errors import RawmedError
from rawmed.runs.folder import Run
from rawmed.runs.outputs import generation_stamp

RECEIPT = "receipt.json"
_SHARD_STAYS, _SHARD_EVENTS = 5000, 2_000_000


class Part(NamedTuple):
    number: int  # from 1
    parts: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise RawmedError("--part takes I/K, such as 2/4, with I from 1 to K.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.parts}"

    def of(self, shards: list[range]) -> list[range]:
        return shards[self.number - 1 :: self.parts]


class Receipt(BaseModel):
    """What a shard was drawn from, and how that went."""

    stamp: str  # of the model, the settings and the conditions
    batch_size: int
    stays: tuple[int, int]
    kernels: str
    counts: dict[str, int]


def shard_stays(run: Run) -> int:
    """Long stays get smaller shards, so that a worker's memory stays bounded."""
    train = Ledger.model_validate_json((run.folder("cohort") / "ledger.json").read_bytes()).splits["train"]
    return run.spec.generate.shard_stays or max(
        1, min(_SHARD_STAYS, _SHARD_EVENTS * train.stays // max(1, train.events))
    )


def get_shard_directory(run: Run, stay_count: int, conditions_digest: str = "") -> Path:
    return run.shards / f"{generation_stamp(run)}-{stay_count}-{conditions_digest}".removesuffix("-")


def shard_ranges(stays: int, size: int) -> list[range]:
    return [range(start, min(start + size, stays)) for start in range(0, stays, size)]


def shard_path(folder: Path, stays: range) -> Path:
    return folder / f"{stays.start:012d}-{stays.stop:012d}"


def checked_receipt(folder: Path, stays: range, batch_size: int) -> Receipt:
    shard = shard_path(folder, stays)
    receipt = Receipt.model_validate_json((shard / RECEIPT).read_bytes()) if (shard / RECEIPT).exists() else None
    if not receipt or (receipt.stamp, receipt.batch_size, range(*receipt.stays)) != (folder.name, batch_size, stays):
        raise RawmedError(f"{shard} comes from another model or other settings. Remove it and generate again.")
    return receipt
