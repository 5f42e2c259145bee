"""Messages and progress bars, on standard error. They are given names and counts, never cell values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from rich.box import HEAVY
from rich.console import Console
from rich.panel import Panel
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_SECONDS_BETWEEN_LOG_LINES = 60
Report = Callable[[int, int, str], None]  # done, total, remark


def say(message: str, style: str | None = None) -> None:
    console.print(message, style=style, soft_wrap=True)


def format_path(path: Path) -> Path:
    """Relative to the working directory if it is inside it, since that directory can be the source."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def alarm(title: str, reasons: Iterable[str]) -> None:
    console.print(Panel(Text("\n".join(reasons)), title=Text(title), style="bold red", box=HEAVY))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> None:
    table = Table(box=None, header_style="bold", pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(table)


@contextmanager
def progress(title: str) -> Iterator[Report]:
    """A bar on a terminal; in a job's log, a line a minute."""
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    last_line = monotonic()
    with Progress(TextColumn(title), *columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def report(done: int, total: int, remark: str) -> None:
            nonlocal last_line
            bar.update(task, completed=done, total=total, description=remark)
            if not console.is_terminal and monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
                last_line = monotonic()
                say(f"{title}: {done:,}/{total:,} {remark}")

        yield report
