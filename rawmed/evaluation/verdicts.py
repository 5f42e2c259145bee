"""From figures to a plain answer to each of the three questions. docs/evaluation.md explains the thresholds."""

from rawmed.evaluation.results import AttackResult, Metrics, Outcome, Verdict

FEWEST_PERSONS = 30  # held out
TOO_FEW = "Too few persons to tell."
# The limits for good and for fair, above what the privacy rules alone cost.
_REALISM = {
    "cde": ("column distributions (CDE)", 0.05, 0.15),
    "icde": ("values of each item (I-CDE)", 0.10, 0.20),
    "attribute_cde": ("stay attributes", 0.05, 0.15),
    "pcc": ("correlations (PCC)", 0.05, 0.12),
    "time_gap": ("time gaps", 0.05, 0.12),
    "event_count": ("events a stay", 0.06, 0.15),
}
_DISCRIMINATOR, _COVERAGE, _UTILITY_GAP = (0.70, 0.95), (0.95, 0.80), (0.03, 0.08)


def verdicts(metrics: Metrics) -> dict[str, Verdict]:
    return {"real": _realism(metrics), "useful": _usefulness(metrics), "safe": safety(metrics)}


def _realism(metrics: Metrics) -> Verdict:
    if not {"fidelity", "temporal"} & set(metrics.groups):
        return Verdict()
    grades: list[tuple[int, str]] = []
    for name, (title, *limits) in _REALISM.items():
        figure, floor = metrics.figure(name), metrics.figure(name, "protected").value or 0
        if figure.value is not None:
            grade = sum(figure.value - floor > limit for limit in limits)
            grades.append(
                (grade, f"The {title} differ by {figure.value:.2f}; the privacy rules alone cost {floor:.2f}.")
            )
    if (auroc := metrics.figure("discriminator_auroc").value) is not None:
        text = f"A model tells whole synthetic stays from real ones with an AUROC of {auroc:.2f}; 0.5 is ideal."
        grades.append((sum(auroc > limit for limit in _DISCRIMINATOR), text))
    if (coverage := metrics.figure("item_coverage").value) is not None:
        lost = 1 - (metrics.figure("item_coverage", "protected").value or 1)
        text = f"{coverage:.0%} of the common real items appear; the privacy rules alone remove {lost:.0%}."
        grades.append((sum(coverage + lost < limit for limit in _COVERAGE), text))
    worst = max((grade for grade, _ in grades), default=2)
    reasons = [text for grade, text in sorted(grades, key=lambda entry: -entry[0]) if grade or not worst][:3]
    if metrics.held_out_persons < FEWEST_PERSONS:
        return Verdict(outcome="inconclusive", reasons=[TOO_FEW, *reasons])
    return Verdict(outcome=graded(worst), reasons=reasons)


def _usefulness(metrics: Metrics) -> Verdict:
    if "utility" not in metrics.groups:
        return Verdict()
    gap, real, synthetic = (
        metrics.figure("utility_gap"),
        *(metrics.figure("utility_auroc", s) for s in ("real", "synthetic")),
    )
    if gap.value is None or gap.low is None or gap.high is None or real.value is None:
        return Verdict(outcome="inconclusive", reasons=["No task has enough labels.", TOO_FEW])
    reason = (
        f"Models trained on synthetic stays reach a mean AUROC of {synthetic.value:.2f} on real ones, against "
        f"{real.value:.2f} when trained on real stays (gap {gap.value:.2f}, from {gap.low:.2f} to {gap.high:.2f})."
    )
    if gap.low <= _UTILITY_GAP[0] and gap.high > _UTILITY_GAP[1]:
        return Verdict(outcome="inconclusive", reasons=[TOO_FEW, reason])
    if (real.low or 0) <= 0.5:
        return Verdict(outcome="inconclusive", reasons=["Real stays do not predict these tasks either.", reason])
    return Verdict(outcome=graded(sum(gap.value > limit for limit in _UTILITY_GAP)), reasons=[reason])


def safety(metrics: Metrics) -> Verdict:
    if "privacy" not in metrics.groups:
        return Verdict()
    failures = [f"{found.place} has protected values: {found.kind}." for found in metrics.protected_values]
    unit = "person" if metrics.by_visit else "stay"
    for kind in ("exact", "near"):
        if count := metrics.figure(f"{kind}_copies").value:
            failures.append(f"{count:,.0f} synthetic {unit}s are {kind} copies of real {unit}s.")
    failures += [f"The output holds {count:,} real rows of {name}." for name, count in metrics.real_rows.items()]
    if metrics.too_many_close:
        failures.append(f"Synthetic {unit}s are close to training {unit}s far more often than held-out {unit}s are.")
    failures += [_describe_failure(attack) for attack in metrics.attacks if attack.outcome == "failed"]
    if failures:
        return Verdict(outcome="failed", reasons=failures)
    inconclusive_populations = {attack.population for attack in metrics.attacks if attack.outcome == "inconclusive"}
    doubts = [TOO_FEW] if "all" in inconclusive_populations or not metrics.attacks else []
    if count := metrics.unchecked_file_count:
        doubts.append(f"{count:,} files are not tables of the cohort, so the attacks did not read them. Remove them.")
    if count := metrics.unchecked_row_count:
        doubts.append(f"{count:,} rows belong to no stay, so the attacks did not read them. Remove them.")
    if doubts:
        return Verdict(outcome="inconclusive", reasons=doubts)
    reasons = [f"No attack worked, no {unit} is a copy and no protected value was found."]
    if inconclusive_populations:
        reasons.append("Few of the most unusual persons are held out, so only a large leak among them would show.")
    return Verdict(outcome="passed", reasons=reasons)


def _describe_failure(attack: AttackResult) -> str:
    population = " on the most unusual persons" if attack.population == "unusual" else ""
    return (
        f"{attack.title} scores {attack.score.value:.3f}{population}, where chance is {attack.null_mean:g} "
        f"and the threshold is {attack.threshold:.3f}."
    )


def graded(grade: int) -> Outcome:
    outcomes: tuple[Outcome, ...] = "good", "fair", "poor"
    return outcomes[grade]
