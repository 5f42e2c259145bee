"""The `prepare` stage: from the source files to the real splits and the protected event table."""

from pathlib import Path

from rawmed.cohort.capping import cap_stays, learnt_cells, refuse_long_stays
from rawmed.cohort.files import DataFolder
from rawmed.cohort.headers import ROW
from rawmed.cohort.layout import MINUTE, PERSON, SPLIT, SPLITS, STAY, Layout, Table
from rawmed.cohort.ledger import Ledger, SplitSize, Tally
from rawmed.cohort.loading import Loader, kept_name
from rawmed.cohort.regularities import learn_regularities
from rawmed.cohort.sql import Database, one_row, quoted, scratch_database, write_parquet
from rawmed.cohort.stays import split_by_person
from rawmed.cohort.store import REGULARITIES, Cohort
from rawmed.cohort.times import as_learnt
from rawmed.errors import RawmedError
from rawmed.privacy.protection import SUPPRESSED_ITEM, protect_table, protected_name
from rawmed.spec import Spec


def prepare_cohort(spec: Spec, data: DataFolder, cohort: Cohort, real: Path, scratch: Path) -> None:
    with scratch_database(scratch) as db:
        layout, ledger = Loader(db, spec, data).load(cohort)
        _drop_sparse_stays(db, layout, ledger)
        _refuse_if_empty(db, spec, data, ledger)
        refuse_long_stays(db)
        split_by_person(db, spec.seed)
        ledger.splits = split_sizes(db, spec, data)
        privacy = spec.privacy.scale_to_cohort(ledger.splits["train"].persons)
        _count_parents(db, layout, ledger)
        _write_real(db, layout, cohort, real)
        stays, regularities = f"(SELECT *, {STAY} AS {ROW}, NULL::DOUBLE AS {MINUTE} FROM cohort)", {}
        formulas = [*(events.derived for events in spec.events.values()), spec.stays.derived]
        for table, derived in zip([*layout.events, layout.stays], formulas, strict=True):
            rows = as_learnt(table, stays if table is layout.stays else f"({_with_persons(table)})")
            ledger.protection += protect_table(db, rows, table, cohort.labels(table), privacy)
            regularities[table.name] = learn_regularities(db, rows, table, derived, privacy.category_threshold)
            db.execute(f"DROP TABLE IF EXISTS {kept_name(table)}")
        _refuse_if_all_rare(privacy.category_threshold, layout, ledger)
        cap_stays(db, as_learnt(layout.stays, stays), layout, ledger, spec.privacy.min_persons)
        _write_protected(db, layout, cohort)
    cohort.regularities_path.write_bytes(REGULARITIES.dump_json(regularities))
    cohort.layout_path.write_text(layout.model_dump_json(indent=1), encoding="utf-8")
    cohort.ledger_path.write_text(ledger.model_dump_json(indent=1), encoding="utf-8")


def _stays_path(spec: Spec, data: DataFolder) -> Path:
    return data.find(spec.stay_files[0]) if spec.stay_files else data.path


def _with_persons(table: Table) -> str:
    return f"SELECT rows.*, {PERSON}, {SPLIT} FROM {kept_name(table)} rows JOIN cohort USING ({STAY})"


def _drop_sparse_stays(db: Database, layout: Layout, ledger: Ledger) -> None:
    reason = f"fewer than {layout.min_events} events" if layout.min_events > 1 else "no events"
    events = " UNION ALL ".join(f"SELECT {STAY} FROM {kept_name(table)}" for table in layout.events)
    db.execute(f"CREATE TABLE lengths AS SELECT {STAY}, count(*) AS __events FROM ({events}) GROUP BY 1")
    enough = f"{STAY} IN (SELECT {STAY} FROM lengths WHERE __events >= {layout.min_events})"
    sparse, persons = f"__reason IS NULL AND NOT {enough}", "count(*), count(DISTINCT __person_key)"
    ledger.stays.leave_out(reason, *one_row(db, f"SELECT {persons} FROM stays WHERE {sparse}"))
    for table in layout.events:
        owners = f"SELECT {STAY}, __person_key, __reason FROM stays"
        rows = f"SELECT {persons} FROM {kept_name(table)} JOIN ({owners}) USING ({STAY})"
        ledger.rows[table.name].leave_out(f"its stay has {reason}", *one_row(db, f"{rows} WHERE {sparse}"))
        ledger.rows[table.name].persons["kept"] = one_row(db, f"{rows} WHERE {enough}")[1]
    db.execute(f"UPDATE stays SET __reason = '{reason}' WHERE {sparse}")


