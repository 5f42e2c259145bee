"""The `codec` stage of the direct method. It only counts."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from rawmed.codecs.direct.codec import DirectCodec, Vocabulary
from rawmed.codecs.direct.numbers import BINS
from rawmed.codecs.direct.slots import Slot, bin_column, count_tokens, padding_by_item
from rawmed.codecs.direct.values import NULL, Cells, Values
from rawmed.codecs.events import EncodedEvents
from rawmed.cohort.layout import MINUTE, PERSON, STAY, Table
from rawmed.cohort.numbers import is_integer
from rawmed.cohort.store import Cohort
from rawmed.spec import Spec
from rawmed.spec.settings import Privacy

_LEAST_COPIED_SHARE = 0.02


class CodecSummary(BaseModel):
    items: int
    texts: int

    @property
    def text(self) -> str:
        return f"The events use {self.items:,} items and {self.texts:,} texts."


def fit_codec(spec: Spec, cohort: Cohort, folder: Path) -> CodecSummary:
    tables = cohort.layout.events
    splits = {split: [cohort.events(split, table) for table in tables] for split in ("train", "valid")}
    codec = learn_codec(tables, splits["train"], cohort.scale_privacy(spec.privacy))
    codec.save(folder)
    for split, events in splits.items():
        codes = np.vstack([codec.encode(index, rows) for index, rows in enumerate(events)])
        stays, minutes = (np.concatenate([rows[name].to_numpy() for rows in events]) for name in (STAY, MINUTE))
        known = codes[:, 0] >= 0
        EncodedEvents(stays[known], minutes[known], codes[known, 0], codes[known]).save(folder / f"{split}.safetensors")
    return CodecSummary(items=codec.vocabulary.first_items[-1], texts=len(codec.values.texts))


def learn_codec(tables: list[Table], events: list[pa.Table], privacy: Privacy) -> DirectCodec:
    """Each table's `events` are in order of stay and time."""
    items = [_items(table, rows) for table, rows in zip(tables, events, strict=True)]
    vocabulary = Vocabulary(tables=tables, items=items, texts=[])
    places = [vocabulary.item_places(index, rows) for index, rows in enumerate(events)]
    columns = [(index, place, c) for index, table in enumerate(tables) for place, c in enumerate(table.dependent)]
    cells = [Cells.of(column, events[index][column.name]) for index, _, column in columns]
    binned = [
        bin_column(
            column_cells, places[index], events[index][PERSON].to_numpy(), len(items[index]), column.per_stay, privacy
        )
        for (index, _, column), column_cells in zip(columns, cells, strict=True)
    ]
    known = [column.numbers for column in cells] + [found.values for column in binned for found in column if found]
    numbers = np.unique(np.concatenate([np.zeros(1), *known]))
    vocabulary.texts = sorted({text for column in cells for text in column.texts})
    codec = DirectCodec(vocabulary, Values(vocabulary.texts, numbers[~np.isnan(numbers)]), [])
    ids = [
        codec.encode(at, rows)[:, 1 : 1 + len(tables[at].dependent)].astype(np.int64) for at, rows in enumerate(events)
    ]
    for (index, place, column), column_cells, bins in zip(columns, cells, binned, strict=True):
        own, count = ids[index][:, place], len(items[index])
        numeric = own >= codec.values.first_number
        equal = (ids[index][numeric, :place] == own[numeric, None]).sum(0)
        slot = Slot(
            table=index,
            place=place,
            per_stay=column.per_stay,
            whole=is_integer(column.sql_type),
            is_main=column is tables[index].main_value,
            copies=np.flatnonzero(equal > _LEAST_COPIED_SHARE * numeric.sum()).tolist(),
            bins=BINS * bool(numeric.any()),
            texts=sorted(codec.values.text_ids[text] for text in column_cells.texts),
            decimals=padding_by_item(column_cells, places[index], count) if column.kind == "mixed" else [0] * count,
        )
        series = events[index][STAY].to_numpy() * count + (0 if column.per_stay else places[index])
        vocabulary.slots.append(slot)
        codec.arrays.append(count_tokens(slot, codec.values, bins, places[index], ids[index], _last_ids(series, own)))
    return codec


def _items(table: Table, rows: pa.Table) -> list[str | None]:
    """Commonest first. Events of one time are ordered by item, so a panel then opens with its surest member."""
    if not table.item:
        return [None] * bool(len(rows))
    counts = rows[table.item].value_counts().to_pylist()
    return [entry["values"] for entry in sorted(counts, key=lambda entry: (-entry["counts"], entry["values"] or ""))]


def _last_ids(series: NDArray[np.int64], ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each cell, the filled one before it in its series."""
    order = np.argsort(series, kind="stable")
    order, last = order[ids[order] != NULL], np.zeros_like(ids)
    last[order[1:]] = np.where(series[order[1:]] == series[order[:-1]], ids[order[:-1]], NULL)
    return last
