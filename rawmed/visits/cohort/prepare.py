"""The `prepare` stage for visits."""

from pathlib import Path

import pyarrow.parquet as pq

from rawmed.cohort import limits
from rawmed.cohort.files import DataFolder
from rawmed.cohort.layout import PERSON, SPLIT, SPLITS, STAY, TEXT_MARKER
from rawmed.cohort.ledger import Ledger, RuleEffect
from rawmed.cohort.prepare import split_sizes
from rawmed.cohort.sql import Database, literal, one_row, quoted, scalar, scratch_database, write_parquet
from rawmed.cohort.stays import split_by_person
from rawmed.errors import RawmedError
from rawmed.privacy.categories import fit_categories
from rawmed.privacy.generalization import GeneralizationRules
from rawmed.spec import Spec
from rawmed.spec.visits import PARAGRAPHS, TYPES
from rawmed.visits.cohort.codes import load_codes
from rawmed.visits.cohort.notes import cut_reports, load_notes
from rawmed.visits.cohort.sources import PUBLISHED_SPLIT, Sources
from rawmed.visits.records import SCHEMAS, Vocabulary
from rawmed.visits.store import Outline, VisitCohort


def prepare_visits(spec: Spec, data: DataFolder, cohort: VisitCohort, real: Path, scratch: Path) -> None:
    with scratch_database(scratch) as db:
        sources = Sources(db, spec, data)
        ledger = Ledger(stays=sources.tally, rows=load_notes(sources), by_visit=True)
        _split_and_number(sources)
        cut_reports(sources, cohort.folder / "phrases.npy")
        tallies, labels = load_codes(sources)
        ledger.rows |= tallies
        db.execute(f"""
            CREATE TABLE lengths AS SELECT {STAY}, count(code) AS __events
            FROM (SELECT {STAY} FROM cohort) LEFT JOIN codes USING ({STAY}) GROUP BY 1""")
        ledger.splits = split_sizes(db, spec, data)
        _write(db, "visits", "codes", real)
        max_visits = _protect(db, spec, ledger)
        _write(db, "capped_visits", "safe_codes", cohort.folder)
        outline = _outline(db, spec, cohort, max_visits, labels)
    for name, schema in SCHEMAS.items():
        cohort.types_path(name).parent.mkdir(exist_ok=True)
        pq.write_table(schema.empty_table(), cohort.types_path(name))
    cohort.layout_path.write_text(outline.model_dump_json(), encoding="utf-8")
    cohort.ledger_path.write_text(ledger.model_dump_json(indent=1), encoding="utf-8")


def _split_and_number(sources: Sources) -> None:
    """Create the tables `cohort` and `visits`."""
    db, spec = sources.db, sources.spec
    split_by_person(db, spec.seed)
    if spec.visits.splits:
        if scalar(
            db, f"SELECT EXISTS (SELECT 1 FROM cohort GROUP BY {PERSON} HAVING count(DISTINCT {PUBLISHED_SPLIT}) > 1)"
        ):
            raise RawmedError("A person has visits in two of visits.splits. Move them, or remove the setting.")
        db.execute(f"UPDATE cohort SET {SPLIT} = {PUBLISHED_SPLIT}")
    names = filter(None, [*spec.visits.order, spec.stays.start, spec.stays.id])
    order = ", ".join(quoted(sources.visits.header.column(name, "visits.order")) for name in names)
    db.execute(f"""
        CREATE TABLE visits AS SELECT {STAY}, {SPLIT}, {PERSON} + 1 AS person,
               row_number() OVER (PARTITION BY {PERSON} ORDER BY {order}) AS visit FROM cohort""")
    found = scalar(db, "SELECT coalesce(max(visit), 0) FROM visits")
    limits.refuse_beyond(limits.VISITS_A_PERSON, found, "visits", "One person", "Check that stays.person is right")


