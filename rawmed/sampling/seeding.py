"""Given stays as the sampler needs them: their attributes as value ids, and their first events as blocks.

A model reads a value that it never learnt as the marker, or as the nearest number. The output keeps it as given.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmed.codecs.direct.codec import DirectCodec
from rawmed.codecs.direct.values import NULL, Cells
from rawmed.codecs.events import Codec
from rawmed.cohort.given import Given
from rawmed.cohort.layout import MINUTE, STAY, Layout, Table
from rawmed.models.attributes import NOT_GIVEN
from rawmed.sampling.steps import Steps


class Seeds(NamedTuple):
    """For a range of synthetic stays."""

    attributes: Tensor
    prefixes: list[NDArray[np.int64]]
    stay_rows: pa.Table  # the given attributes, as text
    events: list[pa.Table | None]  # the given rows, under the synthetic stays' numbers

    def restore(self, stay_rows: pa.Table, events: list[pa.Table]) -> tuple[pa.Table, list[pa.Table]]:
        """Put what was given, as it was given, together with what was drawn."""
        for name in self.stay_rows.column_names:
            cells = pc.coalesce(self.stay_rows[name], stay_rows[name])
            stay_rows = stay_rows.set_column(stay_rows.schema.get_field_index(name), name, cells)
        first, latest = int(self.stay_rows[STAY][0].as_py()), np.full(len(self.stay_rows), -np.inf)
        for given in filter(None, self.events):
            np.fmax.at(latest, given[STAY].to_numpy() - first, given[MINUTE].to_numpy())
        joined = []
        for given, drawn in zip(self.events, events, strict=True):
            # On a coarse grid, an event of the last given tick would otherwise come before the last given one.
            minutes = np.maximum(drawn[MINUTE].to_numpy(), latest[drawn[STAY].to_numpy() - first])
            drawn = drawn.set_column(drawn.schema.get_field_index(MINUTE), MINUTE, pa.array(minutes))
            joined.append(
                pa.concat_tables([given.select(drawn.column_names).cast(drawn.schema), drawn]) if given else drawn
            )
        return stay_rows, joined


def seeds_of(
    given: Given, stays: range, repeat: int, layout: Layout, attributes: DirectCodec, codec: Codec, steps: Steps
) -> Seeds:
    """Synthetic stay i grows from given stay i // repeat."""
    owners = pa.table({STAY: np.array(stays) // repeat, "__copy": np.array(stays)})

    def copied(table: Table) -> pa.Table | None:
        rows = given.rows(table)
        if rows is None:
            return None
        rows = rows.append_column("__order", pa.array(np.arange(len(rows)))).join(owners, STAY, join_type="inner")
        rows = rows.sort_by([("__copy", "ascending"), ("__order", "ascending")]).drop_columns([STAY, "__order"])
        return rows.rename_columns({"__copy": STAY})

    stay_rows, events = copied(layout.stays), [copied(table) for table in layout.events]
    assert stay_rows is not None
    return Seeds(
        _attribute_ids(stay_rows, attributes), _prefixes(events, stays, layout, codec, steps), stay_rows, events
    )


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _attribute_ids(rows: pa.Table, codec: DirectCodec) -> Tensor:
    columns = codec.vocabulary.tables[0].generated
    ids = np.full((len(rows), len(columns)), NOT_GIVEN)
    for place, (column, slot) in enumerate(zip(columns, codec.vocabulary.slots, strict=True)):
        if column.name in rows.column_names:
            spellings = {_plain(codec.values.texts[text - 1]): codec.values.texts[text - 1] for text in slot.texts}
            cells = [cell and spellings.get(_plain(cell), cell) for cell in rows[column.name].to_pylist()]
            found = codec.values.ids(Cells.of(column, pa.chunked_array([cells], pa.string())))
            known = np.isin(found, slot.texts) | ((found >= codec.values.first_number) & bool(slot.bins))
            marker = codec.values.text_ids.get(column.marker, NULL)
            unknown = marker if marker in slot.texts else NOT_GIVEN
            ids[:, place] = np.where(known, found, np.where(pc.is_null(rows[column.name]), NOT_GIVEN, unknown))
    return torch.from_numpy(ids)


def _prefixes(
    events: list[pa.Table | None], stays: range, layout: Layout, codec: Codec, steps: Steps
) -> list[NDArray[np.int64]]:
    parts = [
        (rows[STAY].to_numpy(), rows[MINUTE].to_numpy(), *codec.encode_given(index, rows))
        for index, rows in enumerate(events)
        if rows is not None and len(rows)
    ]
    if not parts:
        return [np.zeros((0, steps.block), np.int64)] * len(stays)
    owners, minutes, items, codes = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    blocks = steps.blocks(minutes, codes)
    order = np.lexsort((items, np.nan_to_num(steps.minutes(blocks), nan=-np.inf), owners))
    ends = np.searchsorted(owners[order], np.array(stays), side="right")
    # Of a beginning that is already as long as a stay may be, the model sees the end.
    return [prefix[-layout.max_events :] for prefix in np.split(blocks[order], ends)[:-1]]
