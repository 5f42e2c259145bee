"""The four groups of metrics for visits."""

from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa

from rawmed.compute import Compute
from rawmed.evaluation.copying import find_copies
from rawmed.evaluation.figures import Figure
from rawmed.evaluation.neural import NeuralFitter
from rawmed.evaluation.real_rows import check_directory
from rawmed.evaluation.results import Metrics, ProtectedValues
from rawmed.runs.folder import Run
from rawmed.spec.visits import TYPES
from rawmed.visits.evaluation import attacks, text
from rawmed.visits.evaluation.frequencies import Frequencies, agreement, lift_correlation, visit_count
from rawmed.visits.evaluation.recommendation import Recommendation, gap
from rawmed.visits.evaluation.sides import Sides
from rawmed.visits.model.fitting import load_health, load_writer
from rawmed.visits.records import KINDS, MEDICATIONS, SCHEMAS, Patients
from rawmed.visits.reporting import Reporter
from rawmed.visits.text.phrases import first_rare

_SCORED = ("synthetic", "held_out", "protected")
MAX_TEST_REPORTS = 200


class Scorer:
    def __init__(self, run: Run, sides: Sides, metrics: Metrics) -> None:
        self._run, self._sides, self._metrics, self._seed = run, sides, metrics, sides.seed
        self.frequencies = {side: Frequencies(patients) for side, patients in sides.patients.items()}

    def fidelity(self) -> None:
        self._agreements("unigram", "bigram", "dimension_wise")
        self._lifts("bigram", "lift")
        sides = self._sides
        for side in ("synthetic", "held_out"):
            if reports := dict(islice(sides.reports(side).items(), sides.spec.evaluate.max_stays)):
                vocabulary = sides.vocabulary.model_copy(update={"labels": sides.cohort.outline.vocabulary.labels})
                self._metrics.add(
                    side, {"stray_drugs": text.stray_drugs(reports, sides.patients[side], vocabulary, self._seed)}
                )
        if len(sides.tables["synthetic"]["reports"]) and sides.cohort.outline.has_reports and self._run.stamp("model"):
            self._overlaps()

    def temporal(self) -> None:
        self._agreements("sequential_bigram")
        self._lifts("sequential_bigram", "sequential_lift")
        for side in _SCORED:
            self._metrics.add(
                side, {"visit_count": visit_count(self._sides.patients["real"], self._sides.patients[side])}
            )

    def utility(self) -> None:
        sides, first_drug = self._sides, self._sides.vocabulary.span(MEDICATIONS).start
        codes = np.flatnonzero(sides.shared & (self.frequencies["real"].shares["unigram"].diagonal() > 0))
        fitter = NeuralFitter(sides.spec, self._run.scratch)
        task = Recommendation(sides.patients["held_out"], codes[codes < first_drug], codes[codes >= first_drug], fitter)
        if not task.is_possible:
            self._metrics.add(
                "synthetic", {"recommendation_f1": Figure(note="too few visits with medications and other codes")}
            )
            return
        real = sides.sample("real", sides.spec.evaluate.max_stays)
        synthetic = sides.sample("synthetic", len(real))
        found = {
            side: task.scores(own)
            for side, own in (("real", [real]), ("synthetic", [synthetic]), ("mixed", [real, synthetic]))
        }
        for side, scores in found.items():
            self._metrics.add(side, {f"recommendation_{name}": Figure.of(score) for name, score in scores.items()})
        self._metrics.add("synthetic", {"utility_gap": gap(found["real"]["f1"], found["synthetic"]["f1"])})

    def privacy(self) -> None:
        sides, metrics = self._sides, self._metrics
        attacks.run_visit_attacks(sides, metrics)
        training, held_out, synthetic = (sides.patients[name] for name in ("real", "held_out", "synthetic"))
        copies = find_copies(training.facts(), held_out.facts(), len(held_out), [synthetic.facts], len(synthetic))
        copies.add_to(metrics)
        check_directory(sides.synthetic_directory, SCHEMAS, metrics)
        metrics.protected_values = [
            ProtectedValues(place=place, kind=kind, cells=cells) for place, kind, cells in self._protected() if cells
        ]
        metrics.add(
            "synthetic", {"protected_values": Figure(value=sum(found.cells for found in metrics.protected_values))}
        )

    def _protected(self) -> list[tuple[str, str, int]]:
        sides = self._sides
        real, synthetic = (
            sum(sides.patients[side].codes.sum(0) for side in own) for own in (("real", "held_out"), ("synthetic",))
        )
        texts: pa.ChunkedArray = sides.tables["synthetic"]["reports"]["text"]
        phrases = sum(first_rare(own.as_py(), sides.cohort.rare_phrases) is not None for own in texts)
        return [
            ("codes.code", "rare code", int(np.sum(synthetic * (real > 0) * ~sides.shared))),
            ("reports.text", "rare name or run of words", phrases),
        ]

    def _agreements(self, *names: str) -> None:
        vocabulary, real = self._sides.vocabulary, self.frequencies["real"]
        spans = {"": slice(0, len(vocabulary))} | {
            f"_{TYPES[kind]}": vocabulary.span(kind) for kind in KINDS if vocabulary.codes[kind]
        }
        for side in _SCORED:
            self._metrics.add(
                side,
                {
                    name + ending: agreement(real, self.frequencies[side], name, span)
                    for name in names
                    for ending, span in spans.items()
                },
            )

    def _lifts(self, pairs: str, name: str) -> None:
        codes = np.flatnonzero(self._sides.shared)
        for side in _SCORED:
            self._metrics.add(
                side, {name: lift_correlation(self.frequencies["real"], self.frequencies[side], pairs, codes)}
            )

    def _overlaps(self) -> None:
        """The run's own model writes reports for the test visits' true codes, and under `--full` for others' too."""
        run, cohort, compute = self._run, self._sides.cohort, Compute.choose(self._sides.spec.train)
        true = dict(islice(cohort.paragraphs("test").items(), MAX_TEST_REPORTS))
        if not true:
            return
        health = load_health(run.folder("model"), compute.device)
        writer = load_writer(run.spec, run.folder("codec"), run.folder("model"), health.width, compute)
        reporter, patients = Reporter(health, writer, cohort, run.spec, compute), cohort.patients("test")
        cues = reporter.cues(_up_to(patients, max(true))).take(list(true))
        shuffled = {"shuffled": cues.take(shuffled_order(len(true), self._seed))} if self._metrics.full else {}
        for side, own in ({"synthetic": cues} | shuffled).items():
            scores = text.overlaps(
                reporter.write(own, self._seed, np.arange(len(true)), Counter()), list(true.values())
            )
            self._metrics.add(side, {name: text.mean_score(score, self._seed) for name, score in scores.items()})


def shuffled_order(count: int, seed: int) -> list[int]:
    """No place keeps its own."""
    order = np.random.default_rng(seed).permutation(count)
    return np.roll(order, 1)[order.argsort()].tolist()


def _up_to(patients: Patients, visit: int) -> Patients:
    return patients.take(np.arange(patients.owners[visit] + 1))