def _refuse_if_empty(db: Database, spec: Spec, data: DataFolder, ledger: Ledger) -> None:
    def account(counted: Tally) -> str:
        return "; ".join(f"{count:,} {reason}" for reason, count in counted.left_out.items()) or "it has no rows"

    if not ledger.stays.kept:
        tables = "".join(f"\n  rows of {name}: {account(rows)}" for name, rows in ledger.rows.items())
        raise RawmedError(
            f"The cohort is empty: no stay of {_stays_path(spec, data)} is left ({account(ledger.stays)}).{tables}\n"
            "Loosen [cohort] or window_hours, or check each table's link and time columns."
        )


def split_sizes(db: Database, spec: Spec, data: DataFolder) -> dict[str, SplitSize]:
    sizes = {}
    for split in SPLITS:
        counts = f"count(DISTINCT {PERSON}), count(*), coalesce(sum(__events), 0)"
        persons, stays, events = one_row(
            db, f"SELECT {counts} FROM cohort JOIN lengths USING ({STAY}) WHERE {SPLIT} = '{split}'"
        )
        sizes[split] = SplitSize(persons=persons, stays=stays, events=events)
    needed = 2 * spec.privacy.min_persons
    if sizes["train"].persons < needed or not sizes["valid"].persons:
        raise RawmedError(
            f"The cohort is too small to protect: {_stays_path(spec, data)} gives {sizes['train'].persons} training "
            f"persons (column '{spec.stays.person or spec.stays.id}'), and privacy.min_persons = "
            f"{spec.privacy.min_persons} needs {needed}, with more held out. Add data, or loosen [cohort]."
        )
    return sizes


def _refuse_if_all_rare(threshold: int, layout: Layout, ledger: Ledger) -> None:
    masked = {effect.table for effect in ledger.protection if effect.rule == SUPPRESSED_ITEM and effect.share == 1}
    filled = [table for table in layout.events if ledger.rows[table.name].kept]
    if all(table.name in masked for table in filled):
        raise RawmedError(
            f"The cohort is too small to protect: no value of '{filled[0].item}' in {filled[0].name} is shared by "
            f"{threshold} training persons. Add data, or check that this is the item column."
        )


def _count_parents(db: Database, layout: Layout, ledger: Ledger) -> None:
    for parent in layout.parents:
        counted, key = ledger.parents[parent.name], quoted(parent.key)
        kept, persons = one_row(
            db, f"SELECT count(DISTINCT {key}), count(DISTINCT {PERSON}) FROM cohort WHERE {key} IS NOT NULL"
        )
        counted.leave_out("it has no stay in the cohort", counted.kept - kept, 1)
        counted.persons["kept"] = persons


def _write_real(db: Database, layout: Layout, cohort: Cohort, real: Path) -> None:
    keys = {parent.name: quoted(parent.key) for parent in layout.parents}
    for name, (table, columns) in layout.files.items():
        rows, order = (
            ("cohort", STAY) if table is layout.stays else (f"({_with_persons(table)})", f"{STAY}, {MINUTE}, {ROW}")
        )
        cells = ", ".join(f"{quoted(column.name)} AS {quoted(column.file_name)}" for column in columns)
        selected, present = f"SELECT {cells} FROM {rows} rows", "true"
        if name in keys:
            selected, present, order = (
                f"SELECT DISTINCT {cells} FROM {rows} rows",
                f"rows.{keys[name]} IS NOT NULL",
                "ALL",
            )
        write_parquet(db, f"{selected} LIMIT 0", cohort.types_path(name))
        for split in SPLITS:
            query = f"{selected} WHERE {SPLIT} = '{split}' AND {present} ORDER BY {order}"
            write_parquet(db, query, real / split / f"{name}.parquet")


def _write_protected(db: Database, layout: Layout, cohort: Cohort) -> None:
    for table in layout.tables:
        columns = f"{learnt_cells(table)}, {PERSON}"
        for split in SPLITS:
            query = f"SELECT {columns} FROM {protected_name(table)} WHERE {SPLIT} = '{split}' ORDER BY ALL"
            write_parquet(db, query, cohort.events_path(split, table))
    write_parquet(db, "FROM caps ORDER BY ALL", cohort.caps_path)
