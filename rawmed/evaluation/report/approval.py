"""The summary for the person who approves a release. It is stored in metrics.json, for the page and the datasheet."""

from collections import defaultdict
from collections.abc import Sequence

from rawmed.cohort.layout import LEFT_OUT, TEXT_MARKER, Layout, Role
from rawmed.cohort.ledger import Ledger
from rawmed.evaluation.report.attack_table import build_attack_table
from rawmed.evaluation.results import Metrics, SummarySection
from rawmed.spec.settings import Privacy
from rawmed.spec.visits import TYPES
from rawmed.tables.manifest import Manifest
from rawmed.visits.store import Outline

_MAX_LISTED_NAMES = 20
_DECISIONS = {
    "passed": "The checks found no reason to withhold these tables. The decision remains with the data owner.",
    "failed": "Do not release these tables.",
    "inconclusive": "The checks cannot show that these tables are safe. Treat them as personal data.",
    "not run": "Nothing is known about the disclosure risk of these tables. Treat them as personal data.",
}
_UNKNOWN_GENERATOR = (
    "These tables are not purely the output of this run's current model, so rawmed cannot say what was {}."
)
_ATTACK_LEGEND = [
    "A membership attack holds the synthetic tables and one person's real record, and guesses whether that person's "
    "data were used. An inference attack knows part of a record and guesses the rest. Each is compared on the persons "
    "who were used and on held-out persons, who were not. The unusual tenth are the persons whose records are least "
    "like the others', and who are easiest to recognize.",
    "AUROC is the probability that the attack ranks a person who was used above one who was not; 0.5 is a coin toss. "
    "TPR at 1% FPR is the share of the persons used that it finds while it wrongly names 1% of the others; 1% is "
    "chance. Advantage is how much better it guesses for persons who were used. A score above the threshold fails. "
    "n/a marks a figure that does not apply, or needs more held-out persons.",
]
_SEARCHES = {
    "exact_copies": "exact copies of a real record",
    "near_copies": "near copies",
    "real_rows": "real rows",
    "protected_values": "values that should have been withheld",
}
_LIMITS = [
    "These are tests, not a formal guarantee. The tables are not differentially private, and an attacker with other "
    "methods or more knowledge may learn more than these attacks did.",
    "This is not a legal determination of anonymity or de-identification, such as under the GDPR or HIPAA.",
    "Facts about groups are not hidden: the tables show how common a diagnosis or treatment is at the source, and "
    "what goes with it. A synthetic record can resemble a real person by chance.",
    "The checks cover these files only. They do not cover the trained model, the run's private directory, or this "
    "release combined with others from the same source.",
    "The tables are not for patient care, and a finding from them must be confirmed on real data.",
]


def build_approval_summary(
    metrics: Metrics, manifest: Manifest | None, ledger: Ledger, layout: Layout | Outline, privacy: Privacy
) -> list[SummarySection]:
    """`manifest` is None unless the run's current model wrote the tables."""
    verdict, manifest = metrics.verdicts["safe"], None if metrics.provenance else manifest
    privacy = privacy.scale_to_cohort(ledger.splits["train"].persons)
    learned, withheld = ([_UNKNOWN_GENERATOR.format(verb)] for verb in ("learned", "withheld"))
    if manifest and isinstance(layout, Layout):
        learned = [_describe_training(metrics, ledger, manifest), *_list_learned_columns(layout)]
        withheld = _list_stay_rules(layout, privacy) + _list_rule_effects(ledger, privacy)
    elif manifest and isinstance(layout, Outline):
        learned = [_describe_training(metrics, ledger, manifest), *_list_learned_codes(layout)]
        withheld = _list_visit_rules(layout, privacy) + _list_rule_effects(ledger, privacy)
    decision = [_DECISIONS[verdict.outcome], *verdict.reasons]
    decision += ["The source cohort is itself simulated. No real person is in it."] * metrics.simulated_source
    return [
        SummarySection(title=f"Privacy checks: {verdict.outcome}", statements=decision),
        SummarySection(title="What was learned", statements=learned),
        SummarySection(title="What was withheld", statements=withheld),
        _describe_checks(metrics),
        SummarySection(title="What is not promised", statements=_LIMITS),
    ]


def _join_names(names: Sequence[str]) -> str:
    remaining_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + f" and {remaining_count:,} more (see manifest.json)" * (
        remaining_count > 0
    )


