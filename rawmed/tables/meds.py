"""Writing synthetic stays as a MEDS dataset: a subject for each stay, and a file for each shard."""

import json
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rawmed.cohort.layout import Column, Role, Table
from rawmed.cohort.meds import BIRTH, DEATH
from rawmed.cohort.store import Cohort
from rawmed.spec.tables import MINUTES_PER
from rawmed.tables.consistency import numbers_in
from rawmed.tables.rendering import start_of

MEDS_VERSION = "0.4.1"
_TIME = pa.timestamp("us")
_SCHEMA = pa.schema(
    {
        "subject_id": pa.int64(),
        "time": _TIME,
        "code": pa.string(),
        "numeric_value": pa.float32(),
        "text_value": pa.large_string(),
    }
)
_UNIT = re.compile(r"(?i)(uom|units?|unit_?name)$")
_RESERVED = {BIRTH: re.compile(r"(?i)birth|^dob$"), DEATH: re.compile(r"(?i)death|^dod$")}
_SPLITS = np.array(["train"] * 8 + ["tuning", "held_out"])


def write_meds(cohort: Cohort, shards: Sequence[Path], stays: int, name: str, folder: Path) -> list[str]:
    """Returns the files written."""
    for part in ("data", "metadata"):
        (folder / part).mkdir()
    codes = dict[str, None]()
    for number, shard in enumerate(shards):
        rows = _in_order(pa.concat_tables([_SCHEMA.empty_table(), *_measurements(cohort, shard)]))
        pq.write_table(rows, folder / "data" / f"{number}.parquet", compression="zstd")
        codes |= dict.fromkeys(rows["code"].unique().to_pylist())
    labels = {
        f"{_prefix(table)}{item}": label
        for table in cohort.layout.events
        for item, label in cohort.labels(table).items()
    }
    described = {
        "code": pa.array(sorted(codes), pa.string()),
        "description": pa.array(
            [labels.get(c) or labels.get(c.rpartition("//")[0]) for c in sorted(codes)], pa.string()
        ),
        "parent_codes": pa.nulls(len(codes), pa.list_(pa.string())),
    }
    pq.write_table(pa.table(described), folder / "metadata" / "codes.parquet")
    splits = pa.table({"subject_id": np.arange(stays) + 1, "split": _SPLITS[np.arange(stays) % len(_SPLITS)]})
    pq.write_table(splits, folder / "metadata" / "subject_splits.parquet")
    dataset = {"dataset_name": f"Synthetic {name}", "etl_name": "rawmed", "etl_version": version("rawmed")}
    (folder / "metadata" / "dataset.json").write_text(json.dumps(dataset | {"meds_version": MEDS_VERSION}, indent=1))
    return sorted(
        file.relative_to(folder).as_posix() for part in ("data", "metadata") for file in (folder / part).iterdir()
    )


def _is_meds(table: Table) -> bool:
    return table.item == "code" and table.link == "subject_id" and not table.time_unit


def _prefix(table: Table) -> str:
    return "" if _is_meds(table) else f"{table.name.upper()}//"


def _measurements(cohort: Cohort, shard: Path) -> Iterator[pa.Table]:
    layout = cohort.layout
    for name, (table, columns) in layout.files.items():
        rows = pq.read_table(shard / f"{name}.parquet")
        key = table.link or next(column.file_name for column in columns if column.role == Role.STAY_KEY)
        subjects = rows[key].cast(pa.string()).cast(pa.int64())
        timed = table.time and table is not layout.stays
        time = (
            _timestamps(table, rows[table.time.name], subjects) if table.time and timed else pa.nulls(len(rows), _TIME)
        )
        if table.item:
            yield _rows(subjects, time, *_item_cells(table, rows))
            continue
        for column in (column for column in columns if column.role in (Role.GENERATED, Role.DERIVED)):
            cells, code = rows[column.file_name], f"{name.upper()}//{column.file_name}"
            if column.relative:
                reserved = (own for own, pattern in _RESERVED.items() if not timed and pattern.search(column.file_name))
                found = _rows(subjects, _timestamps(table, cells, subjects), pa.repeat(next(reserved, code), len(rows)))
            else:
                numbers, texts = _value(column, cells)
                found = _rows(subjects, time, _joined(pa.repeat(code, len(rows)), texts), numbers)
            yield found.filter(cells.is_valid())


def _item_cells(table: Table, rows: pa.Table) -> list[pa.Array]:
    """The code, the number and the text of each row."""
    assert table.item
    code = rows[table.item].cast(pa.string()).fill_null("UNK")
    if _is_meds(table):
        return [code, *(rows[n] if n in rows.column_names else pa.nulls(len(rows)) for n in _SCHEMA.names[3:])]
    parts = [column for column in table.dependent if column.in_key]
    parts += [column for column in table.dependent if _UNIT.search(column.name) and not column.scored_as_number][:1]
    code = _joined(pa.repeat(table.name.upper(), len(rows)), code, *(rows[c.name].cast(pa.string()) for c in parts))
    return [code, *(_value(table.main_value, rows[table.main_value.name]) if table.main_value else ())]


def _value(column: Column, cells: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    texts = cells.cast(pa.string())
    numbers = np.full(len(cells), np.nan) if column.kind == "category" else numbers_in(texts)
    return pa.array(numbers, mask=np.isnan(numbers)), pc.if_else(np.isnan(numbers), texts, None)


def _joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "//", null_handling="skip")


def _timestamps(table: Table, times: pa.ChunkedArray, subjects: pa.ChunkedArray) -> pa.Array:
    if not table.time_unit or times.null_count == len(times):
        return times.cast(_TIME) if times.null_count < len(times) else pa.nulls(len(times), _TIME)
    minutes = times.cast(pa.float64()).to_numpy() * MINUTES_PER[table.time_unit]
    later = np.round(np.nan_to_num(minutes) * 60e6).astype("timedelta64[us]")
    return pa.array(start_of(subjects.to_numpy() - 1) + later, mask=np.isnan(minutes))


def _rows(*cells: pa.Array) -> pa.Table:
    padded = [*cells, *[pa.nulls(len(cells[0]))] * (len(_SCHEMA) - len(cells))]
    return pa.table(
        [own.cast(kind, safe=False) for own, kind in zip(padded, _SCHEMA.types, strict=True)], schema=_SCHEMA
    )


def _in_order(rows: pa.Table) -> pa.Table:
    """Static facts come first. A subject is born once, before every event, and dies once, after all of them."""
    reserved = pc.is_in(rows["code"], pa.array(list(_RESERVED)))
    others = rows.filter(pc.invert(reserved))
    spans, parts = others.group_by("subject_id").aggregate([("time", "min"), ("time", "max")]), []
    for code, side in ((BIRTH, "min"), (DEATH, "max")):
        own = rows.filter(pc.field("code") == code).group_by("subject_id").aggregate([("time", side)])
        bound = spans[f"time_{side}"].take(pc.index_in(own["subject_id"], spans["subject_id"]))
        time = pc.call_function(f"{side}_element_wise", [own[f"time_{side}"], bound])
        parts.append(_rows(own["subject_id"], time, pa.repeat(code, len(own))))
    rows = pa.concat_tables([parts[0], others, parts[1]])
    times = rows["time"].cast(pa.int64()).fill_null(np.iinfo(np.int64).min)
    return rows.take(np.lexsort((times.to_numpy(), rows["subject_id"].to_numpy())))
