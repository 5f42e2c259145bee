"""The privacy rules: what too few persons share is generalized or suppressed before any model sees it.

Every rule is fitted on the training split alone and applied to all splits. The rules are computed on the distinct
(item, cell) pairs of a column and then joined back to its rows.
"""

from collections.abc import Mapping

from rawmed.cohort import limits
from rawmed.cohort.headers import ROW
from rawmed.cohort.layout import MINUTE, PERSON, SPLIT, STAY, Column, Table
from rawmed.cohort.ledger import RuleEffect
from rawmed.cohort.numbers import is_integer
from rawmed.cohort.sql import Database, as_text, literal, number_in, one_row, quoted, scalar
from rawmed.privacy.categories import fit_categories
from rawmed.privacy.generalization import GeneralizationRules
from rawmed.privacy.times import round_rare_times
from rawmed.privacy.top_coding import fit_number_ranges
from rawmed.spec.settings import Privacy

SUPPRESSED_ITEM = "suppressed item"
_DECIMALS = 4
_MIN_MEASUREMENT_VALUES = 10
_TRAIN_PERSON = f"CASE WHEN {SPLIT} = 'train' THEN {PERSON} END"


def protected_name(table: Table) -> str:
    return quoted(f"protected {table.name}")


def protect_table(
    db: Database, rows: str, table: Table, labels: Mapping[str, str], privacy: Privacy
) -> list[RuleEffect]:
    """Create `protected <table>` from the linked `rows`, with cells as text, and add to the table `caps`.

    `labels` are the dictionary labels of the items.
    """
    db.execute('CREATE TABLE IF NOT EXISTS caps ("table" TEXT, item TEXT, "column" TEXT, low DOUBLE, high DOUBLE)')
    rows, effects = round_rare_times(db, rows, table, privacy.category_threshold)
    item_count, item_cells = 1, "'' AS __item, false AS __suppressed, false AS __truncated"
    if table.item:
        item, unscoped = table.column(table.item), f"(SELECT *, '' AS __item FROM {rows})"
        _map_column(db, unscoped, table, item, labels, "item_map", privacy)
        item_count = _check_category_count(db, "item_map", table, item, 1)
        effects += _count_effects(db, unscoped, "item_map", table, item)
        rows = f"{rows} rows LEFT JOIN item_map map ON rows.{quoted(item.name)} = map.cell"
        item_cells = """map.safe AS __safe_item, coalesce(map.safe, '') AS __item,
            coalesce(map.rule NOT LIKE 'generalized%', false) AS __suppressed,
            coalesce(map.is_truncated, false) AS __truncated"""
    db.execute(
        f"CREATE OR REPLACE VIEW mapped_items AS SELECT rows.*, {item_cells} FROM {rows} {'rows' * (not table.item)}"
    )
    _suppress_rare_keys(db, table, privacy.category_threshold)
    cells, joins = [f"rows.__safe_item AS {quoted(table.item)}"] if table.item else [], []
    for index, column in enumerate(table.dependent):
        name, mapping = quoted(column.name), f"map{index}"
        # A weight is capped over all items at once, or it would change from one drug to the next.
        scope = "''" if column.per_stay or column.in_key else "rows.__item"
        is_withheld = _select_withheld_cells(table, column)
        kept_rows = f"(SELECT * REPLACE ({scope} AS __item) FROM itemised rows WHERE NOT {is_withheld})"
        _map_column(db, kept_rows, table, column, labels, mapping, privacy)
        _check_category_count(db, mapping, table, column, item_count)
        withheld_rows = f"FROM itemised WHERE {is_withheld} AND {SPLIT} = 'train' AND {name} IS NOT NULL"
        withheld_counts = one_row(db, f"SELECT count(*), count(DISTINCT {PERSON}) {withheld_rows}")
        effects += _count_effects(db, kept_rows, mapping, table, column, withheld_counts)
        cells.append(f"CASE WHEN NOT {is_withheld} THEN {mapping}.safe END AS {name}")
        joins.append(f"LEFT JOIN {mapping} ON {scope} = {mapping}.item AND rows.{name} = {mapping}.cell")
    db.execute(f"""
        CREATE TABLE {protected_name(table)} AS
        SELECT {", ".join([ROW, STAY, PERSON, SPLIT, MINUTE, *cells])} FROM itemised rows {" ".join(joins)}""")
    return effects


