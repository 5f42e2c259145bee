"""What each stage tells the user when it ends."""

__lazy_modules__ = ["rawmed.cohort.ledger", "rawmed.cohort.store", "rawmed.visits.store"]

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from rawmed.cohort.layout import LEFT_OUT
from rawmed.cohort.ledger import Ledger
from rawmed.cohort.store import Cohort
from rawmed.evaluation.report.attack_table import build_attack_table
from rawmed.evaluation.report.glossary import QUESTIONS, SIDES, TERMS, VISIT_TERMS
from rawmed.evaluation.results import Metrics
from rawmed.spec import Spec
from rawmed.spec.visits import PARAGRAPHS
from rawmed.tables.manifest import Manifest
from rawmed.terminal import alarm, say, show_table

if TYPE_CHECKING:
    from rawmed.drafting.draft import Draft
from rawmed.visits.store import VisitCohort


def cohort_name(spec: Spec) -> str:
    return f"{spec.name} (simulated: no real person is in it)" if spec.simulated else spec.name


def show_draft(draft: "Draft", spec: Path) -> None:
    stays = draft.stays
    if draft.preset:
        say(f"These tables have the layout of the preset `{draft.preset}`, which may select fewer stays and tables.")
    if draft.for_visits:
        say(f"For visits with their codes, and not events, use the preset `{draft.for_visits}`.")
    decided = {key: stays.get(key) for key in ("id", "person", "start", "end")}
    decided["parents"] = " and ".join(parent["file"] for parent in stays["parents"])
    say(f"Stays: {stays['file']} ({'; '.join(f'{key}: {value}' for key, value in decided.items() if value)})", "bold")
    rows = [
        (
            file,
            own["link"] or stays["id"],
            f"{own['time']} ({own['time_unit']})" if own["time_unit"] else own["time"] or "none",
            f"{own['item']} ({own['dictionary']['file']})" if own["dictionary"] else own["item"] or "none (wide)",
        )
        for file, own in draft.events.items()
    ]
    show_table(("events", "link", "time", "item"), rows)
    lists = {
        "Left null, as they could identify someone:": [
            f"{table}: {line}" for table in draft.withheld for line in draft.withheld_lines(table)
        ],
        "Tables left out:": [f"{table}: {why}" for table, why in draft.left_out.items()],
        "Please check:": [f"{table}: {doubt}" for table, doubts in draft.doubts.items() for doubt in doubts],
    }
    for title, lines in lists.items():
        if lines:
            say(title, "bold")
            say("\n".join(f"  {line}" for line in lines))
    say(f"Wrote {spec}. Read it, then: {shlex.join(['rawmed', 'run', str(spec), '--data', 'DIR', '--out', 'RUN'])}")


def _show_ledger(name: str, ledger: Ledger, units: tuple[str, str]) -> None:
    lines = []
    for table, tally in {name: ledger.stays, **ledger.parents, **ledger.rows}.items():
        lines.append((table, f"{tally.read:,}", "read"))
        lines += [("", f"-{count:,}", reason) for reason, count in tally.left_out.items()]
        lines.append(("", f"{tally.kept:,}", "kept"))
    show_table(("table", "rows", ""), lines, right=[1])
    for split, size in ledger.splits.items():
        say(f"{split}: {size.persons:,} persons, {size.stays:,} {units[0]}, {size.events:,} {units[1]}")
    cells = Counter[str]()
    for effect in ledger.protection:
        cells[effect.rule] += effect.cells
    if cells:
        say("Training cells changed for privacy: " + "; ".join(f"{n:,} {rule}" for rule, n in cells.most_common()))


def show_visits(folder: Path) -> None:
    cohort = VisitCohort(folder)
    ledger, outline = cohort.ledger, cohort.outline
    _show_ledger("visits", ledger, ("visits", "codes"))
    if ledger.events_cut:
        say(f"Training persons cut to {outline.max_visits} visits: {ledger.stays_cut:,}, losing {ledger.events_cut:,}.")
    say("Visits that have each: " + "; ".join(f"{name} {share:.0%}" for name, share in outline.coverage.items()))
    if not outline.has_reports:
        few = any(outline.coverage[name] for name in PARAGRAPHS)
        cause = "Too few persons have notes" if few else "This source has no notes with the report's headings"
        say(f"{cause}, so no reports are learnt or written.", "yellow")


