"""Replacing the files of an output directory. The directory itself keeps its inode, permissions and links."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from rawmed.errors import RawmedError
from rawmed.runs.atomic import flush_folder, remove
from rawmed.runs.stages import file_digest

OwnedFiles = Collection[tuple[str, str]]  # the relative path and the SHA-256 of each file that may be replaced
_STAGING_PREFIX = ".rawmed-unfinished-"


def list_files(directory: Path) -> Iterator[str]:
    """Relative paths of everything but subdirectories, including hidden files and symbolic links."""
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if not name.startswith(_STAGING_PREFIX)]
        yield from ((parent / name).relative_to(directory).as_posix() for name in file_names if name != ".DS_Store")


def compute_checksums(directory: Path) -> dict[str, str]:
    """SHA-256 by relative path. It is empty for an entry that is not a regular file."""
    paths = {name: directory / name for name in sorted(list_files(directory))}
    return {name: file_digest(path) if path.is_file() else "" for name, path in paths.items()}


def format_checksums(directory: Path) -> str:
    """In the format of `sha256sum`."""
    return "".join(f"{checksum}  {name}\n" for name, checksum in compute_checksums(directory).items())


def check_replaceable(directory: Path, owned_files: OwnedFiles) -> None:
    """Raise unless `directory` can be written and contains only unchanged `owned_files`."""
    resolved = directory.resolve()
    nearest_existing = next(path for path in (resolved, *resolved.parents) if os.path.lexists(path))
    if not nearest_existing.is_dir():
        raise RawmedError(f"{nearest_existing} is not a directory, so it is left alone. Choose another directory.")
    if not os.access(nearest_existing, os.R_OK | os.W_OK | os.X_OK):
        raise RawmedError(f"{nearest_existing} is not writable. Change its permissions, or choose another directory.")
    owned_names = {name for name, _ in owned_files}
    for name in list_files(directory):
        path = directory / name
        if name not in owned_names or path.is_symlink() or not path.is_file():
            problem = "a file that this command did not write"
        elif (name, file_digest(path)) not in owned_files:
            problem = "a file that was edited, or that another run wrote"
        else:
            continue
        raise RawmedError(
            f"{directory} contains {problem} ({name}), so it is left alone. Move it, or choose another directory."
        )


@contextmanager
def open_staging_directory(directory: Path) -> Iterator[Path]:
    """A temporary subdirectory, whose files share the file system, group and default ACL of `directory`."""
    for stale_directory in directory.glob(f"{_STAGING_PREFIX}*"):
        remove(stale_directory)
    missing_directories = [path for path in (directory.resolve(), *directory.resolve().parents) if not path.exists()]
    directory.resolve().mkdir(parents=True, exist_ok=True)
    staging_directory = Path(mkdtemp(prefix=_STAGING_PREFIX, dir=directory))
    try:
        yield staging_directory
    finally:
        remove(staging_directory)
        _remove_empty_directories(missing_directories)


def replace_files(directory: Path, staging_directory: Path, owned_files: OwnedFiles, index_name: str) -> None:
    """Move the staged files into `directory` by renaming, and delete the files that they supersede.

    The file `index_name` is deleted first and appears last, so a directory that has it is complete.
    """
    flush_folder(staging_directory)
    check_replaceable(directory, owned_files)  # again, since the user may have edited a file in the meantime
    new_names = set(list_files(staging_directory))
    remove_files(directory, [index_name, *(set(list_files(directory)) - new_names)])
    for name in sorted(new_names, key=lambda name: name == index_name):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / name).replace(directory / name)


def remove_files(directory: Path, names: Collection[str]) -> None:
    """Also removes the subdirectories that this leaves empty."""
    for name in names:
        (directory / name).unlink(missing_ok=True)
        _remove_empty_directories([directory / parent for parent in Path(name).parents[:-1]])


def _remove_empty_directories(directories: list[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
