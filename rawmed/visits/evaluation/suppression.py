"""Suppressing the figures of visits that rest on too few real persons."""

from itertools import islice

import numpy as np
import pyarrow.compute as pc

from rawmed.evaluation.results import Metrics
from rawmed.evaluation.suppression import count_persons, get_min_count, is_small_cell, suppress_figures
from rawmed.spec.visits import TYPES
from rawmed.visits.evaluation.frequencies import Frequencies
from rawmed.visits.evaluation.groups import MAX_TEST_REPORTS
from rawmed.visits.evaluation.sides import Sides
from rawmed.visits.records import KINDS, MEDICATIONS
from rawmed.visits.text.lexicon import built_in

_MEASURES = ("unigram", "bigram", "dimension_wise", "sequential_bigram")
_LIFTS = {"lift": "bigram", "sequential_lift": "sequential_bigram"}


def suppress_visit_figures(sides: Sides, frequencies: dict[str, Frequencies], metrics: Metrics) -> None:
    code_indices = np.arange(len(sides.vocabulary))
    subsets = {"": code_indices} | {f"_{TYPES[kind]}": code_indices[sides.vocabulary.span(kind)] for kind in KINDS}
    inputs = {measure + suffix: (measure, codes) for measure in _MEASURES for suffix, codes in subsets.items()}
    inputs |= {name: (measure, code_indices[sides.shared]) for name, measure in _LIFTS.items()}
    for name in inputs.keys() & metrics.figures.keys():
        counts = {key: frequencies[key].count_persons(*inputs[name]) for key in ("real", "held_out", "protected")}
        for dataset_name in metrics.figures[name]:
            suppress_figures(metrics, [name], dataset_name, get_min_count(counts["real"], counts.get(dataset_name, 0)))

    drugs = subsets[f"_{TYPES[MEDICATIONS]}"]
    treated_counts = [
        frequencies[name].count_persons("unigram", drugs[sides.shared[drugs]]) for name in ("real", "held_out")
    ]
    recommendation_names = "recommendation_jaccard", "recommendation_f1", "utility_gap"
    for dataset_name in ("real", "synthetic", "mixed"):
        suppress_figures(metrics, recommendation_names, dataset_name, get_min_count(*treated_counts))
    _suppress_report_figures(sides, metrics)


def _suppress_report_figures(sides: Sides, metrics: Metrics) -> None:
    if metrics.figure("stray_drugs", "held_out").value is not None:
        reports, lexicon = (
            islice(sides.reports("held_out").items(), sides.spec.evaluate.max_stays),
            built_in("medications"),
        )
        visits = [visit for visit, paragraphs in reports if lexicon.find(paragraphs[-1])]
        suppress_figures(metrics, ["stray_drugs"], "held_out", count_persons(sides.patients["held_out"].owners[visits]))
    if overlap_names := [name for name in metrics.figures if name.startswith(("bleu_", "rouge_"))]:
        visits = list(islice(sides.cohort.paragraphs("test"), MAX_TEST_REPORTS))
        person_count = count_persons(sides.cohort.patients("test").owners[visits])
        for dataset_name in ("synthetic", "shuffled"):
            suppress_figures(metrics, overlap_names, dataset_name, person_count)


def get_reportable_coverage(sides: Sides) -> dict[str, float | None]:
    """The fraction of visits with each code type or paragraph; None if too few persons have it, or lack it."""
    tables, coverage = sides.tables["real"], dict[str, float | None](sides.cohort.outline.coverage)
    for name in coverage:
        table_name, column = ("codes", "type") if name in TYPES else ("reports", "paragraph")
        present = tables[table_name].filter(pc.field(column) == name).select(["person", "visit"])
        absent = tables["visits"].join(present, ["person", "visit"], join_type="left anti")
        person_count = get_min_count(*(count_persons(rows["person"].to_numpy()) for rows in (present, absent)))
        if is_small_cell(person_count, sides.spec.privacy.min_persons):
            coverage[name] = None
    return coverage
