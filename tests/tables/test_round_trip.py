"""A file that rawmed wrote reads back to the same values, in any format and under any path."""

import json
import pickle
import shutil
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rawmed
from rawmed.cohort.headers import ROW
from rawmed.cohort.sql import scratch_database
from rawmed.cohort.table_loader import TableLoader
from rawmed.errors import RawmedError
from rawmed.spec.tables import Reading
from rawmed.tables.csv_format import decode_rows, encode_header, encode_rows
from rawmed.tables.reading import TableFile
from rawmed.tables.writers import write_table
from tests.support import TINY, ward

AMBIGUOUS_TEXTS = ["", " ", "NA", "007", "1.50", "01/02/2024", "=1+1", "'=1+1", "''@x", "'a", "a\r\nb", '"', "-1", "\0"]
TEXTS = st.sampled_from(AMBIGUOUS_TEXTS) | st.text("'=+-@\t\r\n\",1e é") | st.text()
DECIMALS = st.decimals(-(10**20), 10**20, places=10)
TIMESTAMPS = st.datetimes(datetime(1700, 1, 1), datetime(2260, 1, 1))
# DuckDB, which `evaluate` reads through, has each of these types.
SQL_VALUES = {
    pa.string(): TEXTS,
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.int8(): st.integers(-128, 127),
    pa.float64(): st.floats(),
    pa.float32(): st.floats(width=32),
    pa.decimal128(38, 10): DECIMALS,
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("ns"): st.integers(-(2**62), 2**62),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(UTC)),
    pa.binary(): st.binary(),
}
ARROW_VALUES = SQL_VALUES | {
    pa.large_string(): TEXTS,
    pa.timestamp("us", "Asia/Kathmandu"): TIMESTAMPS,
    pa.list_(pa.string()): st.lists(st.none() | TEXTS, max_size=3),
    pa.map_(pa.string(), pa.decimal128(38, 10)): st.lists(st.tuples(TEXTS, DECIMALS), max_size=3),
    pa.struct({"at": pa.timestamp("us"), "time": pa.time64("us")}): st.tuples(TIMESTAMPS, st.times()),
}
DIRECTORY_NAMES = ["a b", 'it\'s "x"', "*?[a]", "c0=1", "données 病院", ".hidden", "a\\b*", "12:30", "%41#{a,b}"]
HOSTILE_READING = Reading(missing=["NA", "-1", "0"], date_format="%d/%m/%Y", decimal=",", encoding="latin-1")


@st.composite
def draw_table(draw, strategies, names):
    """A column of text, and some or all of the other types. A table of one column has empty lines for nulls."""
    types = [pa.string(), *draw(st.just(list(strategies)) | st.lists(st.sampled_from(list(strategies)), max_size=2))]
    row_count = draw(st.integers(0, 5))
    columns = [
        pa.array(draw(st.lists(st.none() | strategies[data_type], min_size=row_count, max_size=row_count)), data_type)
        for data_type in types
    ]
    prefix = draw(names)
    return pa.table(columns, names=[f"{prefix}{index}" for index in range(len(columns))])


def assert_same_values(actual, expected):
    """Compares representations, under which NaN equals NaN and 0.0 differs from -0.0."""
    assert actual.schema == expected.schema
    assert repr(actual.to_pydict()) == repr(expected.to_pydict())


def write_in_parts(directory, file_name, table):
    directory.mkdir(exist_ok=True)
    write_table(directory / file_name, table.schema, [table[:2], table[2:]])
    return directory / file_name


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@given(table=draw_table(ARROW_VALUES, names=TEXTS), directory_name=st.sampled_from(DIRECTORY_NAMES))
def test_table_file_reads_written_values(suffix, table, directory_name):
    with TemporaryDirectory() as root:
        path = write_in_parts(Path(root, directory_name), f"labs.v2_1.{suffix}", table)
        assert_same_values(TableFile(path, table.schema).read(), table)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@given(
    table=draw_table(SQL_VALUES, st.just("c")),
    directory_name=st.sampled_from(DIRECTORY_NAMES),
    table_name=st.sampled_from(["labs", "labs_1", "labs.v2", "labs.txt", "l[a]bs"]),
)
def test_table_loader_reads_written_values(suffix, table, directory_name, table_name):
    with TemporaryDirectory() as root, scratch_database(Path(root, "scratch")) as db:
        directory = write_in_parts(Path(root, directory_name), f"{table_name}.{suffix}", table).parent
        write_in_parts(directory, f"{table_name}_2.{suffix}", pa.table({"c0": ["another table"]}))
        loader = TableLoader(db, directory, HOSTILE_READING, {table_name: table.schema})
        assert loader.has_table(table_name)
        source = loader.load_table(table_name, "c0")
        assert_same_values(db.sql(f"SELECT * EXCLUDE ({ROW}) FROM {source.view}").to_arrow_table(), table)


