"""One shard of persons, and joining the shards."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from scipy import sparse

from rawmed.cohort import limits
from rawmed.cohort.given import GIVEN
from rawmed.compute import Compute
from rawmed.errors import RawmedError
from rawmed.kernels.constrained_draw import Truncation
from rawmed.kernels.in_use import kernels_for
from rawmed.runs.folder import Run
from rawmed.sampling.job import Contents, SamplingPlan, ShardJob
from rawmed.sampling.request import Conditions
from rawmed.spec.visits import PARAGRAPHS, TYPES
from rawmed.tables.copies import CopyLimits
from rawmed.tables.facts import Neighbours
from rawmed.tables.manifest import ColumnEntry, TableEntry
from rawmed.tables.writers import Format, write_table
from rawmed.visits.model.fitting import load_health, load_writer
from rawmed.visits.model.health import Visits
from rawmed.visits.model.unfolding import Use, unfold
from rawmed.visits.records import MEDICATIONS, SCHEMAS, Patients
from rawmed.visits.reporting import Reporter
from rawmed.visits.store import VisitCohort

_PERSONS_AT_ONCE = 5000
_ATTEMPTS = 128  # random streams set aside for each person
_ORDER = [("person", "ascending"), ("visit", "ascending")]


class VisitWorker:
    def __init__(self, job: ShardJob) -> None:
        self._job, self._cohort, spec = job, VisitCohort(job.cohort), job.spec
        self._vocabulary, self._compute, settings = (
            self._cohort.outline.vocabulary,
            Compute.choose(spec.train),
            spec.generate,
        )
        self._health, self.kernels = load_health(job.model, self._compute.device), kernels_for(self._compute.device)
        self._seed, self._truncation = (
            spec.seed_of(settings),
            Truncation(settings.temperature, settings.top_k or 0, settings.top_p),
        )
        self._use = (
            Use.NEW if not job.conditions.source else Use.NEXT_VISIT if job.conditions.continues else Use.MEDICATIONS
        )
        self._training = Neighbours(self._cohort.patients("train").facts()) if job.copy_limits else None
        self._reporter = None
        if self._cohort.outline.has_reports and settings.reports:
            writer = load_writer(spec, job.codec, job.model, self._health.width, self._compute)
            self._reporter = Reporter(self._health, writer, self._cohort, spec, self._compute)

    @staticmethod
    def plan(run: Run, compute: Compute, sharing: int, conditions: Conditions) -> SamplingPlan:
        cohort, bounds = VisitCohort(run.folder("cohort")), None
        if run.spec.privacy.filter_copies and not conditions.source:
            training = Neighbours(cohort.patients("train").facts())
            bounds = CopyLimits.of(training.nearest(cohort.patients("valid").facts()))
        return SamplingPlan(batch_size=run.spec.generate.batch_size or _PERSONS_AT_ONCE, copy_limits=bounds)

    @staticmethod
    def join(job: ShardJob, shards: Sequence[Path], count: int, folder: Path, file_format: Format) -> Contents:
        entries = {}
        for name, schema in SCHEMAS.items():
            if (shards[0] / f"{name}.parquet").exists():
                file, parts = f"{name}.{file_format}", (pq.read_table(shard / f"{name}.parquet") for shard in shards)
                columns = {own: ColumnEntry(treatment="generated") for own in schema.names}
                columns |= dict.fromkeys(SCHEMAS["visits"].names, ColumnEntry(treatment="fresh keys"))
                entries[name] = TableEntry(file=file, rows=write_table(folder / file, schema, parts), columns=columns)
        return Contents("msic", None, entries, [])

    def tables(self, persons: range) -> tuple[dict[str, pa.Table], Counter[str]]:
        numbers, counts = np.array(persons), Counter(stays_written=len(persons))
        if self._use == Use.NEW:
            patients = self._new(numbers, counts)
            tables = patients.tables(numbers + 1, self._vocabulary)
        else:
            patients, tables = self._completed(numbers, counts)
        if self._reporter:
            visits = np.flatnonzero(
                (patients.numbers + 1 == patients.lengths[patients.owners]) | (self._use != Use.NEXT_VISIT)
            )
            streams = numbers[patients.owners[visits]] * 2 * limits.VISITS_A_PERSON + patients.numbers[visits]
            reports = self._reporter.write(
                self._reporter.cues(patients).take(visits.tolist()), self._seed, streams, counts
            )
            keys = tables["visits"].take(visits.repeat(len(PARAGRAPHS))).columns
            rows = pa.table(
                [*keys, PARAGRAPHS * len(visits), [text for own in reports for text in own]], schema=SCHEMAS["reports"]
            )
            tables["reports"] = rows.filter(pc.field("text") != "")
        return tables, counts

    def _drawn(self, streams: NDArray[np.int64], given: Patients | None = None) -> Patients:
        parts = []
        for rows in np.split(np.arange(len(streams)), range(self._job.batch_size, len(streams), self._job.batch_size)):
            own = (
                Visits.of(given.take(rows), self._vocabulary, self._health.shape, self._compute.device)
                if given
                else None
            )
            parts.append(unfold(self._health, streams[rows], self._seed, self._truncation, self._use, own))
        return _together(parts)

    def _new(self, numbers: NDArray[np.int64], counts: Counter[str]) -> Patients:
        """A person who is too like a training person is drawn again."""
        parts, done, missing = [], [], numbers
        for attempt in range(_ATTEMPTS):
            drawn = self._drawn(missing * _ATTEMPTS + attempt)
            kept = np.setdiff1d(np.arange(len(missing)), self._copies(drawn))
            counts.update(stays_drawn=len(missing), stays_copied=len(missing) - len(kept))
            parts.append(drawn.take(kept))
            done.append(missing[kept])
            if not len(missing := np.delete(missing, kept)):
                return _together(parts).take(np.argsort(np.concatenate(done)))
        raise RawmedError("The model copies its training persons. Train on more persons, or lower model.max_epochs.")

    def _copies(self, drawn: Patients) -> NDArray[np.int64]:
        bounds = self._job.copy_limits
        if not (bounds and self._training):
            return np.zeros(0, np.int64)
        matches = self._training.nearest(drawn.facts())
        return matches.stays[bounds.exceeded_by(matches)]

    def _completed(self, numbers: NDArray[np.int64], counts: Counter[str]) -> tuple[Patients, dict[str, pa.Table]]:
        """Synthetic person i grows from given person i // repeat. The given codes are written as they were given."""
        owners = pa.table({"person": numbers // self._job.conditions.repeat + 1, "copy": numbers + 1})
        visits, codes = (
            pq.read_table(self._job.folder / GIVEN / f"{name}.parquet")
            .join(owners, "person", join_type="inner")
            .drop_columns("person")
            .rename_columns({"copy": "person"})
            .select(SCHEMAS[name].names)
            .sort_by(_ORDER)
            for name in ("visits", "codes")
        )
        if self._use == Use.MEDICATIONS:
            counts["given_medications_replaced"] = len(codes) - len(
                codes := codes.filter(pc.field("type") != TYPES[MEDICATIONS])
            )
        given = Patients.of(visits, codes, self._vocabulary)
        counts["given_codes_unknown"] = int((self._vocabulary.ids(codes, marked=False) < 0).sum())
        patients, counts["stays_drawn"] = self._drawn(numbers * _ATTEMPTS, given), len(numbers)
        tables = patients.tables(numbers + 1, self._vocabulary)
        rows = tables["codes"]
        is_new = rows["visit"].to_numpy() > given.lengths[rows["person"].to_numpy() - 1 - numbers[0]]
        new = rows.filter(is_new if self._use == Use.NEXT_VISIT else pc.field("type") == TYPES[MEDICATIONS])
        return patients, tables | {
            "codes": pa.concat_tables([codes, new]).sort_by([*_ORDER, ("type", "ascending"), ("code", "ascending")])
        }


def _together(parts: list[Patients]) -> Patients:
    return Patients(
        np.concatenate([part.lengths for part in parts]), sparse.vstack([part.codes for part in parts], "csr")
    )
