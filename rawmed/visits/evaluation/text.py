"""Scoring reports: their overlap with the true ones, and the drugs that they name without cause."""

from collections.abc import Sequence

import numpy as np

from rawmed.evaluation.figures import Figure, Floats, ratio, resampling_weights
from rawmed.visits.records import MEDICATIONS, Patients, Vocabulary
from rawmed.visits.text.lexicon import built_in

Report = Sequence[str]
_ROUGE = {"rouge_1": "rouge1", "rouge_2": "rouge2", "rouge_l": "rougeL"}


def overlaps(written: Sequence[Report], true: Sequence[Report]) -> dict[str, Floats]:
    """For each report, with its paragraphs joined: BLEU-1 to 4 and ROUGE's F scores, in per cent."""
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
    from rouge_score.rouge_scorer import RougeScorer

    scorer, rows = RougeScorer(list(_ROUGE.values())), []
    for ours, theirs in zip(map(" ".join, written), map(" ".join, true), strict=True):
        weights = [(1 / order,) * order for order in range(1, 5)]
        bleu = sentence_bleu([theirs.split()], ours.split(), weights, SmoothingFunction().method1)
        rouge = scorer.score(theirs, ours)
        rows.append([*bleu, *(rouge[name].fmeasure for name in _ROUGE.values())])
    return dict(zip([*(f"bleu_{order}" for order in range(1, 5)), *_ROUGE], 100 * np.array(rows).T, strict=True))


def mean_score(scores: Floats, seed: int) -> Figure:
    weights = resampling_weights(np.arange(len(scores)), seed)
    return Figure.of(scores @ weights / weights.sum(0), (-100, 100))


def stray_drugs(reports: dict[int, list[str]], patients: Patients, vocabulary: Vocabulary, seed: int) -> Figure:
    """The share of the drugs named in prescription paragraphs that are not among their visits' medications."""
    lexicon, span = built_in("medications"), vocabulary.span(MEDICATIONS)
    drugs = [set(lexicon.find(name)) for name in vocabulary.names[span]]
    if not any(drugs):
        return Figure(note="the medication codes name no drugs")
    counts, held = [], patients.codes[:, span]
    for visit, report in reports.items():
        named = set(lexicon.find(report[-1]))
        had = set[str]().union(*(drugs[code] for code in held.indices[held.indptr[visit] : held.indptr[visit + 1]]))
        counts.append((len(named - had), len(named)))
    stray, named_in_all = np.reshape(counts, (-1, 2)).T @ resampling_weights(patients.owners[list(reports)], seed)
    return Figure.of(ratio(stray, named_in_all), absent="no drug is named")