def _protect(db: Database, spec: Spec, ledger: Ledger) -> int:
    """Create the tables `capped_visits` and `safe_codes`. Returns the cap on a person's visits."""
    privacy = spec.privacy.scale_to_cohort(ledger.splits["train"].persons)
    threshold, rows = privacy.category_threshold, f"codes JOIN visits USING ({STAY})"
    longest = f"SELECT max(visit) AS visit FROM visits WHERE {SPLIT} = 'train' GROUP BY person"
    cap = int(scalar(db, f"SELECT max(visit, {spec.privacy.min_persons})[-1] FROM ({longest})"))
    db.execute("CREATE TABLE code_map (type TEXT, code TEXT, safe TEXT)")
    for code_type in TYPES:
        holders = f"""(
            SELECT type AS scope, code AS text, if({SPLIT} = 'train', person, NULL) AS person FROM {rows}
            WHERE type = '{code_type}')"""
        # A lexicon's codes are already the level that the user chose.
        has_lexicon = any(codes.lexicon for codes in spec.codes if codes.type == code_type)
        rules = GeneralizationRules(threshold, privacy.number_threshold, infers_levels=not has_lexicon)
        fit_categories(db, holders, code_type, rules)
        db.execute("INSERT INTO code_map SELECT scope, text, safe FROM categories WHERE NOT is_identifier")
    db.execute(f"""
        CREATE TABLE capped_visits AS FROM visits WHERE visit <= {cap};
        DELETE FROM code_map WHERE (type, safe) NOT IN (
            SELECT type, safe FROM {rows} JOIN code_map USING (type, code) WHERE {SPLIT} = 'train' GROUP BY type, safe
            QUALIFY row_number() OVER (PARTITION BY type ORDER BY count(*) DESC, safe) <= {spec.visits.most_codes});
        CREATE TABLE safe_codes AS SELECT DISTINCT {STAY}, type, coalesce(safe, {literal(TEXT_MARKER)}) AS code
        FROM codes LEFT JOIN code_map USING (type, code)""")
    if not scalar(db, "SELECT EXISTS (FROM code_map) OR EXISTS (FROM paragraphs)"):  # reports need no codes
        raise RawmedError(
            f"The cohort is too small to protect: no code is shared by {threshold} training persons. "
            "Add data, or check [[codes]]."
        )
    cut = f"SELECT count(DISTINCT person), count(*) FROM visits WHERE visit > {cap} AND {SPLIT} = 'train'"
    ledger.stays_cut, ledger.events_cut = one_row(db, cut)
    effects = f"""
        SELECT type, if(safe IS NULL, 'suppressed code', if(safe != code, 'generalized code', NULL)) AS rule,
               count(*), count(DISTINCT person), sum(count(*)) OVER (PARTITION BY type)
        FROM {rows} LEFT JOIN code_map USING (type, code) WHERE {SPLIT} = 'train' GROUP BY 1, 2 ORDER BY 1, 2"""
    ledger.protection = [
        RuleEffect(table="codes", column=name, rule=rule, cells=cells, persons=persons, share=cells / total)
        for name, rule, cells, persons, total in db.execute(effects).fetchall()
        if rule
    ]
    return cap


def _write(db: Database, visits: str, codes: str, folder: Path) -> None:
    for name, rows in (
        ("visits", visits),
        ("codes", f"{visits} JOIN {codes} USING ({STAY})"),
        ("reports", f"{visits} JOIN paragraphs USING ({STAY})"),
    ):
        for split in SPLITS:
            query = f"SELECT {', '.join(SCHEMAS[name].names)} FROM {rows} WHERE {SPLIT} = '{split}' ORDER BY ALL"
            write_parquet(db, query, folder / split / f"{name}.parquet")


def _outline(
    db: Database, spec: Spec, cohort: VisitCohort, max_visits: int, labels: dict[str, dict[str, str]]
) -> Outline:
    vocabulary, enough = Vocabulary.of(cohort.table("train", "codes")), spec.privacy.min_persons
    for name, codes in zip(TYPES, vocabulary.codes, strict=True):
        known = labels.get(name, {})
        vocabulary.labels[name] = {code: label for code in codes if (label := known.get(code.rpartition(":")[2]))}
    largest = f"""
        SELECT type, max(size, {enough})[-1] FROM (
            SELECT type, max(size) AS size FROM (
                SELECT type, person, count(*) AS size FROM safe_codes JOIN capped_visits USING ({STAY})
                WHERE {SPLIT} = 'train' GROUP BY type, person, visit)
            GROUP BY type, person)
        GROUP BY type"""
    caps = dict(db.execute(largest).fetchall())
    held = f"SELECT {STAY}, type FROM codes UNION SELECT {STAY}, paragraph FROM paragraphs"
    shares = dict(
        db.execute(f"SELECT type, count(*) / (SELECT count(*) FROM visits) FROM ({held}) GROUP BY 1").fetchall()
    )
    writers = [len(cohort.table(split, "reports")["person"].unique()) for split in ("train", "valid")]
    return Outline(
        vocabulary=vocabulary,
        max_visits=max_visits,
        max_codes=[caps.get(name, 0) for name in TYPES],
        coverage={name: shares.get(name, 0) for name in (*TYPES, *PARAGRAPHS)},
        has_reports=writers[0] >= 2 * enough and writers[1] > 0,
    )
