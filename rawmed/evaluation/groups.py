"""The fidelity, temporal and utility groups. Each scores the synthetic stays and their references."""

__lazy_modules__ = ["rawmed.evaluation.neural", "rawmed.evaluation.next_event", "rawmed.evaluation.text_model"]

import numpy as np

from rawmed.cluster.tasks import run_in_threads
from rawmed.evaluation import cross_timing, results
from rawmed.evaluation.attributes import attribute_distance
from rawmed.evaluation.comparison import REFERENCES, Comparison
from rawmed.evaluation.discriminator import discriminate
from rawmed.evaluation.fidelity import FidelityScorer
from rawmed.evaluation.fidelity_results import add_fidelity_results
from rawmed.evaluation.figures import group_weights
from rawmed.evaluation.neural import NeuralFitter
from rawmed.evaluation.next_event import next_event_f1
from rawmed.evaluation.predictive import FULL, QUICK, predictive_similarity
from rawmed.evaluation.results import Metrics
from rawmed.evaluation.sample import Sample
from rawmed.evaluation.suppression import count_persons, get_min_count, suppress_figures
from rawmed.evaluation.tabular import TabularModel
from rawmed.evaluation.tasks import check_tasks, derived_tasks
from rawmed.evaluation.temporal import count_timed_persons, temporal_figures
from rawmed.evaluation.text_model import TextModel
from rawmed.evaluation.utility import Examination, Predictor
from rawmed.spec.tables import table_name

_SCORED = ("synthetic", *REFERENCES)


def fidelity(comparison: Comparison, metrics: Metrics) -> None:
    real, tables = comparison.statistics("real"), comparison.layout.events
    scorer = FidelityScorer(tables, real, group_weights(comparison.seed), comparison.unscored)
    scores = dict(
        zip(_SCORED, run_in_threads(scorer.score, [(comparison.statistics(side),) for side in _SCORED]), strict=True)
    )
    add_fidelity_results(comparison, scores, metrics)
    metrics.add("real", {"feature_count": scorer.feature_count(real)})
    metrics.unscored_columns = sorted(map(".".join, comparison.unscored))
    _add_attribute_distances(comparison, metrics)
    _discriminator(comparison, metrics)
    effort = FULL if metrics.full else QUICK
    means, metrics.predictive_similarity = predictive_similarity(
        _trainers(comparison),
        comparison.sample("held_out"),
        comparison.unscored,
        effort,
        comparison.seed,
        metrics.min_persons,
    )
    metrics.figures |= means


def _add_attribute_distances(comparison: Comparison, metrics: Metrics) -> None:
    table, sides = comparison.layout.stays, comparison.sides
    for side in _SCORED if table.generated else ():
        distance = attribute_distance(sides["real"].attributes, sides[side].attributes, table, comparison.seed)
        metrics.add(side, {"attribute_cde": distance})
        datasets = [sides[name] for name in comparison.get_real_datasets(side)]
        person_counts = (
            get_min_count(*(count_persons(d.persons[d.attributes[c.name].is_valid().to_numpy()]) for d in datasets))
            for c in table.generated
        )
        suppress_figures(metrics, ["attribute_cde"], side, max(person_counts))


