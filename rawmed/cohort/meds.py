"""A MEDS dataset as ordinary tables. Each is named by a path inside the dataset's `data` folder."""

from pathlib import Path

SUBJECTS, STATIC, EVENTS = TABLES = "subjects", "static", "events"
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
WITH_TABLES = "tables"  # the folder in which our own MEDS output has the source's tables


def is_meds(root: Path) -> bool:
    described = any((root / "metadata" / name).is_file() for name in ("dataset.json", "codes.parquet"))
    return described and (root / "data").is_dir()


def is_meds_table(path: Path) -> bool:
    return path.name in TABLES and path.parent.name == "data" and is_meds(path.parents[1])


def table_query(name: str, shards: str, row: str) -> str:
    """`shards` is SQL for all rows, whose places are in the column `row`."""
    birth, death = (f"split_part(code, '//', 1) = '{code}' AND time IS NOT NULL" for code in (BIRTH, DEATH))
    if name == STATIC:
        return f"(SELECT * EXCLUDE (time) FROM {shards} WHERE time IS NULL)"
    if name == EVENTS:
        return f"(FROM {shards} WHERE time IS NOT NULL AND NOT coalesce(({birth}) OR ({death}), false))"
    # A subject's clock starts on the day of the first event, which keeps the events' times of day.
    first = f"coalesce(min(time) FILTER (NOT ({birth})), min(time), TIMESTAMP '2000-01-01')"
    return f"""(
        SELECT min({row}) AS {row}, subject_id, date_trunc('day', {first})::TIMESTAMP AS start,
               min(time) FILTER ({birth}) AS birth, min(time) FILTER ({death}) AS death
        FROM {shards} GROUP BY subject_id)"""
