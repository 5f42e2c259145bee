import shutil
from pathlib import Path

import pytest

import rawmed
from rawmed import RawmedError
from tests.storage.conftest import SETTINGS
from tests.support import read_files, ward, write_csv

# Each writes different contents for a different `variant`.
WRITERS = {
    "generate": lambda run, out, variant: rawmed.generate(run, 5 + variant, out=out, workers=1),
    "evaluate": lambda run, out, variant: rawmed.evaluate(run, only="temporal", out=out, seed=variant),
    "export": lambda run, out, variant: rawmed.export(run, out, override="not-run", by=f"Owner {variant}"),
    "simulate": lambda run, out, variant: rawmed.simulate(out, 5 + variant),
}


@pytest.mark.parametrize("command", WRITERS)
def test_command_replaces_only_owned_files(command, run, tmp_path):
    write, directory, link = WRITERS[command], tmp_path / "shared", tmp_path / "link"
    directory.mkdir()
    directory.chmod(0o2750)
    link.symlink_to(directory)
    expected_status = directory.stat().st_ino, directory.stat().st_mode
    write(run, link, 0)
    first_files = read_files(directory)
    write(run, link, 1)
    files = read_files(directory)
    assert files != first_files
    assert link.is_symlink()
    assert (directory.stat().st_ino, directory.stat().st_mode) == expected_status

    for name in [*files, "notes.txt"]:
        (directory / name).write_bytes(files.get(name, b"") + b"reviewed\n")
        expected_files = read_files(directory)
        with pytest.raises(RawmedError, match="left alone"):
            write(run, link, 2)
        assert read_files(directory) == expected_files
        (directory / name).write_bytes(files.get(name, b""))


def test_generate_keeps_output_of_other_run_and_symlinks(run, tmp_path):
    other_run, output_directory = shutil.copytree(run, tmp_path / "other"), tmp_path / "output"
    rawmed.generate(other_run, 7, out=output_directory)
    with pytest.raises(RawmedError, match="left alone"):
        rawmed.generate(run, 5, out=output_directory)
    (output_directory / "labs.parquet").rename(tmp_path / "labs.parquet")
    (output_directory / "labs.parquet").symlink_to(tmp_path / "labs.parquet")
    with pytest.raises(RawmedError, match="left alone"):
        rawmed.generate(other_run, 5, out=output_directory)


def test_generate_keeps_file_edited_during_generation(run, monkeypatch):
    table = run / "synthetic" / "labs.parquet"
    monkeypatch.setattr("rawmed.sampling.generation.release_model", lambda: table.write_text("edited"))
    with pytest.raises(RawmedError, match="edited"):
        rawmed.generate(run, 5, workers=1)
    assert table.read_text() == "edited"


def test_generate_removes_superseded_files_and_repairs_interrupted_replacement(run):
    rawmed.generate(run, 5, format="meds")
    (run / "synthetic" / "manifest.json").unlink()
    (run / "synthetic" / ".rawmed-unfinished-1").mkdir()
    (run / "synthetic" / ".rawmed-unfinished-1" / "labs.csv").write_text("")
    rawmed.generate(run, 5, format="csv")
    assert sorted(path.name for path in (run / "synthetic").iterdir()) == ["labs.csv", "manifest.json", "stays.csv"]
    assert read_files(run / "report") == {}


@pytest.mark.parametrize("command", ["generate", "evaluate", "export"])
def test_command_rejects_source_and_reserved_directories(command, run, source, tmp_path):
    (tmp_path / "link").symlink_to(source)
    expected_files = read_files(source), read_files(run)
    for directory in (
        source,
        source / "new" / "output",
        tmp_path / "link" / "output",
        run,
        run / "private" / "scratch" / "output",
        run / "private" / "model" / "output",
        run / "synthetic" / "output",
        run / "report" / "output",
        run / "private" / "run.json" / "output",
    ):
        with pytest.raises(RawmedError, match="left alone"):
            WRITERS[command](run, directory, 0)
    assert (read_files(source), read_files(run)) == expected_files


def test_generate_rejects_directory_linked_from_source(tmp_path):
    source, linked_directory = write_csv(tmp_path / "source", ward()), tmp_path / "linked"
    linked_directory.mkdir()
    (source / "labs.csv").rename(linked_directory / "labs.csv")
    (source / "events").symlink_to(linked_directory)
    rawmed.prepare(source / "spec.toml", source, tmp_path / "run")
    with pytest.raises(RawmedError, match="input tables"):
        rawmed.generate(tmp_path / "run", 5, out=linked_directory / "output")


def test_generate_keeps_given_tables(run, tmp_path):
    rawmed.generate(run, 5, out=tmp_path / "output")
    with pytest.raises(RawmedError, match="input tables"):
        rawmed.generate(run, continue_from=tmp_path / "output", out=tmp_path / "output")


def test_run_is_created_inside_source_only_from_working_directory(tmp_path, monkeypatch):
    source = write_csv(tmp_path / "source", ward())
    with pytest.raises(RawmedError, match="inside the source"):
        rawmed.prepare(source / "spec.toml", source, source / "run")
    assert not (source / "run").exists()
    monkeypatch.chdir(source)
    rawmed.prepare("spec.toml", ".", "run", settings=SETTINGS)
    assert len(rawmed.generate("run", 5)["stays"]) == 5
    with pytest.raises(RawmedError, match="input tables"):
        rawmed.generate("run", 5, out="output")
    with pytest.raises(RawmedError, match="this run replaces"):
        rawmed.prepare("spec.toml", Path("run/private/real/train"), "run")


def test_init_keeps_dangling_symlink(source, tmp_path):
    (tmp_path / "spec.toml").symlink_to(tmp_path / "unmounted" / "spec.toml")
    with pytest.raises(RawmedError, match="exists"):
        rawmed.init(source, tmp_path / "spec.toml")
