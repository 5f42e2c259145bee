"""Training, in the paper's two phases: the events alone, and then the events and the reports together."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors.torch import load_file
from torch import Tensor, nn

from rawmed.cluster import ranks
from rawmed.cohort.layout import TEXT_MARKER
from rawmed.compute import Compute
from rawmed.models.planning import ModelSummary, train_model, transformer_settings
from rawmed.models.transformer import TransformerShape
from rawmed.spec import Spec
from rawmed.spec.visits import PARAGRAPHS
from rawmed.training.checkpoint import save_weights
from rawmed.training.plan import planned, read_plan
from rawmed.training.recipe import Recipe
from rawmed.visits.model.backbone import BACKBONE, load_backbone
from rawmed.visits.model.health import HealthModel, HealthShape, Inferred, Visits
from rawmed.visits.model.writer import Cues, Writer, in_dtype
from rawmed.visits.records import KINDS, Patients, Vocabulary
from rawmed.visits.store import VisitCohort

PARAGRAPH_WEIGHTS = (5, 1, 2)  # appendix B.2
_FIRST_PHASE = 0.25  # of the time, as the paper's 5 epochs are of its 20
_VALIDATION_PERSONS, _VALIDATION_REPORTS = 8000, 32
_LARGE_CHECKPOINT = 20  # times the usual interval, since one with three decoders takes seconds to write


class VisitPlan(BaseModel):
    shape: HealthShape
    recipe: Recipe
    batch_size: int


class CodecSummary(BaseModel):
    codes: int
    backbone: str | None

    @property
    def text(self) -> str:
        return f"The visits use {self.codes:,} codes." + f" Reports start from {self.backbone}." * bool(self.backbone)


class VisitSummary(ModelSummary):
    reports: ModelSummary | None = None

    @property
    def text(self) -> str:
        own = self.reports
        joint = f" With reports: {own.held_out_loss:.2f} ({own.epochs:.1f} epochs, {own.seconds:.0f} s)." if own else ""
        return super().text.replace("an event", "a visit") + joint


def fit_codec(spec: Spec, cohort: VisitCohort, folder: Path) -> CodecSummary:
    """The backbone is copied into the run, so that later stages need no network."""
    if cohort.outline.has_reports:
        for part in load_backbone(spec.reports.backbone):
            part.save_pretrained(folder / BACKBONE)
    return CodecSummary(
        codes=len(cohort.outline.vocabulary), backbone=spec.reports.backbone if cohort.outline.has_reports else None
    )


def names_of(patients: Patients, vocabulary: Vocabulary) -> list[list[list[str]]]:
    """[visit][type]: the codes, spelt out."""
    spans, names = [vocabulary.span(kind) for kind in KINDS], vocabulary.names
    visits = (
        sorted(own for own in ids if names[own] != TEXT_MARKER)
        for ids in np.split(patients.codes.indices, patients.codes.indptr[1:-1])
    )
    return [[[names[code] for code in ids if span.start <= code < span.stop] for span in spans] for ids in visits]


def cues_of(patients: Patients, inferred: Inferred, vocabulary: Vocabulary) -> Cues:
    return Cues(torch.stack([inferred.health, *inferred.events], 1).float(), names_of(patients, vocabulary))


class Events:
    """The first phase's task."""

    def __init__(self, health: HealthModel, spec: Spec, cohort: VisitCohort, batch_size: int) -> None:
        self.health, self._spec, self._vocabulary, self._batch_size = (
            health,
            spec,
            cohort.outline.vocabulary,
            batch_size,
        )
        self.model: nn.Module = health
        self.patients = {split: cohort.patients(split) for split in ("train", "valid")}
        self._persons = {split: np.arange(len(own)) for split, own in self.patients.items()}
        self._persons["valid"] = self._persons["valid"][:_VALIDATION_PERSONS]

    def hidden_matrices(self) -> Iterator[Tensor]:
        return self.health.hidden_matrices()

    def epoch(self, random: np.random.Generator) -> list[NDArray[np.int64]]:
        return self._batches(random.permutation(self._persons["train"]))

    def loss(self, batch: NDArray[np.int64]) -> Tensor:
        return self._loss("train", batch)

    def validation_loss(self) -> float:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return float(
                np.mean([float(self._loss("valid", batch)) for batch in self._batches(self._persons["valid"])])
            )

    def _batches(self, persons: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        return np.array_split(persons, math.ceil(len(persons) / self._batch_size))

    def _loss(self, split: str, batch: NDArray[np.int64]) -> Tensor:
        everyone = self.patients[split]
        persons = batch[np.argsort(everyone.lengths[batch], kind="stable")]
        patients = everyone.take(persons)
        visits = Visits.of(patients, self._vocabulary, self.health.shape, self.health.visit_numbers.device)
        inferred = self.health.infer(visits)
        errors = self.health.errors(visits, inferred, self._spec.visits.kl_weight) / (
            len(batch) * everyone.lengths.mean()
        )
        return errors + self._text_loss(split, everyone.visits_of(persons), patients, inferred)

    def _text_loss(
        self, split: str, places: NDArray[np.int64], patients: Patients, inferred: Inferred
    ) -> Tensor | float:
        return 0.0


class EventsAndReports(Events):
    """The second phase's. A step trains each report either as a draft or as polished, which halves its cost."""

    def __init__(self, health: HealthModel, writer: Writer, spec: Spec, cohort: VisitCohort) -> None:
        super().__init__(health, spec, cohort, spec.reports.batch_size * ranks.count())
        self._writer, self.model = writer, nn.ModuleList([health, writer])
        self._reports = {split: cohort.paragraphs(split) for split in self.patients}
        self._persons = {
            split: np.unique(own.owners[list(self._reports[split])]) for split, own in self.patients.items()
        }
        self._persons["valid"] = self._persons["valid"][:_VALIDATION_REPORTS]

    def _text_loss(self, split: str, places: NDArray[np.int64], patients: Patients, inferred: Inferred) -> Tensor:
        known, settings = self._reports[split], self._spec.reports
        chosen = [at for at in torch.randperm(len(places)).tolist() if places[at] in known][: 2 * settings.batch_size]
        cues, reports = cues_of(patients, inferred, self._vocabulary).take(chosen), [known[places[at]] for at in chosen]
        polishing = (torch.rand(len(chosen)) < 0.5) & settings.deliberation
        errors = torch.stack([self._writer.errors(place, cues, reports, polishing) for place in range(len(PARAGRAPHS))])
        if split == "train":
            return errors @ errors.new_tensor(PARAGRAPH_WEIGHTS)
        # Held out, each token weighs the same. Or the short complaint, soon learnt by heart, would stop the others.
        tokens = [sum(len(self._writer.tokens(place, own[place])) for own in reports) for place in range(len(errors))]
        return errors @ errors.new_tensor(tokens) / len(reports)


def fit_model(spec: Spec, cohort: VisitCohort, codec: Path, folder: Path) -> VisitSummary:
    plan = planned(folder, _plan(spec, cohort))
    compute = Compute.choose(spec.train, plan.shape.transformer.width)
    torch.manual_seed(plan.recipe.seed)
    health = HealthModel(plan.shape)
    task = Events(health, spec, cohort, plan.batch_size)
    shares = torch.from_numpy(task.patients["train"].codes.mean(0)).float()
    for kind, decoder in health.decoders.items():
        decoder.start_from(shares[cohort.outline.vocabulary.span(kind)])
    summary = VisitSummary(**dict(train_model(task, plan.recipe, compute, folder)))
    if cohort.outline.has_reports:
        compute, settings = Compute.choose(spec.train), spec.reports
        writer = Writer(*load_backbone(codec / BACKBONE), health.width, settings, compute)
        changes = settings.model_dump(include={"learning_rate", "max_epochs", "max_steps"})
        changes |= {"optimiser": "adamw", "weight_decay": 0.01, "average_weights": False, "patience": 4}
        changes |= {
            "max_minutes": spec.train.max_minutes * (1 - _FIRST_PHASE),
            "checkpoint_seconds": spec.train.checkpoint_seconds * _LARGE_CHECKPOINT,
        }
        joint = EventsAndReports(health, writer, spec, cohort)
        summary.reports = train_model(
            joint, plan.recipe.model_copy(update=changes), compute, folder / "reports", "reports"
        )
        if ranks.leads():
            save_weights(folder / "reports" / "weights.safetensors", writer.state_dict())
    if ranks.leads():
        save_weights(folder / "weights.safetensors", health.state_dict())
    return summary


def load_health(folder: Path, device: torch.device) -> HealthModel:
    health = HealthModel(read_plan(folder, VisitPlan).shape)
    health.load_state_dict(load_file(folder / "weights.safetensors"))
    return health.to(device).eval()


def load_writer(spec: Spec, codec: Path, folder: Path, width: int, compute: Compute) -> Writer:
    writer = Writer(*load_backbone(codec / BACKBONE), width, spec.reports, compute)
    writer.load_state_dict(load_file(folder / "reports" / "weights.safetensors"))
    return in_dtype(writer.to(compute.device).eval(), compute.dtype)


def _plan(spec: Spec, cohort: VisitCohort) -> VisitPlan:
    outline, train = cohort.outline, cohort.ledger.splits["train"]
    large, on_gpu = train.stays > 20_000, Compute.choose(spec.train).device.type == "cuda"
    width = (256 if on_gpu else 128) if large else 64
    settings = transformer_settings(
        spec,
        1,
        width,
        heads=4 if not (spec.model.width or width) % 8 else 1,
        feed_forward=2 * (spec.model.width or width),
        context=outline.max_visits,
        dropout=0.0 if large else 0.2,
        learning_rate=3e-3,
        weight_decay=0.1,
        max_epochs=6 if large else 30,
        batch_size=int(np.clip(train.persons // 50, 16, 256 * ranks.count())),
    )
    shape = HealthShape(
        transformer=TransformerShape.from_settings(settings),
        codes=list(map(len, outline.vocabulary.codes)),
        max_codes=outline.max_codes,
        max_visits=outline.max_visits,
        **spec.visits.model_dump(include={"health_state", "multi_visit", "decoder"}),
    )
    minutes = spec.train.max_minutes * (_FIRST_PHASE if outline.has_reports else 1)
    return VisitPlan(shape=shape, recipe=Recipe.of(spec, settings, minutes, True), batch_size=settings["batch_size"])
