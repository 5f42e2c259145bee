"""Writing reports for visits whose codes are known, with nothing in them that must not be."""

from collections import Counter

import numpy as np
import torch
from numpy.typing import NDArray

from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Truncation
from rawmed.spec import Spec
from rawmed.spec.visits import PARAGRAPHS
from rawmed.visits.model.fitting import cues_of
from rawmed.visits.model.health import HealthModel, Visits
from rawmed.visits.model.writer import Cues, Writer
from rawmed.visits.records import Patients
from rawmed.visits.store import VisitCohort
from rawmed.visits.text.phrases import without_rare
from rawmed.visits.text.scrubbing import Scrubber

_REPORTS_AT_ONCE = {"cpu": 64, "cuda": 512}
_REPORT_SEED = 2**34  # keeps these random numbers apart from the codes'
_LIKELIEST_TOKENS = 200


class Reporter:
    def __init__(self, health: HealthModel, writer: Writer, cohort: VisitCohort, spec: Spec, compute: Compute) -> None:
        self._health, self._writer, self._cohort, self._compute = health, writer, cohort, compute
        self._truncation = report_truncation(spec)
        shares = [cohort.outline.coverage[name] for name in PARAGRAPHS]
        self._usual = [share > max(shares) / 2 for share in shares]

    @torch.inference_mode()
    def cues(self, patients: Patients) -> Cues:
        vocabulary = self._cohort.outline.vocabulary
        visits = Visits.of(patients, vocabulary, self._health.shape, self._compute.device)
        return cues_of(patients, self._health.infer(visits, noisy=False), vocabulary)

    def write(self, cues: Cues, seed: int, streams: NDArray[np.int64], counts: Counter[str]) -> list[list[str]]:
        reports, size = list[list[str]](), _REPORTS_AT_ONCE[self._compute.device.type]
        for start in range(0, len(streams), size):
            rows = range(start, min(start + size, len(streams)))
            with self._compute.autocast():
                own = torch.from_numpy(streams[rows]).to(self._compute.device)
                reports += self._writer.write(cues.take(rows), seed + _REPORT_SEED, own, self._truncation, self._usual)
        return [[guarded(text, self._cohort, counts) for text in report] for report in reports]


def report_truncation(spec: Spec) -> Truncation:
    return Truncation(spec.generate.report_temperature, _LIKELIEST_TOKENS, spec.generate.report_top_p)


def guarded(text: str, cohort: VisitCohort, counts: Counter[str]) -> str:
    """The backbone can make up names and dates of its own, so its text is scrubbed too."""
    text, dropped = without_rare(Scrubber().scrub(text, set()), cohort.rare_phrases)
    counts.update(paragraphs_written=1, sentences_withheld=dropped)
    return text