def _suppress_rare_keys(db: Database, table: Table, min_persons: int) -> None:
    """Create the view `itemised`. A code's version is part of its key, so a rare pair of them is a suppressed item."""
    rows = "FROM mapped_items"
    if table.item and (key_parts := [quoted(column.name) for column in table.dependent if column.in_key]):
        key, marker = f"hash(__item, {', '.join(key_parts)})", table.column(table.item).marker
        shared_keys = f"SELECT {key} {rows} GROUP BY 1 HAVING count(DISTINCT {_TRAIN_PERSON}) >= {min_persons}"
        rows = f"""
            SELECT * EXCLUDE (__is_rare) REPLACE (
                if(__is_rare, {literal(marker) if marker else "NULL"}, __safe_item) AS __safe_item,
                if(__is_rare, {literal(marker or "")}, __item) AS __item, __suppressed OR __is_rare AS __suppressed)
            FROM (SELECT *, __item != '' AND {key} NOT IN ({shared_keys}) AS __is_rare {rows})"""
    db.execute(f"CREATE OR REPLACE VIEW itemised AS {rows}")


def _has_measurements(table: Table) -> bool:
    return any(column.scored_as_number and column.describes_item and not column.per_stay for column in table.dependent)


def _select_withheld_cells(table: Table, column: Column) -> str:
    """SQL for the rows whose item makes this cell null. A measurement means nothing under a truncated name."""
    if not column.describes_item:
        return "false"
    return "(__suppressed OR __truncated)" if _has_measurements(table) and not column.per_stay else "__suppressed"


def _check_category_count(db: Database, mapping: str, table: Table, column: Column, item_count: int) -> int:
    is_text = "true" if column.kind == "category" else f"{number_in('safe')} IS NULL"
    count = 0 if column.kind == "number" else scalar(db, f"SELECT count(DISTINCT safe) FROM {mapping} WHERE {is_text}")
    location, hint = f"{table.name}.{column.name}", "Exclude the column, or raise privacy.min_persons"
    limits.refuse_beyond(limits.CATEGORIES, count, "categories that enough persons share", location, hint)
    limits.refuse_beyond(limits.PAIRS, count * item_count, "possible pairs of item and category", location, hint)
    return int(count)


def _map_column(
    db: Database, rows: str, table: Table, column: Column, labels: Mapping[str, str], mapping: str, privacy: Privacy
) -> None:
    """Create the table `mapping` (item, cell, rule, safe, is_truncated): what each cell becomes, and by which rule."""
    _collect_pairs(db, rows, column, privacy.number_threshold)
    fit_number_ranges(db, table, column, labels, privacy)
    is_item = column.name == table.item
    is_value = bool(table.item) and not is_item
    is_measured = is_item and _has_measurements(table)
    rules = GeneralizationRules(
        min_persons=privacy.number_threshold if is_value and column.describes_item else privacy.category_threshold,
        min_specific_persons=0 if is_value or is_measured else privacy.number_threshold,
        code_length=column.coarsen,
        infers_levels=column.sql_type == "VARCHAR" and not column.in_key,
        merges_into_common=not is_measured,
        min_column_persons=privacy.category_threshold if is_value else None,
    )
    texts = "(SELECT item AS scope, text, person FROM pairs JOIN holders USING (item, cell) WHERE number IS NULL)"
    fit_categories(db, texts, column.name, rules)
    # A marker among an item's values would be read as one of its results.
    marker = literal(column.marker) if column.marker and not is_value else "NULL"
    unit = "item" if is_item else "category"
    # A number that few persons share keeps only its leading digits, so that it cannot be a record or phone number.
    places = f"{privacy.rare_number_digits - 1} - floor(log10(greatest(abs(number), 1e-30)))::INTEGER"
    places = f"if(person_count < {privacy.category_threshold}, {places}, greatest({_DECIMALS}, {places}))"
    db.execute(f"""
        CREATE OR REPLACE TABLE {mapping} AS
        WITH judged AS (
            SELECT pairs.*, categories.safe, is_truncated,
            least(greatest(round(number, {places}), low), high) AS bounded, CASE
                WHEN number IS NOT NULL THEN CASE
                    WHEN {column.is_end} AND number < 0 THEN 'ends before it starts'
                    WHEN NOT coalesce(number <= stop, false) THEN 'suppressed number'
                    WHEN number < low OR number > high THEN 'capped'
                    WHEN bounded != number THEN 'rounded' END
                WHEN pairs.text IS NULL THEN 'not a finite number'
                WHEN categories.safe IS NULL THEN 'suppressed {unit}'
                WHEN is_identifier THEN 'holds an identifier'
                WHEN categories.safe != pairs.text THEN 'generalized {unit}' END AS rule
            FROM pairs LEFT JOIN categories ON pairs.item = categories.scope AND pairs.text = categories.text
            ASOF LEFT JOIN number_ranges ON pairs.item = number_ranges.item AND number >= start
        )
        SELECT item, cell, rule, is_truncated, CASE
            WHEN rule IS NULL THEN text
            WHEN rule IN ('capped', 'rounded') THEN {_format_number("bounded", column)}
            WHEN rule LIKE 'generalized%' THEN safe
            WHEN number IS NULL THEN {marker} END AS safe
        FROM judged""")