def _describe_training(metrics: Metrics, ledger: Ledger, manifest: Manifest) -> str:
    split, unit = ledger.splits["train"], "persons" if metrics.by_visit else "stays"
    held_out = f"{metrics.held_out_persons:,}" if metrics.held_out_persons else f"fewer than {metrics.min_persons}"
    condition = f", all with {' and '.join(manifest.where)}" if manifest.where else ""
    return (
        f"A model learned from {split.stays:,} {'visits' if metrics.by_visit else 'stays'} of {split.persons:,} "
        f"persons, and then generated {metrics.stays['synthetic']:,} synthetic {unit}{condition}. "
        f"Another {held_out} persons were held out, to tune the model and to test it."
    )


def _list_learned_columns(layout: Layout) -> list[str]:
    statements = []
    for table_name, (table, columns) in layout.files.items():
        names = [column.file_name for column in columns if column.role == Role.GENERATED]
        times = ["the time of each row within its stay"] * bool(table.time and table is not layout.stays)
        statements += [f"From {table_name}: {_join_names(times + names)}."] * bool(times or names)
    return statements


def _list_learned_codes(outline: Outline) -> list[str]:
    code_types = [name for name, codes in zip(TYPES, outline.vocabulary.codes, strict=True) if codes]
    statements = [f"The order of each person's visits, and each visit's codes ({', '.join(code_types)})."]
    return statements + ["The wording of clinical notes, from which reports are written."] * outline.has_reports


def _list_stay_rules(layout: Layout, privacy: Privacy) -> list[str]:
    columns_by_reason = defaultdict[str, list[str]](list)
    for table_name, (_, columns) in layout.files.items():
        for column in (column for column in columns if column.role == Role.NULL):
            columns_by_reason[column.reason or LEFT_OUT].append(f"{table_name}.{column.file_name}")
    return [
        "Person, stay and row identifiers and calendar dates never reach the model. Those in the tables are made up.",
        *(f"Left empty ({reason}): {_join_names(names)}." for reason, names in columns_by_reason.items()),
        f"An item (such as a drug or a test) or a category that fewer than {privacy.category_threshold} persons share "
        f"is generalized to a broader one, or else suppressed: left empty or written as {TEXT_MARKER}. So is text that "
        "contains an identifier.",
        f"An exact number is learned only if {privacy.number_threshold} persons share it, or if it is a code, a dose "
        f"or a score that at least {privacy.min_persons} share. Other numbers are drawn from a smooth distribution, or "
        "suppressed if too few persons have similar ones.",
        f"Numbers and the lengths of stays are capped at the extremes that {privacy.min_persons} persons reach, and "
        "ages at 90 years, so the most extreme patients are missing.",
    ]


def _list_visit_rules(outline: Outline, privacy: Privacy) -> list[str]:
    statements = [
        "Person and visit identifiers, dates and all columns other than the codes and notes never reach the model.",
        f"A code that fewer than {privacy.category_threshold} persons share is generalized to a broader one, or else "
        f"suppressed: written as {TEXT_MARKER}.",
        f"The number of visits is capped at the number that {privacy.min_persons} persons reach.",
    ]
    notes = "Names, dates and other identifiers are removed from the notes by rules, which can miss some."
    return statements + [notes] * outline.has_reports


def _list_rule_effects(ledger: Ledger, privacy: Privacy) -> list[str]:
    """For each kind of rule, the column that it changed most."""
    largest_effects = {
        effect.rule.split()[0]: effect
        for effect in sorted(ledger.protection, key=lambda effect: effect.share)
        if effect.persons >= privacy.min_persons and round(effect.share, 3)
    }
    parts = [
        f"{kind}, {effect.share:.1%} of {effect.table}.{effect.column}"
        for kind in ("generalized", "suppressed", "capped")
        if (effect := largest_effects.get(kind))
    ]
    return [f"The largest share of a column's training cells that a rule changed: {'; '.join(parts)}."] * bool(parts)


def _describe_checks(metrics: Metrics) -> SummarySection:
    title = "Which attacks ran, and how they scored"
    if "privacy" not in metrics.groups:
        return SummarySection(title=title, statements=["None ran: the privacy checks were left out of this report."])
    searches = [
        f"{figure.value:,.0f} {label}"
        for name, label in _SEARCHES.items()
        if (figure := metrics.figure(name)).value is not None
    ]
    table = build_attack_table(metrics.attacks) if metrics.attacks else None
    return SummarySection(
        title=title, statements=[*_ATTACK_LEGEND, f"A search of all tables found: {'; '.join(searches)}."], table=table
    )
