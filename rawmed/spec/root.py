"""The whole spec, and the checks that span its parts."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from rawmed.spec.bounds import Seed
from rawmed.spec.cluster import Cluster
from rawmed.spec.section import Section
from rawmed.spec.settings import Codec, Evaluate, Generate, Model, Privacy, Time, Train
from rawmed.spec.tables import CohortRule, Dictionary, Events, Parent, Reading, Stays, table_name
from rawmed.spec.tasks import Task
from rawmed.spec.visits import Codes, Lookup, Notes, Reports, Visits

SPEC_FORMAT = 1


class Spec(Section):
    format: Annotated[int, Field(ge=1, le=1000)] = SPEC_FORMAT
    name: str = "cohort"
    simulated: bool = False
    window_hours: Annotated[PositiveFloat, Field(le=1_000_000)] | Literal["whole"] = 12.0
    window_start_hours: Annotated[float, Field(ge=-1_000_000, le=0)] | None = None
    reading: Reading = Reading()
    stays: Stays
    cohort: CohortRule = CohortRule()
    events: dict[str, Events] = {}
    codes: list[Codes] = []
    notes: Notes | None = None
    visits: Visits = Visits()
    tasks: dict[str, Task] = {}

    method: Literal["direct", "latent"] = "direct"
    size: Literal["auto", "paper"] = "auto"
    seed: Seed = 0
    privacy: Privacy = Privacy()
    codec: Codec = Codec()
    time: Time = Time()
    model: Model = Model()
    reports: Reports = Reports()
    train: Train = Train()
    generate: Generate = Generate()
    evaluate: Evaluate = Evaluate()
    cluster: Cluster = Cluster()

    @property
    def window(self) -> tuple[float, float]:
        """The first and last minute of a stay that count."""
        start = self.window_start_hours
        if self.window_hours == "whole":
            return -math.inf if start is None else start * 60, math.inf
        return (start or 0) * 60, self.window_hours * 60

    @property
    def unit(self) -> str:
        """What `generate` counts."""
        return "persons" if self.by_visit else "stays"

    @property
    def by_visit(self) -> bool:
        return bool(self.codes)

    @property
    def stay_files(self) -> list[str]:
        published = [file for files in self.visits.splits.values() for file in files]
        return published or ([] if self.stays.from_events else [self.stays.file])

    @property
    def files(self) -> list[str]:
        """Every table that must be there."""
        lookups: list[Dictionary | Lookup | None] = [events.dictionary for events in self.events.values()]
        lookups += [lookup for codes in self.codes for lookup in (codes.mapping, codes.labels)]
        others: list[Parent | Codes | Dictionary | Lookup | None] = [*self.stays.parents, *self.codes, *lookups]
        notes = self.notes.files if self.notes and not self.notes.optional else []
        return [*self.stay_files, *self.events, *notes, *(own.file for own in others if own and own.file)]

    @property
    def optional_files(self) -> list[str]:
        return [*(self.notes.files if self.notes else []), *(codes.lexicon for codes in self.codes if codes.lexicon)]

    def seed_of(self, stage: Train | Generate | Evaluate) -> int:
        return self.seed if stage.seed is None else stage.seed

    @model_validator(mode="after")
    def _tables_fit_together(self) -> Self:
        stays, rule = self.stays, self.cohort
        names = [stays.name, *(table_name(parent.file) for parent in stays.parents), *map(table_name, self.events)]
        needs: list[tuple[object, str]] = [
            (self.format > SPEC_FORMAT, f"format {self.format} needs a newer rawmed"),
            (bool(self.events) == self.by_visit, "a spec needs either [events] tables or [[codes]], and not both"),
            (self.notes and not self.by_visit, "[notes] needs [[codes]]"),
            (self.by_visit and (self.size == "paper" or stays.from_events), "visits take neither size nor from_events"),
            (any(codes.paragraphs for codes in self.codes) and not self.notes, "codes from paragraphs need [notes]"),
            (0 < len(self.visits.splits) < 3, "visits.splits needs train, valid and test"),
            (len(set(names)) < len(names), "two tables have the same name"),
            (rule.min_age is not None and not stays.age, "cohort.min_age needs stays.age"),
            (rule.covers_window and not stays.end, "cohort.covers_window needs stays.end"),
            (
                rule.covers_window and self.window_hours == "whole",
                "cohort.covers_window needs a number of window_hours",
            ),
            (rule.first_stay_by and not stays.admission, "cohort.first_stay_by needs stays.admission"),
            (stays.end and not (stays.start or stays.time_unit), "stays.end needs stays.start or stays.time_unit"),
            (stays.age and stays.age.year and not stays.start, "stays.age.year needs stays.start"),
        ]
        keyed = {table_name(file) for file, events in self.events.items() if events.keys}
        for file, events in self.events.items():
            needs += [
                (
                    events.time and not (events.time_unit or stays.start),
                    f"events.{file}.time needs a time_unit if it is an offset, or stays.start if it is a timestamp",
                ),
                (events.dictionary and not events.item, f"events.{file}.dictionary needs an item column"),
                ((events.end or events.times) and not events.time, f"events.{file} has further times but no time"),
                (
                    {*map(table_name, events.references.values())} - keyed,
                    f"events.{file}.references must name event tables that have keys",
                ),
            ]
        for name, task in self.tasks.items():
            needs.append((table_name(task.table) not in names, f"tasks.{name}.table is not one of the tables"))
        for broken, message in needs:
            if broken:
                raise ValueError(message)
        return self

    @model_validator(mode="after")
    def _sizes_fit_together(self) -> Self:
        model, codec = self.model, self.codec
        if model.width and model.heads and model.width % (2 * model.heads):
            raise ValueError("model.width must be a multiple of twice model.heads")
        if model.width and model.width % 2:
            raise ValueError("model.width must be even")
        if codec.length and codec.length not in [codec.positions * 2**halvings for halvings in range(1, 11)]:
            raise ValueError("codec.length must be codec.positions times 2, 4, 8, ...")
        return self
