"""Runs every attack on one output and tests each against its null distribution."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rawmed.cluster.tasks import run_in_threads
from rawmed.evaluation.figures import Figure
from rawmed.evaluation.results import AttackMeasure, AttackPopulation, AttackResult, Metrics
from rawmed.privacy.attacks.attribute_inference import score_attribute_inference
from rawmed.privacy.attacks.density_ratio import score_density_ratio
from rawmed.privacy.attacks.frequency import score_cell_frequency, score_value_frequency
from rawmed.privacy.attacks.hamming import predict_members, score_hamming
from rawmed.privacy.attacks.item_inference import score_item_inference
from rawmed.privacy.attacks.records import Floats, Mask, Records
from rawmed.privacy.attacks.similarity import score_similarity
from rawmed.privacy.attacks.statistics import (
    MeanDifference,
    compare_means,
    compare_percentiles,
    compute_percentiles,
    compute_tpr,
)
from rawmed.privacy.attacks.targets import Targets

DATASET_NAMES = ("real", "held_out", "synthetic", "protected")
SAMPLE_FACTOR = 4  # each dataset contributes at most this many times `evaluate.max_stays` persons
# With fewer non-members, the threshold of an AUROC is above about 0.7 and a serious leak would pass.
MIN_NON_MEMBERS = 35
# For each attack. There are at most 12, so the family-wise false alarm rate is about 0.001.
_FALSE_ALARM_RATE = 1e-4
# Any trained model depends slightly on its training persons, which a large enough cohort would detect.
_TOLERANCES: dict[AttackMeasure, float] = {"auroc": 0.01, "accuracy": 0.01, "advantage": 0.02}
_MIN_GROUP_SIZE = 2  # for a variance
_TOO_FEW = "too few persons"


class Attack(NamedTuple):
    name: str
    title: str
    measure: AttackMeasure
    summary_key: str
    score_persons: Callable[[Targets, Records], Floats]  # [person_count] or [person_count, reference_count]


def add_attack_results(metrics: Metrics, all_records: Records, record_counts: list[int]) -> None:
    """`all_records` holds the datasets of `DATASET_NAMES` in that order, with `record_counts` records each."""
    dataset_names = np.repeat(DATASET_NAMES, record_counts)
    real = all_records.take(np.arange(sum(record_counts[:2])))
    member_mask = dataset_names[: len(real)] == "real"
    outputs = {name: all_records.take(np.flatnonzero(dataset_names == name)) for name in DATASET_NAMES[2:]}
    # In the `held_out` reference, half of the held-out persons are the output and the others the non-members.
    released_mask = np.isin(real.person_ids, np.unique(real.person_ids[~member_mask])[::2])
    scenarios = {name: (real, member_mask, output) for name, output in outputs.items()}
    scenarios["held_out"] = (
        real.take(np.flatnonzero(~released_mask)),
        member_mask[~released_mask],
        real.take(np.flatnonzero(released_mask)),
    )
    for dataset_name, (records, record_mask, output) in scenarios.items():
        targets = Targets(records, records.sum_by_person(record_mask.astype(np.float64)) > 0, metrics.seed)
        results, figures = run_attacks(targets, output)
        metrics.add(dataset_name, figures)
        if dataset_name == "synthetic":
            metrics.attacks = results


def run_attacks(targets: Targets, output: Records) -> tuple[list[AttackResult], dict[str, Figure]]:
    """Every attack's results, and the figures for `summary`."""
    attacks = _list_attacks(output)
    if not len(output) or not _has_both_groups(targets.member_mask):
        results = [_build_result(attack, "all", targets.member_mask, None) for attack in attacks]
        return results, {attack.summary_key: Figure(note=_TOO_FEW) for attack in attacks}
    functions = list(dict.fromkeys(attack.score_persons for attack in attacks))
    all_scores = run_in_threads(lambda function: function(targets, output), [(function,) for function in functions])
    results, figures = [], dict[str, Figure]()
    for attack in attacks:
        scores = all_scores[functions.index(attack.score_persons)]
        for result in _evaluate_attack(attack, scores, targets):
            results.append(result)
            # The unusual persons are few, so their noise would dominate a plain maximum.
            if result.population == "all" or result.outcome == "failed":
                candidates = figures.get(attack.summary_key, result.score), result.score
                figures[attack.summary_key] = max(candidates, key=lambda figure: figure.value or 0)
        if attack.name == "item_inference":  # the papers report the F1 on members
            member_terms = scores[targets.member_mask]
            standard_error = float(member_terms.std() / np.sqrt(len(member_terms)))
            figures["attribute_f1"] = _build_figure(float(member_terms.mean()), standard_error, 0)
    return results, figures


