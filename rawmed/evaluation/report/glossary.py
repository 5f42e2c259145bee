"""What each figure is called on the page and in the datasheet, and what is ideal."""

from typing import NamedTuple

from rawmed.spec.visits import TYPES


class Term(NamedTuple):
    title: str
    ideal: str
    digits: int = 3


TERMS: dict[str, dict[str, Term]] = {
    "fidelity": {
        "cde": Term("Column distributions (CDE)", "0"),
        "icde": Term("Distributions within each item (I-CDE)", "0"),
        "icde_strict": Term("I-CDE, with what is missing counted as worst", "0"),
        "pcc": Term("Correlations between columns (PCC)", "0"),
        "ipcc": Term("Correlations within each item (I-PCC)", "0"),
        "attribute_cde": Term("Distributions of stay attributes", "0"),
        "null_rate_gap": Term("Difference in null rates", "0"),
        "item_coverage": Term("Share of common items present", "1"),
        "discriminator_auroc": Term("Whole-stay discriminator (AUROC)", "0.5"),
        "error_rate": Term("Predicting a category from its row (error, %)", "as real", 1),
        "smape": Term("Predicting a number from its row (SMAPE)", "as real", 1),
        "feature_count": Term("Features", "as real", 0),
    },
    "temporal": {
        "time_gap": Term("Gaps between events (KS)", "0"),
        "time_gap_with_ties": Term("Gaps, with ties (KS)", "0"),
        "absolute_time": Term("Time from the start (KS)", "0"),
        "event_count": Term("Events a stay (KS)", "0"),
        "cross_timing": Term("Drugs after abnormal labs (mean difference)", "0"),
        "next_event_f1": Term("Next-event prediction (F1)", "as real"),
    },
    "utility": {
        "utility_auroc": Term("Windowed aggregates (mean AUROC)", "as real"),
        "utility_micro_auroc": Term("Windowed aggregates (the paper's micro AUROC)", "as real"),
        "utility_gap": Term("Windowed aggregates (gap to real)", "0"),
        "text_utility_auroc": Term("Text model (mean AUROC)", "as real"),
        "text_utility_micro_auroc": Term("Text model (the paper's micro AUROC)", "as real"),
        "text_utility_gap": Term("Text model (gap to real)", "0"),
        "attribute_auroc": Term("Stay attributes from windowed aggregates (mean AUROC)", "as real"),
        "text_attribute_auroc": Term("Stay attributes from the text model (mean AUROC)", "as real"),
    },
    "privacy": {
        "membership_auroc": Term("Strongest membership attack (AUROC)", "0.5"),
        "membership_accuracy": Term("The paper's membership attack (accuracy)", "0.5"),
        "attribute_advantage": Term("Item inference (F1 above held-out persons)", "0"),
        "stay_attribute_advantage": Term("Inference of stay attributes (share right above held-out persons)", "0"),
        "exact_copies": Term("Exact copies", "0", 0),
        "near_copies": Term("Near copies", "0", 0),
        "close_share": Term("Share of stays close to a training stay", "as held-out", 2),
        "protected_values": Term("Cells with protected values", "0", 0),
        "real_rows": Term("Real rows", "0", 0),
    },
}


def _by_type(name: str, title: str) -> dict[str, Term]:
    return {name: Term(title, "1")} | {f"{name}_{own}": Term(f"… of {own} codes alone", "1") for own in TYPES}


VISIT_TERMS: dict[str, dict[str, Term]] = {
    "fidelity": {
        **_by_type("unigram", "Codes a visit (unigram R²)"),
        **_by_type("bigram", "Pairs within a visit (bigram R²)"),
        **_by_type("dimension_wise", "Codes a person (dimension-wise r)"),
        "lift": Term("Lift of pairs within a visit (r)", "1"),
    },
    "reports": {
        **{f"bleu_{order}": Term(f"BLEU-{order}", "higher", 1) for order in range(1, 5)},
        **{f"rouge_{kind}": Term(f"ROUGE-{kind.upper()}", "higher", 1) for kind in "12l"},
        "stray_drugs": Term("Share of named drugs that the visit does not have", "0", 2),
    },
    "temporal": {
        **_by_type("sequential_bigram", "Pairs across visits (sequential bigram R²)"),
        "sequential_lift": Term("Lift of pairs across visits (r)", "1"),
        "visit_count": Term("Visits a person (KS)", "0"),
    },
    "utility": {
        "recommendation_jaccard": Term("Medication recommendation (Jaccard)", "as real"),
        "recommendation_f1": Term("Medication recommendation (F1)", "as real"),
        "utility_gap": Term("Gap to real (F1)", "0"),
    },
    "privacy": TERMS["privacy"]
    | {
        "attribute_f1": Term("The paper's attribute attack (F1)", "as held-out"),
        "close_share": Term("Share of persons close to a training person", "as held-out", 2),
    },
}
MEASURES = {"auroc": "AUROC", "accuracy": "Accuracy", "advantage": "Advantage"}
POPULATIONS = {"all": "All", "unusual": "Unusual tenth"}
ATTACK_DESCRIPTIONS = {
    "similarity": "Looks for a synthetic record that closely resembles the person's.",
    "frequency": "Tests whether the person's rare items and values are commoner in the output than in other real data.",
    "cell_frequency": "The same test on the cells of every column.",
    "density_ratio": "Tests whether the output comes nearer to the person than other real data do, even with noise.",
    "median_split": "Calls the half of the persons that are nearest to the output members.",
    "item_inference": "Knows the person's common items, and guesses the others from the nearest synthetic record.",
    "attribute_inference": "Knows some of the person's attributes, and guesses the others.",
    "event_attribute_inference": "Knows the person's events too.",
}
QUESTIONS = {"real": "Does it look real?", "useful": "Is it useful?", "safe": "Is it safe to share?"}
SIDES = {
    "synthetic": "Synthetic",
    "real": "Real",
    "held_out": "Held-out real",
    "protected": "Privacy rules alone",
    "mixed": "Real and synthetic",
    "shuffled": "Another visit's codes",
}
