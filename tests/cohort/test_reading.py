import gzip
import itertools

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rawmed
from rawmed import RawmedError
from rawmed.cohort.headers import read_header
from rawmed.cohort.reading import load_source
from rawmed.cohort.sql import scratch_database
from rawmed.spec.tables import Reading
from tests.support import prepared, protected, ward, write_csv


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return protected(prepared(write_csv(tmp_path_factory.mktemp("clean") / "data", ward())))


def rewritten(change):
    def apply(data):
        (data / "labs.csv").write_bytes(change((data / "labs.csv").read_bytes()))

    return apply


def gzipped(data):
    (data / "deep" / "er").mkdir(parents=True)
    (data / "deep" / "er" / "LABS.CSV.gz").write_bytes(gzip.compress((data / "labs.csv").read_bytes()))
    (data / "labs.csv").unlink()


def parquet_parts(data):
    (data / "labs.csv").unlink()
    (data / "labs.parquet").mkdir()
    labs = ward()["labs"]
    labs[:100].to_parquet(data / "labs.parquet" / "0.parquet")
    labs[100:].to_parquet(data / "labs.parquet" / "1.parquet")


FORMS = {
    "semicolons and decimal commas": lambda data: write_csv(data, ward(), sep=";", decimal=","),
    "tabs": lambda data: write_csv(data, ward(), sep="\t"),
    "all quoted": lambda data: write_csv(data, ward(), quoting=1),
    "byte-order mark": lambda data: write_csv(data, ward(), encoding="utf-8-sig"),
    "crlf": lambda data: write_csv(data, ward(), lineterminator="\r\n"),
    "day first": lambda data: write_csv(data, ward(), date_format="%d.%m.%Y %H:%M"),
    "month first": lambda data: write_csv(data, ward(), date_format="%m/%d/%y %I:%M %p"),
    "day numbers": lambda data: write_csv(
        data,
        {"labs": ward()["labs"].assign(taken=lambda t: (t.taken - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"))},
    ),
    "zoned": lambda data: write_csv(data, ward(), date_format="%Y-%m-%dT%H:%M:%S+02:00"),
    "shuffled": lambda data: write_csv(
        data, {name: rows.sample(frac=1, random_state=0) for name, rows in ward().items()}
    ),
    "ids as decimals": lambda data: write_csv(data, {"labs": ward()["labs"].astype({"stay": float})}),
    "title": rewritten(lambda text: b"Lab export,,,,,,\n\n" + text),
    "empty rows": rewritten(lambda text: text.replace(b"\n9000005", b"\n\n,,,,,,\n9000005") + b"\n\n"),
    "a line of spaces": rewritten(lambda text: text.replace(b"\n9000005", b"\n   \n9000005")),
    "a space after each separator": lambda data: (
        write_csv(data, ward(), sep=";"),
        rewritten(lambda text: text.replace(b";", b"; "))(data),
    ),
    "thousands": lambda data: write_csv(
        data, {"labs": ward()["labs"].assign(stay=lambda t: t.stay.map("{:,}".format))}
    ),
    "gzip in a subfolder": gzipped,
    "parquet parts": parquet_parts,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_same_cohort(form, clean, tmp_path):
    data = write_csv(tmp_path / "it's [my] data", ward())
    FORMS[form](data)
    pd.testing.assert_frame_equal(protected(prepared(data)), clean)


def test_names_keep_the_files_spelling_and_stay_text_in_sql(clean, tmp_path):
    tables, odd = ward(), 'unit"; DROP TABLE stays; --'
    tables["labs"] = tables["labs"].rename(columns={"test": "TEST", "taken": "Taken", "unit": odd})
    found = protected(prepared(write_csv(tmp_path / "data", tables)))
    pd.testing.assert_frame_equal(found, clean.rename(columns={"test": "TEST", "unit": odd}))


def test_types_and_spellings_are_kept(tmp_path):
    data = write_csv(tmp_path / "data", ward())
    labs = rawmed.prepare(data / "spec.toml", data, tmp_path / "run")["labs"]
    assert list(map(str, labs.schema.types)) == [
        "int64",
        "int64",
        "timestamp[us]",
        "string",
        "double",
        "string",
        "string",
    ]
    assert set(labs["code"].to_pylist()) == {"007", "010", "02.50"}


def loaded(path, **reading):
    with scratch_database(path.parent / "scratch") as db:
        source = load_source(db, read_header(db, path, "id", "the key", Reading(**reading)), Reading(**reading))
        return [cell for (cell,) in db.execute(f"SELECT cell FROM {source.view} ORDER BY id").fetchall()]


@settings(max_examples=25)
@given(
    cells=st.lists(st.text(st.sampled_from(list("ab ,;\"'\n\t|é<-")), max_size=8), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
)
def test_any_text_comes_back_whole(cells, separator, tmp_path):
    cells = [f"x{cell}" for cell in cells]
    pd.DataFrame({"id": range(len(cells)), "cell": cells}).to_csv(tmp_path / "t.csv", sep=separator, index=False)
    assert loaded(tmp_path / "t.csv") == cells


def column_file(tmp_path, cells, separator=","):
    lines = [f"id{separator}cell", *(f"{n}{separator}{cell}" for n, cell in zip(itertools.count(), cells))]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        (["1"] * 30_000 + ["ERROR"], "ERROR"),
        (["1"] * 30_000 + ["1.5"], 1.5),
        (["1", "9" * 25], "9" * 25),
        (["1.5", "NaN"], None),
        (["None"], "None"),
    ],
)
def test_a_type_holds_for_every_cell(cells, last, tmp_path):
    assert loaded(column_file(tmp_path, cells))[-1] == last


def test_ambiguous_dates_are_refused_until_a_setting_settles_them(tmp_path):
    file = column_file(tmp_path, ["01/02/2024 10:00"])
    with pytest.raises(RawmedError, match=r"column 'cell'.*reading\.date_format"):
        loaded(file)
    assert loaded(file, date_format="%d/%m/%Y %H:%M")[0].month == 2


def test_ambiguous_commas_are_refused_until_a_setting_settles_them(tmp_path):
    file = column_file(tmp_path, ["1,250"], ";")
    with pytest.raises(RawmedError, match=r"reading\.decimal"):
        loaded(file)
    assert loaded(file, decimal=",") == [1.25]


def test_only_what_must_be_a_date_is_read_as_a_day_number(tmp_path):
    file = tmp_path / "t.csv"
    file.write_text(
        "id,chartdate,cost,cost_to_date,time,big\n1,43525,43525.25,43525,43525,1\n2,43526,50000.1,43526,0,9e300\n"
    )
    with scratch_database(tmp_path / "scratch") as db:
        source = load_source(db, read_header(db, file, "id", "", Reading()), Reading())
        first = db.execute(f"SELECT chartdate::VARCHAR, cost, cost_to_date, time FROM {source.view}").fetchall()[0]
    assert first == ("2019-03-01", 43525.25, 43525, 43525)
