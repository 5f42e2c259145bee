"""The `evaluate` stage for visits: its verdicts and its page."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rawmed.evaluation.evaluate import write_report
from rawmed.evaluation.provenance import apply_provenance
from rawmed.evaluation.report.approval import build_approval_summary
from rawmed.evaluation.report.charts import Plot, scatter
from rawmed.evaluation.report.glossary import VISIT_TERMS
from rawmed.evaluation.report.page import own_manifest, training_curves
from rawmed.evaluation.report.rendering import render
from rawmed.evaluation.results import Metrics, Verdict
from rawmed.evaluation.suppression import suppress_held_out
from rawmed.evaluation.verdicts import FEWEST_PERSONS, TOO_FEW, graded, safety
from rawmed.runs.folder import Run
from rawmed.spec.visits import TYPES
from rawmed.terminal import progress
from rawmed.visits.evaluation.frequencies import Frequencies, aligned
from rawmed.visits.evaluation.groups import Scorer
from rawmed.visits.evaluation.sides import Sides
from rawmed.visits.evaluation.suppression import get_reportable_coverage, suppress_visit_figures
from rawmed.visits.records import KINDS

# The limits for good and for fair, below what the privacy rules alone leave.
_SHORTFALLS = {
    "unigram": (0.02, 0.15),
    "bigram": (0.05, 0.3),
    "sequential_bigram": (0.1, 0.35),
    "lift": (0.3, 0.6),
    "sequential_lift": (0.4, 0.7),
    "visit_count": (0.03, 0.1),
}
_UTILITY_GAP = (0.03, 0.08)
_CHARTS = {"fidelity": ("unigram", "bigram", "dimension_wise"), "temporal": ("sequential_bigram",)}
_POINTS = 300


def evaluate_visits(run: Run, synthetic: Path, metrics: Metrics, target: Path) -> None:
    sides = Sides(run, synthetic)
    metrics.stays = {side: len(patients) for side, patients in sides.patients.items()}
    metrics.held_out_persons, scorer = metrics.stays["held_out"], Scorer(run, sides, metrics)
    with progress("evaluation") as report:
        for done, group in enumerate(metrics.groups):
            report(done, len(metrics.groups), group)
            getattr(scorer, group)()
    suppress_visit_figures(sides, scorer.frequencies, metrics)
    metrics.verdicts = {"real": _realism(metrics), "useful": _usefulness(metrics), "safe": safety(metrics)}
    apply_provenance(metrics)
    suppress_held_out(metrics)
    manifest = own_manifest(run, synthetic)
    ledger, outline = sides.cohort.ledger, sides.cohort.outline
    metrics.approval_summary = build_approval_summary(metrics, manifest, ledger, outline, run.spec.privacy)
    page = render(
        "visits.html.jinja",
        metrics=metrics,
        manifest=manifest,
        ledger=ledger,
        outline=outline,
        coverage=get_reportable_coverage(sides),
        scatters={
            group: list(_scatters(sides, scorer, names)) for group, names in _CHARTS.items() if group in metrics.groups
        },
        curves=list(training_curves(run)) if manifest else [],
    )
    write_report(run, metrics, page, target)


def _realism(metrics: Metrics) -> Verdict:
    terms, grades = {name: term for own in VISIT_TERMS.values() for name, term in own.items()}, []
    for name, limits in _SHORTFALLS.items():
        value, best = (metrics.figure(name, side).value for side in ("synthetic", "protected"))
        if value is not None and best is not None:
            shortfall = value - best if name == "visit_count" else best - value
            reason = f"{terms[name].title} is {value:.2f}; the privacy rules alone give {best:.2f}."
            grades.append((sum(shortfall > limit for limit in limits), reason))
    if not grades:
        return Verdict()
    grades.sort(key=lambda entry: -entry[0])
    reasons = [reason for _, reason in grades[:3]]
    if metrics.held_out_persons < FEWEST_PERSONS:
        return Verdict(outcome="inconclusive", reasons=[TOO_FEW, *reasons])
    return Verdict(outcome=graded(grades[0][0]), reasons=reasons)


def _usefulness(metrics: Metrics) -> Verdict:
    gap = metrics.figure("utility_gap")
    if "utility" not in metrics.groups:
        return Verdict()
    if gap.value is None or gap.low is None or gap.high is None:
        return Verdict(outcome="inconclusive", reasons=["Too few visits have both medications and other codes."])
    real, synthetic = (metrics.figure("recommendation_f1", side).value for side in ("real", "synthetic"))
    reason = f"Recommending medications, synthetic visits train an F1 of {synthetic:.2f}, and real ones {real:.2f}."
    if (
        metrics.held_out_persons < FEWEST_PERSONS
        or not real
        or (gap.low <= _UTILITY_GAP[0] and gap.high > _UTILITY_GAP[1])
    ):
        return Verdict(outcome="inconclusive", reasons=[TOO_FEW, reason])
    return Verdict(outcome=graded(sum(gap.value > limit for limit in _UTILITY_GAP)), reasons=[reason])


def _scatters(sides: Sides, scorer: Scorer, names: tuple[str, ...]) -> Iterator[Plot]:
    """The commonest codes or pairs, of those that enough real persons have."""
    vocabulary, real = sides.vocabulary, scorer.frequencies["real"]
    spans = {"all": slice(0, len(vocabulary))} | {TYPES[kind]: vocabulary.span(kind) for kind in KINDS}
    for name in names:
        for title, span in spans.items():
            first, second, ours, theirs = aligned(real, scorer.frequencies["synthetic"], name, span)
            top = np.argsort(-ours, kind="stable")[:_POINTS]
            top = top[_holders(real, name, first[top], second[top]) >= sides.spec.privacy.min_persons]
            if len(top):
                yield scatter(f"{name.replace('_', ' ').capitalize()}: {title}", ours[top], theirs[top])


def _holders(real: Frequencies, name: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    before, after = real.sides(name)
    visits, pairs = (before[:, first] * after[:, second]).nonzero()
    owners = real.patients.owners[real.returns[visits] if name == "sequential_bigram" else visits]
    return np.bincount(np.unique(owners * _POINTS + pairs) % _POINTS, minlength=len(first))
