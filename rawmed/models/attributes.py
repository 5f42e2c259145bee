"""A stay's attributes, such as age, sex and outcome. Under both methods they are drawn first, and the events see them.

They are one row of a table with no items, so the direct method's codec and cell heads serve. Under
that method the last is the stay's number of events. It is never written, but keeps sampled lengths from drifting.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from rawmed.cluster import ranks
from rawmed.codecs.direct.codec import DirectCodec
from rawmed.codecs.direct.fitting import learn_codec
from rawmed.cohort.layout import MINUTE, STAY, Column, Role
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Randomness, Truncation
from rawmed.models.biases import move_biases, pull_in, shortfalls
from rawmed.models.direct.cell_head import RANK_FEATURES
from rawmed.models.direct.cells import OPEN, Cell, Cells, draw_cell
from rawmed.models.direct.course import PLAN, PLAN_PLACES
from rawmed.models.direct.memory import Past
from rawmed.spec import Spec
from rawmed.tables.consistency import numbers_in
from rawmed.training.checkpoint import save_weights
from rawmed.training.loop import Trainer
from rawmed.training.recipe import Recipe

ATTRIBUTES = "attributes"  # the folder, inside the model's
ATTRIBUTE_TIME_SHARE = 0.04
NOT_GIVEN = OPEN
_WIDTH, _BATCH, _STEPS, _VALIDATION_STAYS = 48, 256, 200, 10_000
_LENGTH = Column(name="__events", sql_type="BIGINT", role=Role.GENERATED, kind="number")
_PLANNED_LENGTH = _LENGTH.model_copy(update={"name": "__planned_events"})
_NO_END, _RIDGE = 1e15, 8.0
_CALIBRATION_STAYS, _CALIBRATION_SEED = 20_000, 2**35
_LENGTH_CLASSES, _STEERING = 10, 4
_CPU = Compute(torch.device("cpu"), bf16=False)


class StayFeatures(NamedTuple):
    """The attributes of a split's stays, as the event models read them."""

    stays: NDArray[np.int64]
    features: Tensor

    def of(self, event_stays: NDArray[np.int64]) -> Tensor:
        """A row for each stay that has events, in order."""
        return self.features[torch.from_numpy(np.searchsorted(self.stays, np.unique(event_stays)))]


