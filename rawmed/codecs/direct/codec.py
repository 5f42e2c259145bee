"""An event as its item and the id of each cell's value, and back."""

from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors.numpy import load_file, save

from rawmed.codecs.direct.numbers import spell
from rawmed.codecs.direct.slots import Slot, SlotArrays
from rawmed.codecs.direct.values import NULL, Cells, Values
from rawmed.codecs.events import EVENT, DecodedEvents
from rawmed.cohort.layout import MINUTE, Table


class Vocabulary(BaseModel):
    """Items are numbered across all tables. A table with no item column has one item, None."""

    tables: list[Table]
    items: list[list[str | None]]
    texts: list[str]
    slots: list[Slot] = []

    @property
    def first_items(self) -> list[int]:
        """Each table's first item, and then the number of items."""
        return np.cumsum([0, *map(len, self.items)]).tolist()

    @property
    def cells(self) -> int:
        return max(len(table.dependent) for table in self.tables)

    def places(self, slot: Slot) -> tuple[slice, int]:
        """Where a column lies in an array of [items, cells]."""
        return slice(*self.first_items[slot.table : slot.table + 2]), slot.place

    def item_places(self, table: int, rows: pa.Table) -> NDArray[np.int64]:
        """Each row's item, counted within its table; -1 if training never had it."""
        name, items = self.tables[table].item, pa.array(self.items[table], pa.string())
        cells = rows[name] if name else pa.nulls(len(rows), pa.string())
        return np.asarray(pc.index_in(cells, items).fill_null(-1), np.int64)


class DirectCodec:
    """An event's codes are its item and then its cells' value ids, padded with nulls."""

    def __init__(self, vocabulary: Vocabulary, values: Values, arrays: list[SlotArrays]) -> None:
        self.vocabulary, self.values, self.arrays = vocabulary, values, arrays

    def save(self, folder: Path) -> None:
        (folder / "vocabulary.json").write_text(self.vocabulary.model_dump_json(), encoding="utf-8")
        named = {f"{at}.{name}": array for at, slot in enumerate(self.arrays) for name, array in slot._asdict().items()}
        (folder / "slots.safetensors").write_bytes(save(named | {"numbers": self.values.numbers}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        vocabulary = Vocabulary.model_validate_json((folder / "vocabulary.json").read_bytes())
        stored = load_file(folder / "slots.safetensors")
        arrays = [[stored[f"{at}.{name}"] for name in SlotArrays._fields] for at in range(len(vocabulary.slots))]
        return cls(vocabulary, Values(vocabulary.texts, stored["numbers"]), [SlotArrays(*slot) for slot in arrays])

    def encode(self, table: int, rows: pa.Table) -> NDArray[np.int32]:
        """A row whose item training never had gets the item -1."""
        codes, places = (
            np.zeros((len(rows), 1 + self.vocabulary.cells), np.int32),
            self.vocabulary.item_places(table, rows),
        )
        codes[:, 0] = np.where(places < 0, -1, places + self.vocabulary.first_items[table])
        for place, column in enumerate(self.vocabulary.tables[table].dependent, 1):
            codes[:, place] = self.values.ids(Cells.of(column, rows[column.name]))
        return codes

    def encode_given(self, table: int, rows: pa.Table) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        vocabulary, codes = self.vocabulary, self.encode(table, rows)
        declared = vocabulary.tables[table]
        marker = declared.column(declared.item).marker if declared.item else None
        # An unknown item is read as the marker, or failing that as the commonest one, so that its time still counts.
        stand_in = vocabulary.items[table].index(marker) if marker in vocabulary.items[table] else 0
        unknown = codes[:, 0] < 0
        codes[unknown] = NULL
        codes[unknown, 0] = min(vocabulary.first_items[table] + stand_in, vocabulary.first_items[-1] - 1)
        # "As last time" must never bring back a value that the rules withhold from this item.
        for slot, arrays in zip(vocabulary.slots, self.arrays, strict=True):
            if slot.table == table and vocabulary.items[table]:
                items, ids = (codes[:, 0] - vocabulary.first_items[table]).clip(0), codes[:, 1 + slot.place]
                places = np.searchsorted(slot.texts, ids).clip(max=len(slot.texts) - 1)
                text = np.isin(ids, slot.texts) & (arrays.counts[items, slot.first_text + places] > 0)
                low, high = arrays.spans[items].T
                number = (ids >= self.values.first_number) & (low <= high) & (not slot.whole)
                number |= (
                    (ids >= low)
                    & (ids <= high)
                    & (self.values.numbers[(ids - self.values.first_number).clip(0)] % 1 == 0)
                )
                codes[:, 1 + slot.place] = np.select([text, number], [ids, ids.clip(low, high)], NULL)
        return codes[:, 0], codes

    def forget(self) -> None:
        """Nothing is remembered between shards."""

    def verdicts(self, codes: NDArray[np.integer]) -> NDArray[np.int8]:
        """The masks let only valid events be drawn."""
        return np.zeros(len(codes), np.int8)

    def decode(self, codes: NDArray[np.integer], minutes: NDArray[np.float64]) -> DecodedEvents:
        vocabulary, first, tables = self.vocabulary, self.vocabulary.first_items, []
        for index, table in enumerate(vocabulary.tables):
            events = np.flatnonzero((codes[:, 0] >= first[index]) & (codes[:, 0] < first[index + 1]))
            items = codes[events, 0].astype(np.int64) - first[index]
            columns = {EVENT: pa.array(events), MINUTE: pa.array(minutes[events])}
            if table.item:
                columns[table.item] = pa.array(vocabulary.items[index], pa.string()).take(items)
            for slot in (slot for slot in vocabulary.slots if slot.table == index):
                ids, decimals = codes[events, 1 + slot.place], np.array(slot.decimals, np.int64)[items]
                columns[table.dependent[slot.place].name] = self._texts(ids, decimals)
            tables.append(pa.table(columns))
        return DecodedEvents(tables, self.verdicts(codes))

    def _texts(self, ids: NDArray[np.integer], decimals: NDArray[np.int64]) -> pa.Array:
        values, encoded = self.values, pc.dictionary_encode(pa.array(decimals * len(self.values) + ids))

        def text(padding: int, value: int) -> str | None:
            if value < values.first_number:
                return None if value == NULL else values.texts[value - 1]
            return spell(values.numbers[value - values.first_number], padding)

        distinct = [text(*divmod(key, len(values))) for key in encoded.dictionary.to_pylist()]
        return pa.array(distinct, pa.string()).take(encoded.indices)
