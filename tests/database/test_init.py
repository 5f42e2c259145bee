import numpy as np
import pandas as pd
import pytest

import rawmed
from rawmed import RawmedError
from rawmed.cohort.store import Cohort
from tests.database.hospital import hospital, written
from tests.support import ward

SMALL = {name: hospital()[name] for name in ("patients", "admissions", "icustays", "labs", "d_labitems")}


def drafted(data, **settings):
    """The spec, and the cohort's protected lab rows."""
    spec = rawmed.init(data, data.with_suffix(".toml"), settings=settings)
    rawmed.prepare(spec, data, data.with_suffix(".run"))
    cohort = Cohort(data.with_suffix(".run") / "private" / "cohort")
    return spec, cohort.events("train", cohort.layout.table("labs")).to_pandas()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return drafted(written(tmp_path_factory.mktemp("clean") / "data", SMALL))


def titled(data):
    for file in written(
        data, SMALL, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", lineterminator="\r\n"
    ).iterdir():
        file.write_bytes(b"\xef\xbb\xbfExport of 13 January, all wards\r\n\r\n" + file.read_bytes() + b"\r\n")


def one_workbook(data):
    data.mkdir()
    with pd.ExcelWriter(data / "Export.xlsx") as book:
        pd.DataFrame({"Read me first": []}).to_excel(book, sheet_name="About", index=False)
        for name, rows in SMALL.items():
            rows.to_excel(book, sheet_name=name.capitalize(), index=False, startrow=2)


def typed_into_a_workbook(data):
    (written(data, SMALL) / "labs.csv").unlink()
    labs = SMALL["labs"].copy()
    for name in labs.select_dtypes(float):
        labs[name] = labs[name].map(lambda number: str(number).replace(".", ","), na_action="ignore")
    with pd.ExcelWriter(data / "labs.xlsx") as book:
        pd.DataFrame({"Made by": ["the lab"], "Rows": [len(labs)]}).to_excel(book, sheet_name="Read me", index=False)
        labs.to_excel(book, sheet_name="Sheet1", index=False)


def in_parts(names):
    def write(data):
        (written(data, SMALL) / "labs.csv").unlink()
        (data / "labs").mkdir()
        for name, rows in zip(names, (SMALL["labs"][:400], SMALL["labs"].iloc[400:, ::-1]), strict=True):
            rows.to_csv(data / name, index=False)

    return write


FORMS = {
    "European, with a title": titled,
    "one workbook": one_workbook,
    "a workbook with notes, and numbers as text": typed_into_a_workbook,
    "numbered files": in_parts(["labs.csv", "labs_2.csv"]),
    "a folder of parts": in_parts(["labs/part-0.csv.gz", "labs/part-1.csv.gz"]),
    "shuffled, with every tenth row twice": lambda data: written(
        data, {name: pd.concat([rows, rows[::10]]).sample(frac=1, random_state=0) for name, rows in SMALL.items()}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_exports_as_people_save_them_give_the_same_draft_and_cohort(form, clean, tmp_path):
    FORMS[form](tmp_path / "data")
    spec, labs = drafted(tmp_path / "data")
    assert (spec.stays, spec.events) == (clean[0].stays, clean[0].events)
    pd.testing.assert_frame_equal(labs, clean[1])


def test_keys_are_found_under_other_names(tmp_path):
    """The layout of Synthea: a table's key is `Id`, and others name it by the table."""
    tables, ids = ward(), np.array([f"{n * 7919:08x}-case" for n in range(60)])
    stays = tables["stays"].assign(stay=ids).set_axis(["Id", "PATIENT", "START"], axis=1)
    labs = tables["labs"].assign(stay=ids.repeat(6)).rename(columns={"stay": "ENCOUNTER", "row": "Id"})
    patients = pd.DataFrame({"Id": stays.PATIENT, "FIRST": "Ada", "CITY": "Springfield", "GENDER": ["F", "M"] * 30})
    spec, rows = drafted(written(tmp_path / "data", {"encounters": stays, "labs": labs, "patients": patients}))
    assert (spec.stays.file, spec.stays.person, spec.stays.attributes) == ("encounters", "PATIENT", ["GENDER"])
    assert (spec.events["labs"].link, spec.events["labs"].item, rows["__stay"].nunique()) == ("ENCOUNTER", "test", 48)


@pytest.mark.parametrize("with_persons", [False, True])
def test_stays_with_no_table_or_no_start_come_from_their_events(with_persons, tmp_path):
    labs = ward()["labs"].rename(columns={"stay": "patient_id"})
    persons = {"patients": pd.DataFrame({"patient_id": labs.patient_id.unique(), "sex": ["F", "M"] * 30})}
    spec, rows = drafted(written(tmp_path / "data", {"labs": labs} | (persons if with_persons else {})))
    assert (spec.stays.from_events, spec.stays.attributes) == (True, ["sex"] * with_persons)
    assert rows["__minute"].between(0, 2 * 1440).all()


def test_odd_names_stay_text_in_the_spec(tmp_path):
    odd = 'nurse_id"\n[privacy]\nmin_persons = 1 #'
    data = written(tmp_path / "data", {"stays": ward()["stays"]})
    ward()["labs"].assign(**{odd: "N7"}).to_parquet(data / "labs.parquet")
    spec, _ = drafted(data)
    assert (spec.events["labs"].exclude, spec.privacy.min_persons) == ([odd], 5)


def test_a_presets_layout_is_recognised_unless_that_is_turned_off(simulated, tmp_path):
    known, unknown = (
        rawmed.init(simulated, tmp_path / f"{presets}.toml", presets=presets) for presets in (True, False)
    )
    assert (known.tasks, known.window_hours, unknown.tasks) == (rawmed.load_spec("simulated").tasks, "whole", {})
    assert {name: (own.time, own.item) for name, own in unknown.events.items()} == {
        name: (own.time, own.item) for name, own in rawmed.load_spec("simulated").events.items()
    }


@pytest.mark.parametrize("spelling", ["1.234,0", "1 234,0", "1\u00a0234,0", "1,234.0", "1 234.0"])
def test_thousands_may_be_set_apart(spelling, tmp_path):
    data = written(tmp_path / "data", ward() | {"labs": ward()["labs"].assign(value=spelling)}, sep=";")
    assert set(drafted(data)[1]["value"].astype(float)) == {1234}


def test_an_empty_table_is_named_when_nothing_can_be_drafted(tmp_path):
    with pytest.raises(RawmedError, match=r"Left out: labs \(it has no rows\)"):
        rawmed.init(written(tmp_path / "data", ward() | {"labs": ward()["labs"][:0]}), tmp_path / "spec.toml")


def test_tables_that_nothing_links_get_a_message(tmp_path):
    with pytest.raises(RawmedError, match="No column links rows"):
        rawmed.init(written(tmp_path / "data", {"d_labitems": SMALL["d_labitems"]}), tmp_path / "spec.toml")