class AttributeModel(nn.Module):
    slopes: Tensor

    def __init__(self, codec: DirectCodec) -> None:
        super().__init__()
        self.codec, self.cells = codec, Cells(codec, _WIDTH)
        self.register_buffer("slopes", torch.zeros(self.cells.count, self.cells.count))
        self.planned = _PLANNED_LENGTH in codec.vocabulary.tables[0].columns

    @classmethod
    def load(cls, model_folder: Path) -> Self:
        model = cls(DirectCodec.load(model_folder / ATTRIBUTES))
        model.load_state_dict(load_file(model_folder / ATTRIBUTES / "weights.safetensors"))
        return model.eval()

    def regress(self, train: Tensor) -> None:
        """Start each number from a regression on those before it, which a small cohort has too few steps to learn."""
        scores = self.cells.scores_of(torch.zeros(len(train), dtype=torch.long), train)
        for head in (head for head in self.cells.columns if head.slot.bins and head.slot.place):
            place = head.slot.place
            own = scores[train[:, place] >= self.codec.values.first_number]
            known, wanted = own[:, :place], own[:, place]
            slopes = torch.linalg.solve(known.T @ known + _RIDGE * torch.eye(place), known.T @ wanted)
            left = ((wanted - known @ slopes).square().sum() + _RIDGE) / (wanted.square().sum() + _RIDGE)
            self.slopes[place, :place] = slopes
            head.start_within(max(0.01, float(left)))

    def forward(self, ids: Tensor) -> Tensor:
        """Each stay's negative log-likelihood."""
        return self.draw(ids, None)[1]

    def draw(self, given: Tensor, random: Randomness | None) -> tuple[Tensor, Tensor]:
        """Draw the cells that are NOT_GIVEN. Also returns the negative log-likelihood of those that are."""
        count, items = len(given), torch.zeros(len(given), dtype=torch.long)
        errors, known = [torch.zeros(count)], given.clamp(min=0)
        classes = self.cells.classes_of(items, known)

        def choose(cell: Cell) -> Tensor | None:
            scored = cell.errors(known, classes) * cell.own(given[:, cell.head.slot.place] != NOT_GIVEN)
            errors.append(errors[0].index_add(0, cell.own(torch.arange(count)), scored))
            return draw_cell(cell, random, Truncation()) if random else None

        past = Past.empty(*given.shape, device=given.device)
        ids = self.cells(torch.zeros(count, _WIDTH), items, past, torch.zeros(count), given, choose, self.slopes)
        return ids, torch.stack(errors).sum(0)

    @torch.no_grad()
    def freely_drawn(self, streams: range, seed: int) -> Tensor:
        random = Randomness(seed, torch.tensor(streams), torch.zeros(len(streams), dtype=torch.long))
        return self.draw(torch.full((len(streams), self.cells.count), NOT_GIVEN), random)[0]

    def calibrate(self, train: Tensor, rounds: int) -> None:
        """Stopping early leaves each column's frequencies a little off."""
        wanted = self.cells.smooth_counts(self.cells.class_counts(torch.zeros(len(train), dtype=torch.long), train))
        for done in range(rounds):
            ids = self.freely_drawn(range(_CALIBRATION_STAYS), _CALIBRATION_SEED + done)
            found = self.cells.class_counts(torch.zeros(len(ids), dtype=torch.long), ids)
            for head, real, drawn in zip(self.cells.columns, wanted, found, strict=True):
                move_biases([head.prior], real, drawn, pull_in(done))

    def steer_lengths(self, ids: Tensor, lengths: Tensor, real: Tensor, pull: float) -> None:
        """Events follow the hinted length only loosely, so favour the hints that gave lengths which are too rare."""
        head, edges = self.cells.columns[-1], real.float().quantile(torch.linspace(0, 1, _LENGTH_CLASSES + 1)[1:-1])
        wanted, found = (torch.bucketize(own, edges) for own in (real, lengths))
        errors = shortfalls(*(torch.bincount(own, minlength=_LENGTH_CLASSES) for own in (wanted, found)))[found]
        hints, classes = self.cells.classes_of(torch.zeros(len(ids), dtype=torch.long), ids)[:, -1], head.slot.classes
        head.prior += _STEERING * pull * hints.bincount(errors, classes) / (hints.bincount(minlength=classes) + 10)

    def save(self, model_folder: Path) -> None:
        save_weights(model_folder / ATTRIBUTES / "weights.safetensors", self.state_dict())
        self.codec.save(model_folder / ATTRIBUTES)

    def features(self, ids: Tensor) -> Tensor:
        """[stays, features]: any plan, a constant, then each category one-hot and each number as waves of its rank."""
        classes = self.cells.classes_of(torch.zeros(len(ids), dtype=torch.long), ids)
        described = (head.describe(classes[:, head.slot.place]) for head in self.cells.columns)
        return torch.cat([*([self._plans(ids)] if self.planned else []), torch.ones(len(ids), 1), *described], 1)

    def _plans(self, ids: Tensor) -> Tensor:
        values, plans = self.codec.values, torch.full((len(ids), PLAN), _NO_END)
        numbers = torch.from_numpy(np.pad(values.numbers, (values.first_number, 0), constant_values=_NO_END)).float()
        for place, column in enumerate(self.codec.vocabulary.tables[0].generated):
            if column.marks or column == _PLANNED_LENGTH:
                plans[:, PLAN_PLACES[column.marks]] = numbers[ids[:, place]] * column.unit_minutes
        admitted = plans[:, PLAN_PLACES["admitted"]]
        admitted[admitted > _NO_END / 1e7] = -_NO_END
        return plans