def _collect_pairs(db: Database, rows: str, column: Column, max_threshold: int) -> None:
    """Create `pairs` (item, cell, text, number, row_count, person_count) and `holders` (item, cell, person)."""
    name, text = quoted(column.name), as_text("cell", column.sql_type)
    number = {"number": f"({text})::DOUBLE", "mixed": number_in(text), "category": "NULL::DOUBLE"}[column.kind]
    # A pair whose persons set `max_threshold` different bits passes every threshold. It gets that many placeholder
    # persons, so only the other pairs need their persons listed.
    db.execute(f"""
        CREATE OR REPLACE TABLE counted AS
        SELECT __item AS item, {name} AS cell, count(*) FILTER ({SPLIT} = 'train') AS row_count,
               coalesce(bit_count(bit_or(1::BIGINT << ({_TRAIN_PERSON} % 62))) >= {max_threshold}, false) AS is_common
        FROM {rows} WHERE {name} IS NOT NULL GROUP BY ALL;
        CREATE OR REPLACE TABLE holders AS
        SELECT DISTINCT rare.item, rare.cell, {_TRAIN_PERSON} AS person
        FROM {rows} rows JOIN (FROM counted WHERE NOT is_common) rare ON __item = rare.item AND rows.{name} = rare.cell
        UNION ALL SELECT item, cell, -1 - unnest(range({max_threshold})) FROM counted WHERE is_common;
        CREATE OR REPLACE TABLE pairs AS
        SELECT item, cell, {text} AS text, {number} AS number, row_count, person_count
        FROM counted JOIN (SELECT item, cell, count(person) AS person_count FROM holders GROUP BY ALL)
        USING (item, cell)""")
    if column.kind == "mixed" and not column.scored_as_number:
        # Among texts such as doses and frequencies, a number is one more category, unless its item is a measurement.
        fraction = "coalesce(sum(row_count) FILTER (number IS NOT NULL) / sum(row_count), 0)"
        db.execute(f"""
            UPDATE pairs SET number = NULL WHERE (SELECT {fraction} FROM pairs) < 0.5 AND item NOT IN (
                SELECT item FROM pairs GROUP BY item
                HAVING {fraction} >= 0.8 AND count(number) FILTER (row_count > 0) >= {_MIN_MEASUREMENT_VALUES})""")


def _format_number(number: str, column: Column) -> str:
    if is_integer(column.sql_type):
        return f"TRY_CAST({number} AS HUGEINT)::VARCHAR"
    return as_text(f"({number} + 0)", "DOUBLE")


def _count_effects(
    db: Database, rows: str, mapping: str, table: Table, column: Column, withheld_counts: tuple[int, ...] = (0, 0)
) -> list[RuleEffect]:
    """`withheld_counts` are the cells and persons that were left out of `rows` because of their item."""
    changed = f"""
        SELECT map.rule, count(*), count(DISTINCT {PERSON})
        FROM {rows} rows JOIN {mapping} map ON __item = map.item AND rows.{quoted(column.name)} = map.cell
        WHERE map.rule IS NOT NULL AND {SPLIT} = 'train' GROUP BY 1 ORDER BY 1"""
    counts = [*db.execute(changed).fetchall(), ("its item is rare", *withheld_counts)]
    total = (scalar(db, "SELECT sum(row_count) FROM counted") or 0) + withheld_counts[0]
    return [
        RuleEffect(table=table.name, column=column.name, rule=rule, cells=cells, persons=persons, share=cells / total)
        for rule, cells, persons in counts
        if cells
    ]
