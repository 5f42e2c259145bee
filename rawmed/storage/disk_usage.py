"""The disk space that a run uses, and which of it can be freed."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import get_args

from rich.filesize import decimal

from rawmed.runs.folder import Run
from rawmed.runs.stages import STAMP, STARTED, Stage
from rawmed.storage.migration import FORMAT_1_OUTPUTS
from rawmed.terminal import format_path


def measure_size(directory: Path) -> int:
    """In bytes."""
    byte_count = 0
    for parent, _, file_names in directory.walk():
        for name in file_names:
            with suppress(FileNotFoundError):  # a running command's temporary file
                byte_count += (parent / name).lstat().st_size
    return byte_count


def describe_disk_usage(run: Run) -> str:
    """The total, then a shell command for each directory that the current settings do not need."""
    descriptions = {run.shards: "generated shards, from which an interrupted generate resumes"}
    for stage in get_args(Stage):
        for stamp_name, state in ((STAMP, "earlier"), (STARTED, "unfinished")):
            for directory, stamp in run.stages.list_archived(stage, stamp_name):
                descriptions[directory] = f"{state} {stage}: {stamp.explain_mismatch(stage, run.spec)}"
    descriptions[run.stages.archive_directory / FORMAT_1_OUTPUTS] = "a copy of an earlier release's tables and report"
    sizes = {directory: size for directory in descriptions if (size := measure_size(directory))}
    lines = [f"Disk used: {decimal(measure_size(run.path))}."]
    if sizes:
        lines[0] += f" To free {decimal(sum(sizes.values()))}, while no command is running:"
    lines += [
        f"  rm -r {shlex.quote(str(format_path(directory)))}  # {decimal(size)}, {descriptions[directory]}"
        for directory, size in sizes.items()
    ]
    return "\n".join(lines)