class _Task:
    def __init__(self, model: AttributeModel, train: Tensor, valid: Tensor) -> None:
        self.model, self._train, self._valid = model, train, valid[:_VALIDATION_STAYS]

    def hidden_matrices(self) -> Iterator[nn.Parameter]:
        return iter(())

    def epoch(self, random: np.random.Generator) -> list[NDArray[np.int64]]:
        order = random.permutation(len(self._train))
        return np.array_split(order, math.ceil(len(order) / _BATCH))

    def loss(self, batch: NDArray[np.int64]) -> Tensor:
        return self.model(self._train[batch]).mean()

    def validation_loss(self) -> float:
        return float(self.model(self._valid).mean())


def without_length(features: Tensor, hidden: Tensor, planned: bool) -> Tensor:
    """A stay that is continued must get its length from its beginning, so training hides some stays' too."""
    features = features.clone()
    features[hidden, -RANK_FEATURES:] = features[hidden, : int(planned)] = 0
    return features


def _with_lengths(cohort: Cohort, split: str, stays: pa.Table, name: str) -> pa.Table:
    """A plan counts the events up to the later of the stay's end and the discharge."""
    layout, lengths = cohort.layout, np.zeros(len(stays), np.int64)
    marks = {own.marks: numbers_in(stays[own.name]) * own.unit_minutes for own in layout.stays.generated if own.marks}
    unknown = np.full(len(stays), np.nan)
    until = np.maximum(marks.get("end", unknown), marks.get("discharged", unknown)) if layout.planned else unknown
    for events in (cohort.events(split, table, [STAY, MINUTE]) for table in layout.events):
        owners = np.searchsorted(stays[STAY].to_numpy(), events[STAY].to_numpy())
        lengths += np.bincount(owners[~(events[MINUTE].to_numpy() > until[owners] + 0.5)], minlength=len(stays))
    return stays.append_column(name, pa.array(lengths).cast(pa.string()))


def fit_attributes(spec: Spec, cohort: Cohort, model_folder: Path) -> dict[str, StayFeatures]:
    """Train the attribute model, and return the features of the training and validation stays."""
    table, folder = cohort.layout.stays, model_folder / ATTRIBUTES
    rows = {split: cohort.events(split, table) for split in ("train", "valid")}
    if spec.method == "direct":
        length = _PLANNED_LENGTH if cohort.layout.planned else _LENGTH
        table = table.model_copy(update={"columns": [*table.columns, length]})
        rows = {split: _with_lengths(cohort, split, stays, length.name) for split, stays in rows.items()}
    codec = learn_codec([table], [rows["train"]], cohort.scale_privacy(spec.privacy))
    ids = {split: torch.from_numpy(codec.encode(0, stays)[:, 1:]).long() for split, stays in rows.items()}
    torch.manual_seed(spec.seed_of(spec.train))
    model = AttributeModel(codec)
    model.regress(ids["train"])
    if (model.cells.rules[:, 0] == OPEN).any():
        settings = {
            "optimiser": "adamw",
            "learning_rate": 0.01,
            "weight_decay": 0.1,
            "schedule": "annealed",
            "patience": 4,
        }
        epochs = max(2, min(40, math.ceil(_STEPS * _BATCH / len(ids["train"]))))
        minutes = spec.train.max_minutes * ATTRIBUTE_TIME_SHARE
        recipe = Recipe.of(spec, settings | {"max_epochs": epochs, "max_steps": spec.model.max_steps}, minutes, True)
        Trainer(_Task(model, ids["train"], ids["valid"]), recipe, _CPU, folder).fit("attributes")
    if ranks.leads():
        model.eval().calibrate(ids["train"], spec.model.calibration_rounds)
        model.save(model_folder)
    return {split: StayFeatures(rows[split][STAY].to_numpy(), model.features(ids[split])) for split in rows}