@given(table=draw_table({pa.string(): TEXTS}, TEXTS), block_bytes=st.integers(1, 30))
def test_csv_decoding_is_independent_of_block_size(table, block_bytes):
    file = pa.BufferReader(encode_header(table.schema) + encode_rows(table))
    assert pa.concat_tables([table[:0], *decode_rows(file, table.schema, block_bytes)]) == table


def test_csv_dictionary_key_may_hold_text(tmp_path):
    table = pa.table({"key": ["7", "unlisted"], "rank": [1, None]})
    path = write_in_parts(tmp_path, "items.csv", table)
    assert TableFile(path, pa.schema({"key": pa.int64(), "rank": pa.int64()})).read() == table


def test_table_loader_applies_reading_to_other_files(tmp_path):
    (tmp_path / "quoted.csv").write_text('"c0"\nNA\n"a"\n')
    pq.write_table(pa.table({"c0": ["NA", "a"]}), tmp_path / "plain.parquet")
    with scratch_database(tmp_path / ".scratch") as db:
        loader = TableLoader(db, tmp_path, HOSTILE_READING, {"quoted": pa.schema({"c0": pa.string()})})
        for name in ("quoted", "plain"):
            assert db.sql(f"SELECT c0 FROM {loader.load_table(name, 'c0').view}").fetchall() == [(None,), ("a",)]


def test_table_file_raises_after_modification_in_place(tmp_path):
    file = TableFile(write_in_parts(tmp_path, "t.parquet", pa.table({"a": [1]})), None)
    write_in_parts(tmp_path, "t.parquet", pa.table({"a": list(range(100))}))
    with pytest.raises(RawmedError, match="modified in place"):
        file.read()


def test_all_formats_give_same_tables_and_figures(tmp_path, monkeypatch):
    """Also checks that returned tables survive later requests, and the removal of their directory."""
    monkeypatch.chdir(tmp_path)
    data, run = (Path(f"{name}:30", "it's *?[é]", "test=1", ".d") for name in ("data", "run"))
    data.mkdir(parents=True)
    tables = ward(150)
    labs = tables["labs"].replace({"mg/dL": "=mg\r\n/dL", "mmol/L": "'=mmol"})
    labs = labs.assign(dose=labs.test.map({"Sodium": "1.50", "Glucose": "1.5"}), day="01/02/2024", urgent=True)
    dictionary = pa.table({"test": ["Sodium", "Glucose"], "label": ["+Na-", "NA"], "code": ["007", "010"]})
    for name, rows in {"stays": tables["stays"], "labs": labs, "labs_2": labs[::2]}.items():
        (data / f"{name}.parquet").write_bytes(rows.to_parquet(index=False))
    pq.write_table(dictionary, (data / "tests.v1.parquet").absolute())
    events = 'time = "taken"\nitem = "test"\nkeys = ["row"]\n'
    Path("spec.toml").write_text(
        '[reading]\nmissing = ["1"]\ndate_format = "%d/%m/%Y"\n'  # 1 is also the first synthetic stay's key
        '[stays]\nfile = "stays"\nid = "stay"\nperson = "person"\nstart = "admitted"\n'
        f'[events."labs.parquet"]\n{events}dictionary = {{ file = "tests.v1", label = "label" }}\n'
        f'[events."labs_2.parquet"]\n{events}'
    )
    real = rawmed.prepare("spec.toml", data, run, settings=TINY | {"privacy.filter_copies": False})
    real_tables, outputs, figures = dict(real), {}, {}
    for file_format in ("parquet", "csv", "meds"):
        outputs[file_format] = rawmed.generate(run, 40, format=file_format, seed=1)
        rawmed.evaluate(run, only="fidelity,privacy")
        metrics = json.loads((run / "report" / "metrics.json").read_text())
        assert metrics["differences"] == []
        figures[file_format] = {key: metrics[key] for key in ("figures", "columns", "items", "protected_values")}
    assert len(rawmed.generate(run, 7, format="csv")["stays"]) == 7
    shutil.rmtree(run)
    assert len(outputs["parquet"]["stays"]) == 40
    assert {"=mg\r\n/dL", "'=mmol"} <= set(outputs["csv"]["labs"]["unit"].to_pylist())
    assert dict(outputs["csv"]) == dict(outputs["parquet"]) == pickle.loads(pickle.dumps(outputs["meds"]))
    assert figures["csv"] == figures["parquet"] == figures["meds"]
    assert dict(real) == real_tables