def _list_attacks(output: Records) -> list[Attack]:
    """The attacks for which `output` has the features."""
    attribute_count = output.attributes.shape[1]
    membership_attacks = [
        ("similarity", "Similarity attack", score_similarity),
        ("frequency", "Frequency attack", score_value_frequency),
        *[("cell_frequency", "Frequency attack on all columns", score_cell_frequency)] * (output.cells is not None),
        ("density_ratio", "Density-ratio attack", score_density_ratio),
    ]
    attacks = [Attack(name, title, "auroc", "membership_auroc", score) for name, title, score in membership_attacks]
    score_distance = score_similarity if output.grid is None else score_hamming
    attacks.append(Attack("median_split", "The paper's attack", "accuracy", "membership_accuracy", score_distance))
    if output.hidden_items.shape[1]:
        attacks.append(
            Attack("item_inference", "Item inference", "advantage", "attribute_advantage", score_item_inference)
        )
    for name, title, with_events in (
        ("attribute_inference", "Attribute inference from other attributes", False),
        ("event_attribute_inference", "Attribute inference from attributes and events", True),
    ):
        if attribute_count >= (1 if with_events else 2):
            score = partial(score_attribute_inference, with_events=with_events)
            attacks.append(Attack(name, title, "advantage", "stay_attribute_advantage", score))
    return attacks


def _evaluate_attack(attack: Attack, scores: Floats, targets: Targets) -> list[AttackResult]:
    if attack.measure != "auroc":
        # Balanced accuracy is 0.5 plus half the difference between the true and false positive rates.
        values = predict_members(scores, targets) / 2 if attack.measure == "accuracy" else scores
        return [_build_result(attack, "all", targets.member_mask, compare_means(values, targets.member_mask))]
    scores = scores[:, None] if scores.ndim == 1 else np.where(targets.reference_masks, np.nan, scores)
    population_masks: dict[AttackPopulation, Mask] = {
        "all": np.ones(len(scores), bool),
        "unusual": targets.unusual_mask,
    }
    results = []
    for population, population_mask in population_masks.items():
        member_mask, difference, tpr = targets.member_mask[population_mask], None, None
        if _has_both_groups(member_mask):
            percentiles = compute_percentiles(scores[population_mask])
            difference, tpr = compare_percentiles(percentiles, member_mask), compute_tpr(percentiles, member_mask)
        results.append(_build_result(attack, population, member_mask, difference, tpr))
    return results


def _has_both_groups(member_mask: Mask) -> bool:
    return bool(min(member_mask.sum(), (~member_mask).sum()) >= _MIN_GROUP_SIZE)


def _build_result(
    attack: Attack,
    population: AttackPopulation,
    member_mask: Mask,
    difference: MeanDifference | None,
    tpr: float | None = None,
) -> AttackResult:
    result = AttackResult(
        name=attack.name,
        title=attack.title,
        population=population,
        measure=attack.measure,
        score=Figure(note=_TOO_FEW),
        tpr_at_1_fpr=tpr,
        null_mean=0 if attack.measure == "advantage" else 0.5,
        member_count=int(member_mask.sum()),
        non_member_count=int((~member_mask).sum()),
        outcome="inconclusive",
    )
    if difference is None:
        return result
    score, lower_bound = result.null_mean + difference.value, -1 if attack.measure == "advantage" else 0
    result.score, result.null_sd = _build_figure(score, difference.standard_error, lower_bound), difference.null_sd
    margin = _TOLERANCES[attack.measure] + difference.compute_null_quantile(1 - _FALSE_ALARM_RATE)
    result.threshold = min(1, result.null_mean + margin)
    if difference.value > margin:
        result.outcome = "failed"
    elif result.non_member_count >= MIN_NON_MEMBERS:
        result.outcome = "passed"
    return result


def _build_figure(value: float, standard_error: float, lower_bound: float) -> Figure:
    low, value, high = np.clip(value + 1.96 * standard_error * np.array([-1, 0, 1]), lower_bound, 1).tolist()
    return Figure(value=value, low=low, high=high)
