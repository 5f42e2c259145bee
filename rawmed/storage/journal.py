"""An undo log, so that a command that fails validation leaves the run directory as it was."""

from collections.abc import Callable
from pathlib import Path

from rawmed.runs.atomic import remove, write_text


class Journal:
    """File operations that `roll_back` reverts, up to the last `commit`."""

    def __init__(self) -> None:
        self._undo_steps: list[Callable[[], object]] = []

    def add_undo_step(self, undo: Callable[[], object]) -> None:
        self._undo_steps.append(undo)

    def create_directory(self, directory: Path, mode: int = 0o777) -> Path:
        """Create `directory` and any missing parents. A rollback removes it with its contents, unless it existed."""
        for parent in reversed(directory.parents):
            if not parent.exists():
                parent.mkdir(exist_ok=True)
                self.add_undo_step(lambda parent=parent: any(parent.iterdir()) or parent.rmdir())  # type: ignore[misc]
        if not directory.exists():
            directory.mkdir(mode, exist_ok=True)
            self.add_undo_step(lambda: remove(directory))
        return directory

    def recreate_directory(self, directory: Path) -> Path:
        """For temporary files only: a rollback does not restore the previous contents."""
        remove(directory)
        return self.create_directory(directory)

    def rename_directory(self, source: Path, target: Path) -> None:
        self.create_directory(target.parent)
        source.rename(target)
        self.add_undo_step(lambda: target.rename(source))

    def write_text(self, path: Path, text: str) -> None:
        previous_text = path.read_text("utf-8") if path.exists() else None
        if text != previous_text:
            write_text(path, text)
            self.add_undo_step(
                lambda: path.unlink(missing_ok=True) if previous_text is None else write_text(path, previous_text)
            )

    def commit(self) -> None:
        self._undo_steps.clear()

    def roll_back(self) -> None:
        while self._undo_steps:
            self._undo_steps.pop()()
