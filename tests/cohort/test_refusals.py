import gzip

import pytest

from tests.support import SPEC, cli, ward, write_csv


def without_file(data):
    (data / "labs.csv").unlink()


def truncated_gzip(data):
    write_csv(data, ward(3000))
    packed = gzip.compress((data / "labs.csv").read_bytes())
    (data / "labs.csv").unlink()
    (data / "labs.csv.gz").write_bytes(packed[: len(packed) * 3 // 4])


def ragged_line(data):
    with (data / "labs.csv").open("a") as file:
        file.write("1,2,SECRET,4,5,6,7,8,9\n" + "1,2,3,4,5,6,7\n")


def changed(table, change):
    return lambda data: write_csv(data, {table: change(ward()[table])})


CASES = {
    "missing file": (without_file, {}, ["'labs'", "Add labs.csv"]),
    "missing column": (
        changed("labs", lambda t: t.rename(columns={"taken": "takn"})),
        {},
        ["labs.csv", "'taken'", "'takn'", "events.labs.time"],
    ),
    "no header": (
        lambda data: write_csv(data, {"labs": ward()["labs"].assign(unit="SECRET")}, header=False),
        {},
        ["labs.csv", "'stay'"],
    ),
    "misspelt setting": (lambda data: None, {"privacy.min_person": 3}, ["privacy.min_persons"]),
    "misspelt exclusion": (lambda data: write_csv(data, {}, SPEC + 'exclude = ["untt"]'), {}, ["labs.csv", "'unit'"]),
    "empty cohort": (
        lambda data: None,
        {"cohort.min_events": 50},
        ["empty", "stays.csv", "fewer than 50 events", "Loosen"],
    ),
    "too few persons": (
        lambda data: write_csv(data, ward(8)),
        {},
        ["too small to protect", "stays.csv", "'person'", "Add data"],
    ),
    "every item rare": (
        changed("labs", lambda t: t.assign(test="SECRET" + t.stay.astype(str))),
        {},
        ["too small to protect", "'test'"],
    ),
    "truncated gzip": (truncated_gzip, {}, ["labs.csv.gz", "cut short", "again"]),
    "ragged line": (ragged_line, {}, ["labs.csv", "line 362"]),
    "mixed line endings": (
        lambda data: (data / "labs.csv").write_bytes((data / "labs.csv").read_bytes().replace(b"\n", b"\r\n", 9)),
        {},
        ["labs.csv", "line endings"],
    ),
    "a late byte of another encoding": (
        lambda data: (data / "labs.csv").write_bytes((data / "labs.csv").read_bytes() + b"1,2,3,4,5,\xb5g,7\n"),
        {},
        ["labs.csv", "UTF-8"],
    ),
    "repeated stay": (changed("stays", lambda t: t.assign(stay=1)), {}, ["stays.csv", "'stay'", "unique"]),
    "unreadable time": (
        changed("labs", lambda t: t.assign(taken="SECRET")),
        {},
        ["labs.csv", "'taken'", "date_format"],
    ),
    "other encoding": (lambda data: write_csv(data, ward(), encoding="utf-16"), {}, [".csv", "UTF-8"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_fault_gives_a_short_message_before_any_training(case, tmp_path):
    spoil, settings, expected = CASES[case]
    data = write_csv(tmp_path / "data", ward())
    spoil(data)
    result = cli("run", data / "spec.toml", "--data", data, "--out", tmp_path / "run", settings=settings)
    assert result.returncode == 1
    assert [words for words in expected if words not in result.stderr] == []
    assert len(result.stderr.splitlines()) <= 4
    assert not any(word in result.stderr for word in ("Traceback", "SECRET", "Training"))
