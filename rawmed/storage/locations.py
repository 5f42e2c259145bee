"""Where a run directory and its outputs may be."""

import os
from collections.abc import Iterable
from pathlib import Path

from rawmed.errors import RawmedError

# rawmed moves or deletes these subdirectories of `private/` without looking at their contents.
_MANAGED_DIRECTORIES = ("cohort", "real", "codec", "model", "stages", "work", "scratch", "shards", "outputs", "ranks")


def is_inside(path: Path, directory: Path) -> bool:
    """Whether `path` is `directory` or below it, either as it is spelled or after resolving symbolic links."""
    spelled = Path(os.path.normpath(path.absolute()))
    return any(prefix.resolve().is_relative_to(directory.resolve()) for prefix in (path, *spelled.parents))


def is_managed(path: Path, run_directory: Path) -> bool:
    return any(is_inside(path, run_directory / "private" / name) for name in _MANAGED_DIRECTORIES)


def check_run_location(run_directory: Path, source_directory: Path, is_new: bool) -> None:
    """A new run is created inside the source only where that is the working directory, as in `--data . --out run`."""
    if is_managed(source_directory, run_directory):
        raise RawmedError("--data is inside a directory that this run replaces. Choose another --out.")
    if is_new and is_inside(run_directory, source_directory) and not is_inside(Path.cwd(), source_directory):
        raise RawmedError("--out is inside the source directory, which is left alone. Choose another --out.")


def check_outside_sources(output_directory: Path, run_directory: Path, source_paths: Iterable[Path]) -> None:
    for source_path in source_paths:
        # A run directory below the source is not read as source data, so its outputs may stay in it.
        is_in_nested_run = (
            is_inside(output_directory, run_directory)
            and is_inside(run_directory, source_path)
            and not is_inside(source_path, run_directory)
        )
        if is_inside(output_directory, source_path) and not is_in_nested_run:
            raise RawmedError(
                "The output directory is inside a directory of input tables, which is left alone. "
                "Choose a directory outside it."
            )