def _discriminator(comparison: Comparison, metrics: Metrics) -> None:
    real = comparison.sample("real")
    pairs = [(real, comparison.sample(side)) for side in ("synthetic", "held_out")]
    # The protected stays are the real ones, so each half is set against the other.
    pairs.append(
        (real.first(len(real) // 2), comparison.sample("protected").take(np.arange(len(real) // 2, len(real))))
    )
    found = run_in_threads(discriminate, [(*pair, comparison.seed, metrics.min_persons) for pair in pairs])
    for side, (figure, _) in zip(_SCORED, found, strict=True):
        metrics.add(side, {"discriminator_auroc": figure})
    metrics.giveaways = [
        results.Giveaway(feature=f"{comparison.title(code)}, {aggregate}" if code else aggregate, share=share)
        for code, aggregate, share in found[0][1]
        if code is None or comparison.is_reportable(code)
    ][:10]


def temporal(comparison: Comparison, metrics: Metrics) -> None:
    real, window, seed = comparison.sample("real"), comparison.layout.usual_minutes, comparison.seed
    pairs = cross_timing.strongest_pairs(
        real,
        window,
        metrics.min_persons,
        lambda code: bool(code.item or code.column) and comparison.is_reportable(code),
    )
    person_counts = {
        name: count_timed_persons(comparison.sides[name], metrics.min_persons)
        | {"cross_timing": cross_timing.count_abnormal_persons(comparison.sample(name), pairs)}
        for name in ("real", *REFERENCES)
    }
    for side in _SCORED:
        metrics.add(
            side, temporal_figures(comparison.statistics("real"), comparison.statistics(side), group_weights(seed))
        )
        metrics.add(side, {"cross_timing": cross_timing.timing_gap(real, comparison.sample(side), pairs, window, seed)})
        for name in comparison.get_real_datasets(side):
            for metric, person_count in person_counts[name].items():
                suppress_figures(metrics, [metric], side, person_count)
    curves = {
        side: cross_timing.responses(comparison.sample(side), pairs, window, metrics.min_persons)
        for side in ("real", "synthetic")
    }
    metrics.cross_timing = [
        results.CrossTiming(
            lab=comparison.title(pair.lab),
            direction="high" if pair.high else "low",
            drug=comparison.title(pair.drug),
            lag_minutes=[share * window for share in cross_timing.LAG_SHARES],
            after_abnormal={side: found[place].after_abnormal for side, found in curves.items()},
            after_other={side: found[place].after_other for side, found in curves.items()},
        )
        for place, pair in enumerate(pairs)
    ]
    if metrics.full:
        fitter = NeuralFitter(comparison.spec, comparison.scratch)
        for side, trainer in _trainers(comparison).items():
            metrics.add(side, {"next_event_f1": next_event_f1(trainer, real, comparison.sample("held_out"), fitter)})
            for name in ("real", "held_out"):
                suppress_figures(metrics, ["next_event_f1"], side, person_counts[name]["time_gap"])


def utility(comparison: Comparison, metrics: Metrics) -> None:
    layout, labels, seed = comparison.layout, comparison.labels, comparison.seed
    real, held_out, window = comparison.sample("real"), comparison.sample("held_out"), layout.usual_minutes
    check_tasks(comparison.spec.tasks, layout)
    of_attributes = {
        name: task for name, task in comparison.spec.tasks.items() if table_name(task.table) == layout.stays.name
    }
    tasks = {name: task for name, task in comparison.spec.tasks.items() if name not in of_attributes}
    forecasts = tasks or derived_tasks(real, layout, labels, comparison.is_reportable)
    for kind, asked, until in [("utility", forecasts, window / 2)] + [("attribute", of_attributes, window + 1)] * bool(
        of_attributes
    ):
        examination, inputs = (
            Examination(asked, real, held_out, layout, labels, seed, metrics.min_persons),
            (real.until(until), held_out.until(until)),
        )
        predictors: dict[str, Predictor] = {kind: TabularModel(*inputs, until, seed)}
        if metrics.full:
            predictors[f"text_{kind}"] = TextModel(*inputs, labels, NeuralFitter(comparison.spec, comparison.scratch))
        for name, predictor in predictors.items():
            means, metrics.tasks[name] = examination.sit(predictor, _trainers(comparison), until)
            metrics.figures |= {f"{name}_{figure}": sides for figure, sides in means.items()}


def _trainers(comparison: Comparison) -> dict[str, Sample]:
    """As in the paper, a model gets no more synthetic stays than there are real ones."""
    real = comparison.sample("real")
    return {
        "real": real,
        "synthetic": comparison.sample("synthetic").first(len(real)),
        "protected": comparison.sample("protected"),
    }
