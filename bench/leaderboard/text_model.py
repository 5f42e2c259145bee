"""A model with no codec (paper Table 5): rawmed's transformer over a stay's event text, times included."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from rawmed.codecs.latent.corpus import DistinctEvents
from rawmed.codecs.latent.serialiser import parse
from rawmed.codecs.latent.text_view import TextView
from rawmed.codecs.latent.vocabulary import END, PAD
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.models.planning import train_model, transformer_settings
from rawmed.models.transformer import Transformer, TransformerShape
from rawmed.runs.folder import Run
from rawmed.sampling.cache import CachedTransformer
from rawmed.spec.settings import Time
from rawmed.tables.constraints import Constraints, Repairer
from rawmed.training.batching import Pieces
from rawmed.training.recipe import Recipe

WIDTH, CONTEXT, BUCKET_TOKENS, ROWS = 64, 512, 1024, 1000


class TextTask(nn.Module):
    """END closes an event, and PAD opens and closes a stay."""

    def __init__(self, shape: TransformerShape, words: int, train: Pieces, valid: Pieces) -> None:
        super().__init__()
        self.tokens, self.head = nn.Embedding(words, shape.width), nn.Linear(shape.width, words)
        self.transformer, self._train, self._valid = Transformer(shape), train, valid

    @property
    def model(self):
        return self

    def hidden_matrices(self):
        return self.transformer.hidden_matrices()

    def epoch(self, random):
        return self._train.steps(BUCKET_TOKENS, None, random)

    def loss(self, buckets):
        return sum(self._errors(self._train, pieces) for pieces in buckets)

    def _errors(self, split, pieces):
        batch = split.batch(pieces, self.head.weight.device)
        states = self.transformer(self.tokens(batch.previous[..., 0]), batch.number)[batch.filled]
        return cross_entropy(self.head(states), batch.current[batch.filled][:, 0], reduction="sum") / BUCKET_TOKENS

    def validation_loss(self):
        return np.mean([float(self._errors(self._valid, pieces)) for pieces in self._valid.held_out(BUCKET_TOKENS)])


def _pieces(events: DistinctEvents, vocabulary, length: int) -> Pieces:
    order = np.lexsort((events.item_ranks()[events.index], events.minutes // 10, events.stays))
    tokens = events.tokenised(vocabulary, length).tokens.numpy()[events.index[order]]
    stays = np.repeat(events.stays[order], (tokens != PAD).sum(1))
    return Pieces.of(stays, tokens[tokens != PAD][:, None], [PAD], CONTEXT, torch.zeros(len(np.unique(stays)), 0))


@torch.inference_mode()
def _sample(task: TextTask, count: int, longest: int, compute: Compute) -> list[list[int]]:
    cached = CachedTransformer(task.transformer, count, longest, 0, compute, exact=False)
    drawn, rows = torch.full((count, longest + 1), PAD), torch.arange(count)
    for position in range(longest):
        states = cached.step(task.tokens(drawn[rows, position]), torch.full_like(rows, position), rows)
        cumulative = task.head(states).softmax(1).cumsum(1)[:, :-1].contiguous()
        drawn[rows, position + 1] = tokens = torch.searchsorted(cumulative, torch.rand(len(rows), 1))[:, 0]
        if not len(rows := rows[tokens != PAD]):
            break
    return [row[row != PAD].tolist() for row in drawn]


def write_stays(run: Run, count: int, plain: Path) -> None:
    """Events are repaired as the latent method's are, and left out where that fails."""
    cohort, compute = Cohort(run.folder("cohort")), Compute.choose(run.spec.train, WIDTH)
    view = TextView.of(cohort, Time(separation=False))
    train, valid = (DistinctEvents.read(cohort, view, split, run.spec.privacy) for split in ("train", "valid"))
    vocabulary = train.vocabulary(None)
    pieces = [_pieces(events, vocabulary, train.fitted_length(vocabulary, 4)) for events in (train, valid)]
    settings = transformer_settings(run.spec, 2, WIDTH, context=CONTEXT, dropout=0.0, weight_decay=0.1, max_epochs=8)
    torch.manual_seed(run.spec.seed)
    task = TextTask(TransformerShape.from_settings(settings), len(vocabulary), *pieces)
    train_model(task, Recipe.of(run.spec, settings, run.spec.train.max_minutes, True), compute, plain)

    repairer, tables = Repairer(Constraints.learn(view.tables, train.rows)), [[] for _ in view.tables]
    longest = int(pieces[0].index.max())
    stays = (tokens for _ in range(count // ROWS) for tokens in _sample(task, ROWS, longest, compute))
    for stay, tokens in enumerate(stays):
        ends = [at + 1 for at, token in enumerate(tokens) if token == END]
        for event in (tokens[start:end] for start, end in zip([0, *ends], ends, strict=False)):
            row = repairer.repair(parse(vocabulary, event, [vocabulary.kinds[token] for token in event]))
            if row.cells:
                tables[row.table].append((stay, *row.cells))
    (plain / "events").mkdir(exist_ok=True)
    pd.DataFrame({"stay": range(count)}).to_parquet(plain / "stays.parquet")
    for table, rows in zip(view.tables, tables, strict=True):
        frame = pd.DataFrame(rows, columns=["stay", *(column.name for column in table.generated)])
        frame["minute"] = frame.pop(table.generated[-1].name).astype(float) * view.time_in_text.resolution
        frame.to_parquet(plain / "events" / f"{table.name}.parquet")
