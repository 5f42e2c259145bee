"""The privacy group of metrics for event tables."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rawmed.cohort.files import DataFolder
from rawmed.cohort.layout import STAY
from rawmed.cohort.reading import Source
from rawmed.evaluation import results
from rawmed.evaluation.comparison import Comparison
from rawmed.evaluation.copying import find_stay_copies
from rawmed.evaluation.figures import Figure
from rawmed.evaluation.real_rows import check_directory, find_real_rows
from rawmed.evaluation.results import Metrics
from rawmed.evaluation.scan import Scanner
from rawmed.evaluation.sides import Side
from rawmed.privacy.attacks.records import Indices
from rawmed.privacy.attacks.stay_records import build_stay_records
from rawmed.privacy.attacks.suite import DATASET_NAMES, SAMPLE_FACTOR, add_attack_results

_MAX_ATTACKED_ROWS = 3_000_000  # per dataset; bounds the memory for long stays


def evaluate_privacy(comparison: Comparison, metrics: Metrics) -> None:
    sides = comparison.sides
    _run_stay_attacks(comparison, metrics)
    find_stay_copies(sides["real"], sides["held_out"], sides["synthetic"]).add_to(metrics)

    db, loader = comparison.db, comparison.loader
    table_names = DataFolder(comparison.folder).tables()
    others = {name: loader.load_table(name, None) for name in table_names if name not in comparison.layout.files}
    findings = Scanner(db, comparison.cohort, sides["real"], sides["held_out"], metrics.min_persons).scan(
        sides["synthetic"], others
    )
    metrics.protected_values = [results.ProtectedValues(**vars(finding)) for finding in findings]
    metrics.add("synthetic", {"protected_values": Figure(value=sum(finding.cells for finding in findings))})
    _check_real_rows(comparison, list(others.values()), metrics)


def _check_real_rows(comparison: Comparison, extra_sources: list[Source], metrics: Metrics) -> None:
    db, layout, synthetic = comparison.db, comparison.layout, comparison.sides["synthetic"]
    metrics.real_rows = find_real_rows(db, layout, comparison.sides, extra_sources)
    metrics.add("synthetic", {"real_rows": Figure(value=sum(metrics.real_rows.values()))})
    dictionary_names = [table.dictionary.name for table in layout.events if table.dictionary]
    check_directory(comparison.folder, [*layout.files, *dictionary_names], metrics)
    metrics.unchecked_row_count = synthetic.unlinked_row_count


def _run_stay_attacks(comparison: Comparison, metrics: Metrics) -> None:
    tables, record_counts, person_ids, attributes = comparison.layout.events, list[int](), [], []
    event_parts: list[list[pa.Table]] = [[] for _ in tables]
    for dataset_index, dataset_name in enumerate(DATASET_NAMES):
        dataset = comparison.sides[dataset_name]
        stay_indices = _sample_persons(dataset, comparison.spec.evaluate.max_stays, comparison.seed)
        for table, parts in zip(tables, event_parts, strict=True):
            for part in range(dataset.parts):
                rows = dataset.read(table, part)
                record_indices = pc.add(pc.index_in(rows[STAY], pa.array(stay_indices)), sum(record_counts))
                parts.append(rows.set_column(0, STAY, record_indices).filter(record_indices.is_valid()))
        record_counts.append(len(stay_indices))
        person_ids.append(dataset.persons[stay_indices] * len(DATASET_NAMES) + dataset_index)
        attributes.append(dataset.attributes.take(stay_indices))
    records = build_stay_records(
        tables,
        [pa.concat_tables(parts) for parts in event_parts],
        pa.concat_tables(attributes).drop_columns(STAY),
        np.concatenate(person_ids),
        real_count=sum(record_counts[:2]),
    )
    add_attack_results(metrics, records, record_counts)


def _sample_persons(dataset: Side, max_stays: int, seed: int) -> Indices:
    """The indices of all stays of a random sample of persons. Partial persons would differ between the splits."""
    person_ids = np.random.default_rng(seed).permutation(np.unique(dataset.persons))
    row_count = sum(pq.read_metadata(file).num_rows for table in dataset.tables for file in dataset.files(table))
    max_count = np.clip(_MAX_ATTACKED_ROWS * len(person_ids) // max(row_count, 1), max_stays, SAMPLE_FACTOR * max_stays)
    return np.flatnonzero(np.isin(dataset.persons, person_ids[:max_count]))
