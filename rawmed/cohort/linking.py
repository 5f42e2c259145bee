"""Giving each row of an event table its stay and its time on that stay's clock."""

from rawmed.cohort.layout import MINUTE, STAY, Table
from rawmed.cohort.numbers import is_integer
from rawmed.cohort.parents import key_text
from rawmed.cohort.reading import Source
from rawmed.cohort.sql import quoted
from rawmed.cohort.times import minutes_between
from rawmed.spec.tables import MINUTES_PER


def linked_rows(source: Source, table: Table, stays: Table, window: tuple[float, float]) -> str:
    """SQL for the source's rows with their stay, their minute, and the reason for leaving them out, if any.

    It reads the table `stays`. Where several stays share the link, a row with a timestamp goes to the last one
    that began before it, and any other row to the first one.
    """
    assert table.link and table.link_to
    ours, theirs = _comparable(f"src.{quoted(table.link)}", source, table, stays)
    start = f"{quoted(stays.time.name)}::TIMESTAMP" if stays.time else "NULL::TIMESTAMP"
    # Times are rounded to the minute against the window, so a stay takes rows from half a minute before it starts.
    date_only = bool(table.time and table.time.date_only)
    opens = f"date_trunc('day', {start})" if date_only else f"{start} - INTERVAL 30 SECONDS"
    order = f"OVER (PARTITION BY {theirs} ORDER BY {start}, {STAY})"
    candidates = f"""
        SELECT {STAY} AS stay, {theirs} AS link, {start} AS start, row_number() {order} = 1 AS first,
               {opens} AS opens, lead({opens}) {order} AS closes
        FROM stays WHERE __reason IS NULL"""
    minute, belongs, untimely = "NULL::DOUBLE", "stay.first", ""
    if table.time:
        time = f"src.{quoted(table.time.name)}"
        if table.time_unit:
            minute = f"({time}::DOUBLE * {MINUTES_PER[table.time_unit]})"
        else:
            minute, at = minutes_between("stay.start", time, date_only), f"coalesce({time}::TIMESTAMP, '-infinity')"
            belongs = f"(stay.first OR {at} >= stay.opens) AND (stay.closes IS NULL OR {at} < stay.closes)"
        untimely = f"""
            WHEN {minute} IS NULL OR NOT isfinite({minute}) THEN 'no time'
            WHEN {minute} < '{window[0] - 0.5}'::DOUBLE THEN 'before the window'
            WHEN {minute} >= '{window[1] + 0.5}'::DOUBLE THEN 'after the window'"""
    return f"""
        SELECT src.*, stay.stay AS {STAY}, {minute} AS {MINUTE},
               CASE WHEN {ours} IS NULL THEN CASE WHEN {source.blank_row} THEN 'empty row' ELSE 'no link to a stay' END
                    WHEN stay.stay IS NULL THEN 'its stay is not in the cohort' {untimely} END AS __reason
        FROM {source.view} src LEFT JOIN ({candidates}) stay ON {ours} = stay.link AND {belongs}"""


def _comparable(link: str, source: Source, table: Table, stays: Table) -> tuple[str, str]:
    """SQL for a row's link and for the stays' column that it refers to."""
    assert table.link and table.link_to
    ours, theirs = source.types[table.link], stays.column(table.link_to).sql_type
    if is_integer(ours) and is_integer(theirs):
        return link, quoted(table.link_to)
    return key_text(link, ours), key_text(quoted(table.link_to), theirs)


def rows_by_person(linked: str, source: Source, table: Table, stays: Table) -> str:
    """SQL that counts linked rows by reason and person. A link that no stay has stands for a person of its own."""
    assert table.link and table.link_to
    ours, theirs = _comparable(quoted(table.link), source, table, stays)
    return f"""
        SELECT __reason, coalesce(__known, 'link ' || {ours}) AS __person_key, __rows AS rows
        FROM (SELECT __reason, {quoted(table.link)}, count(*) AS __rows FROM {linked} GROUP BY ALL) counted
        LEFT JOIN (SELECT {theirs} AS __link, min(__person_key) AS __known FROM stays GROUP BY 1) ON {ours} = __link"""
