"""The two methods for events, which share everything but the codec and the model's head, and MSIC for visits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rawmed.cluster import ranks
from rawmed.codecs.direct import fitting as direct_codec
from rawmed.codecs.direct.codec import DirectCodec
from rawmed.codecs.events import Codec, EncodedEvents
from rawmed.codecs.latent import fitting as latent_codec
from rawmed.codecs.latent.codec import LatentCodec
from rawmed.cohort.layout import Layout
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Truncation
from rawmed.models.attributes import AttributeModel, StayFeatures, fit_attributes
from rawmed.models.direct import fitting as direct_model
from rawmed.models.direct.model import EventModel
from rawmed.models.latent import fitting as latent_model
from rawmed.models.latent.tempo import TempoTransformer
from rawmed.models.planning import ModelSummary, train_model
from rawmed.sampling.calibration import calibrate, events_a_round
from rawmed.sampling.event_steps import EventSteps
from rawmed.sampling.graphs import recorded_on_gpu
from rawmed.sampling.steps import Steps
from rawmed.sampling.token_steps import TokenSteps
from rawmed.spec import Spec
from rawmed.training.checkpoint import save_weights
from rawmed.visits.model import fitting as visit_model
from rawmed.visits.store import VisitCohort

CodecSummary = direct_codec.CodecSummary | latent_codec.CodecSummary | visit_model.CodecSummary


class Method(NamedTuple):
    fit_codec: Callable[[Spec, Cohort, Path], CodecSummary | None]
    task: Callable[[Spec, Layout, Path, Path, dict[str, StayFeatures]], tuple[Any, Any]]  # and its plan
    plan: type[direct_model.ModelPlan] | type[latent_model.ModelPlan]
    load: Callable[
        [Spec, Path, Path, int], tuple[Codec, Steps]
    ]  # from the codec's and the model's folders, for so many rows


def _load_direct(spec: Spec, codec_folder: Path, model_folder: Path, rows: int) -> tuple[Codec, Steps]:
    compute, codec = Compute.choose(spec.train), DirectCodec.load(codec_folder)
    model = direct_model.load_model(model_folder, codec, compute)
    return codec, _steps(EventSteps, model, spec, rows, top_k=0)


def _load_latent(spec: Spec, codec_folder: Path, model_folder: Path, rows: int) -> tuple[Codec, Steps]:
    compute = Compute.choose(spec.train)
    codec = LatentCodec.load(codec_folder, compute, spec.generate.schema_decoding)
    model = latent_model.load_model(model_folder, compute)
    return codec, _steps(TokenSteps, model, spec, rows, top_k=150)


def _steps(
    kind: Callable[..., Steps], model: EventModel | TempoTransformer, spec: Spec, rows: int, top_k: int
) -> Steps:
    settings, compute = spec.generate, Compute.choose(spec.train, model.shape.transformer.width)
    truncation = Truncation(settings.temperature, top_k if settings.top_k is None else settings.top_k, settings.top_p)
    steps = kind(model, compute, rows, truncation, spec.seed_of(settings), spec.train.precision == "fp32")
    return recorded_on_gpu(steps, model.shape.features)


METHODS = {
    "direct": Method(direct_codec.fit_codec, direct_model.plan_task, direct_model.ModelPlan, _load_direct),
    "latent": Method(latent_codec.fit_codec, latent_model.plan_task, latent_model.ModelPlan, _load_latent),
}


def fit_codec(spec: Spec, cohort: Cohort, folder: Path) -> CodecSummary | None:
    if spec.by_visit:
        return visit_model.fit_codec(spec, VisitCohort(cohort.folder), folder)
    return METHODS[spec.method].fit_codec(spec, cohort, folder)


def fit_model(spec: Spec, cohort: Cohort, codec: Path, folder: Path) -> ModelSummary:
    """Train the attribute model and the transformer, on every rank. The leader then calibrates and saves."""
    if spec.by_visit:
        return visit_model.fit_model(spec, VisitCohort(cohort.folder), codec, folder)
    features = fit_attributes(spec, cohort, folder)
    task, plan = METHODS[spec.method].task(spec, cohort.layout, codec, folder, features)
    summary = train_model(task, plan.recipe, Compute.choose(spec.train, plan.shape.transformer.width), folder)
    if ranks.leads():
        train = EncodedEvents.load(codec / "train.safetensors")
        own, attributes = features["train"].of(train.stays), AttributeModel.load(folder)
        calibrate(task.model, train, own, attributes, spec, events_a_round(spec, summary, len(train.stays)))
        attributes.save(folder)
        save_weights(folder / "weights.safetensors", task.model.state_dict())
    return summary