def show_cohort(folder: Path) -> None:
    cohort = Cohort(folder)
    ledger, layout = cohort.ledger, cohort.layout
    _show_ledger(layout.stays.name, ledger, ("stays", "events"))
    if ledger.events_cut:
        reach = f" and hours {layout.first_minute / 60:,.0f} to {layout.window_minutes / 60:,.0f}" * layout.whole
        caps = f"{layout.max_events:,} events{reach}"
        say(f"Training stays cut to {caps}: {ledger.stays_cut:,}, losing {ledger.events_cut:,}.")
    for table in layout.tables:
        for column in table.columns:
            if column.reason and column.reason != LEFT_OUT:
                say(f"{table.name}.{column.name} is left null: {column.reason}.", "yellow")
        if table is not layout.stays and not ledger.rows[table.name].kept:
            say(f"No row of {table.name} is in the cohort. Check its link and time columns.", "yellow")


def show_generation(manifest: Manifest, folder: Path) -> None:
    rates = manifest.rates
    source = " from a simulated cohort" if manifest.simulated_source else ""
    unit = "stays" if manifest.window_hours else "persons"
    say(f"Wrote {manifest.stays:,} synthetic {unit}{source} to {folder} (kernels: {manifest.kernels}).")
    checked = (
        f"Events valid at the first draw: {rates.valid_at_first_draw:.1%}; repaired: {rates.events_repaired:.1%}; "
    )
    redrawn = f"{unit} rejected and drawn again: {rates.stays_rejected:.1%}."
    say(checked + redrawn if manifest.window_hours else redrawn.capitalize())
    for name in ("events_repeated", "sentences_withheld", "given_medications_replaced"):
        if rates.counts.get(name):
            say(f"{name.replace('_', ' ').capitalize()}, and left out: {rates.counts[name]:,}.")
    if unknown := rates.counts.get("given_codes_unknown"):
        say(f"Rows whose given code the model does not know, and took for a rare one: {unknown:,}.", "yellow")
    if manifest.contains_real_rows:
        say("These tables hold the rows that you gave. Do not share them.", "bold yellow")
    show_table(("table", "rows"), [(table.file, f"{table.rows:,}") for table in manifest.tables.values()], right=[1])


def show_evaluation(metrics: Metrics, page: Path) -> None:
    for difference in metrics.differences:
        say(difference, "yellow")
    headline: tuple[str, ...] = (
        "cde",
        "icde",
        "pcc",
        "time_gap",
        "event_count",
        "discriminator_auroc",
        "membership_auroc",
    )
    headline += (
        "unigram",
        "bigram",
        "sequential_bigram",
        "visit_count",
        "lift",
        "sequential_lift",
        "bleu_2",
        "rouge_l",
    )
    sides = ("synthetic", "held_out", "protected")
    rows = [
        (term.title, *(_short(metrics.figure(name, side).value) for side in sides))
        for terms in (VISIT_TERMS if metrics.by_visit else TERMS).values()
        for name, term in terms.items()
        if name in headline and name in metrics.figures
    ]
    if rows:
        show_table(("", *(SIDES[side] for side in sides)), rows, right=[1, 2, 3])
    if metrics.attacks:
        attacks = build_attack_table(metrics.attacks, is_compact=True)
        show_table(attacks.header, attacks.rows, right=attacks.numeric_columns)
    for key, question in QUESTIONS.items():
        verdict = metrics.verdicts[key]
        if verdict.outcome == "failed":
            alarm("PRIVACY CHECKS FAILED: DO NOT SHARE THESE TABLES", verdict.reasons)
        elif verdict.outcome != "not run":
            say(f"{question} {verdict.outcome.capitalize()}. {verdict.reasons[0]}")
    say(f"Report: {page}")


def _short(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"
