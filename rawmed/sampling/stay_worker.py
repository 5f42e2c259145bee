"""Sampling, postprocessing and joining shards of stays."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmed.cohort.given import GIVEN, Given
from rawmed.cohort.layout import STAY
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.errors import RawmedError
from rawmed.kernels.in_use import kernels_for
from rawmed.methods import METHODS
from rawmed.models.attributes import AttributeModel, without_length
from rawmed.runs.folder import Run
from rawmed.sampling.batch_size import get_batch_size
from rawmed.sampling.conditions import AttributeSampler, parsed
from rawmed.sampling.job import Contents, SamplingPlan, ShardJob
from rawmed.sampling.request import Conditions
from rawmed.sampling.sampler import sample_stays
from rawmed.sampling.seeding import Seeds, seeds_of
from rawmed.tables.assembly import assemble
from rawmed.tables.consistency import made_consistent
from rawmed.tables.copies import CopyFilter
from rawmed.tables.meds import write_meds
from rawmed.tables.postprocess import Accepted, postprocess
from rawmed.tables.rendering import render
from rawmed.tables.writers import Format
from rawmed.training.plan import read_plan

_ATTEMPTS = 1024  # random streams set aside for each stay
_LEAST_ACCEPTED_SHARE = 0.02
_DRAWS_BEFORE_GIVING_UP = 400


class StayWorker:
    def __init__(self, job: ShardJob) -> None:
        self._job, self._cohort, spec = job, Cohort(job.cohort), job.spec
        self._codec, self._steps = METHODS[spec.method].load(spec, job.codec, job.model, job.batch_size)
        self.kernels = kernels_for(self._steps.compute.device)
        self._attribute_model = AttributeModel.load(job.model)
        conditions = [parsed(text, self._cohort) for text in job.conditions.where]
        self._attributes = AttributeSampler(self._attribute_model, conditions, spec.seed_of(spec.generate))
        self._copies = CopyFilter(self._cohort, job.copy_limits) if job.copy_limits else None
        self._caps, layout = pq.read_table(self._cohort.caps_path), self._cohort.layout
        self._keys_per_stay = layout.max_events + Given(job.folder / GIVEN).longest(layout)

    @staticmethod
    def plan(run: Run, compute: Compute, sharing: int, conditions: Conditions) -> SamplingPlan:
        spec, filters = run.spec, run.spec.privacy.filter_copies and not conditions.continues
        shape = read_plan(run.folder("model"), METHODS[spec.method].plan).shape
        return SamplingPlan(
            batch_size=spec.generate.batch_size or get_batch_size(shape, compute, sharing),
            copy_limits=CopyFilter(Cohort(run.folder("cohort"))).limits if filters else None,
        )

    @staticmethod
    def join(job: ShardJob, shards: Sequence[Path], count: int, folder: Path, file_format: Format) -> Contents:
        cohort, spec = Cohort(job.cohort), job.spec
        tables = assemble(cohort, shards, folder, file_format)
        others = write_meds(cohort, shards, count, spec.name, folder) if file_format == "meds" else []
        return Contents(spec.method, spec.window_hours, tables, others)

    def tables(self, stays: range) -> tuple[dict[str, pa.Table], Counter[str]]:
        job, attribute_codec, seeds = self._job, self._attribute_model.codec, None
        self._codec.forget()
        if job.conditions.source:
            given, layout = Given(job.folder / GIVEN), self._cohort.layout
            seeds = seeds_of(given, stays, job.conditions.repeat, layout, attribute_codec, self._codec, self._steps)
        ids, events, counts = self._fill(stays, seeds)
        decoded = attribute_codec.decode(np.pad(ids.numpy(), ((0, 0), (1, 0))), np.zeros(len(stays)))
        stay_rows = decoded.tables[0].append_column(STAY, pa.array(stays))
        stay_rows, *events = self._consistent([stay_rows, *events], counts)
        if seeds:
            stay_rows, events = seeds.restore(stay_rows, events)
        return render(self._cohort, stay_rows, events, self._keys_per_stay), counts

    def _consistent(self, drawn: list[pa.Table], counts: Counter[str]) -> list[pa.Table]:
        cohort, caps, asked = self._cohort, self._caps, self._attributes.conditioned
        return [
            made_consistent(table, rows, cohort.regularities[table.name], caps, counts, () if table.link else asked)
            for table, rows in zip(cohort.layout.tables, drawn, strict=True)
        ]

    def _fill(self, stays: range, seeds: Seeds | None) -> tuple[Tensor, list[pa.Table], Counter[str]]:
        """A stay that is rejected is drawn again under the same number, so the shard is always full."""
        ids = torch.zeros(len(stays), self._attributes.columns, dtype=torch.long)
        missing, parts, counts = np.array(stays), [], Counter[str]()
        for attempt in range(_ATTEMPTS):
            streams, places = missing * _ATTEMPTS + attempt, missing - stays.start
            if seeds:
                ids[places] = self._attributes.complete(streams, seeds.attributes[places])
            else:
                ids[places] = self._attributes.draw(streams)
            accepted = self._draw(missing, streams, ids[places], [seeds.prefixes[at] for at in places] if seeds else [])
            counts.update(accepted.counts)
            parts.append(accepted.events)
            missing = np.setdiff1d(missing, accepted.stays)
            if not len(missing):
                return ids, [pa.concat_tables(tables) for tables in zip(*parts, strict=True)], counts
            hopeless = counts["stays_written"] < _LEAST_ACCEPTED_SHARE * counts["stays_drawn"]
            if hopeless and counts["stays_drawn"] >= _DRAWS_BEFORE_GIVING_UP:
                break
        raise RawmedError(_why_hopeless(counts))

    def _draw(
        self, stays: NDArray[np.int64], streams: NDArray[np.int64], ids: Tensor, prefixes: list[NDArray[np.int64]]
    ) -> Accepted:
        job, codec, layout = self._job, self._codec, self._cohort.layout
        features = self._attribute_model.features(ids)
        if job.spec.method == "direct" and prefixes:
            features = without_length(features, torch.tensor([len(prefix) > 0 for prefix in prefixes]), layout.planned)
        sampled = sample_stays(
            self._steps, codec.verdicts, streams.tolist(), job.spec.generate.redraws, features, prefixes
        )
        decoded = codec.decode(sampled.codes, sampled.minutes)
        min_events = 0 if job.conditions.continues else layout.min_events
        accepted = postprocess(decoded, stays[sampled.stays], stays[~sampled.lost], layout, self._copies, min_events)
        accepted.counts.update(sampled.counts, stays_invalid=int(sampled.lost.sum()))
        accepted.counts.update(stays_drawn=len(stays), stays_written=len(accepted.stays))
        return accepted


def _why_hopeless(counts: Counter[str]) -> str:
    kept = f"Only {counts['stays_written']:,} of {counts['stays_drawn']:,} sampled stays could be kept"
    if counts["stays_copied"] > counts["stays_invalid"] + counts["stays_too_short"]:
        return f"{kept}: the model copies its training stays. Train on more persons, or lower model.max_epochs."
    return f"{kept}: the model does not yet write valid stays. Raise train.max_minutes or generate.redraws."
