"""The attack results as rows of text, for the page, the datasheet and the terminal."""

from rawmed.evaluation.report.glossary import MEASURES, POPULATIONS
from rawmed.evaluation.results import AttackResult, TextTable

_ABSENT = "n/a"


def build_attack_table(attacks: list[AttackResult], is_compact: bool = False) -> TextTable:
    """`attacks` must not be empty. A compact table has no `Measure` and `Chance` columns, and fits a terminal."""
    rows = [
        {
            "Attack": attack.title + f", {POPULATIONS[attack.population].lower()}" * (attack.population != "all"),
            **({} if is_compact else {"Measure": MEASURES[attack.measure], "Chance": f"{attack.null_mean:g}"}),
            "Score": _format_number(attack.score.value, ".3f"),
            "Threshold": _format_number(attack.threshold, ".3f"),
            "TPR at 1% FPR": _format_number(attack.tpr_at_1_fpr, ".1%"),
            "Outcome": attack.outcome.capitalize(),
        }
        for attack in attacks
    ]
    header = list(rows[0])
    numeric_columns = [index for index, name in enumerate(header) if name not in ("Attack", "Measure", "Outcome")]
    return TextTable(header=header, rows=[list(row.values()) for row in rows], numeric_columns=numeric_columns)


def _format_number(value: float | None, format_spec: str) -> str:
    return _ABSENT if value is None else format(value, format_spec)
