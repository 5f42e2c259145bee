"""A split's events as token rows: each distinct event once, with its count."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmed.codecs.distinct import distinct_rows
from rawmed.codecs.latent.resampling import resample_table
from rawmed.codecs.latent.serialiser import serialise, texts_to_learn
from rawmed.codecs.latent.text_view import TextView
from rawmed.codecs.latent.tokenizer import named_tokenizer, train_tokenizer
from rawmed.codecs.latent.vocabulary import Kind, Vocabulary
from rawmed.cohort.layout import MINUTE, STAY
from rawmed.cohort.store import Cohort
from rawmed.spec.settings import Privacy

_FITTING_SHARE = 0.995  # of training events, whose text the default length holds in full
_MAX_DEFAULT_LENGTH = 256


@dataclass(frozen=True)
class DistinctEvents:
    view: TextView
    rows: dict[str, pa.Table]  # each table's distinct rows
    index: NDArray[np.int64]  # each event's place among all distinct rows
    stays: NDArray[np.int64]
    minutes: NDArray[np.float64]

    @classmethod
    def read(cls, cohort: Cohort, view: TextView, split: str, privacy: Privacy) -> Self:
        rows: dict[str, pa.Table] = {}
        index, stays, minutes = [], [], []
        for table in view.tables:
            events = cohort.events(split, table)
            if split == "train":
                events = resample_table(cohort.layout.table(table.name), events, cohort.scale_privacy(privacy))
            events = view.of_rows(table, events)
            distinct, places = distinct_rows(events, [column.name for column in table.generated])
            index.append(places + sum(map(len, rows.values())))
            stays.append(events[STAY].to_numpy())
            minutes.append(events[MINUTE].to_numpy())
            rows[table.name] = distinct
        return cls(view, rows, *map(np.concatenate, (index, stays, minutes)))

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.index)

    def item_ranks(self) -> NDArray[np.int32]:
        """For each distinct row, its rank by table and then item."""
        ranks: list[NDArray[np.int64]] = []
        for table in self.view.tables:
            rows, before = self.rows[table.name], sum(map(len, ranks))
            within = pc.rank(rows[table.item], tiebreaker="dense").to_numpy() if table.item else np.ones(len(rows))
            ranks.append(within.astype(np.int64) + before)
        return np.concatenate(ranks).astype(np.int32)

    def vocabulary(self, tokenizer_name: str | None) -> Vocabulary:
        texts: Counter[tuple[Kind, str]] = Counter()
        for table in self.view.tables:
            texts += texts_to_learn(table, self.rows[table.name])
        ordered = sorted(texts, key=lambda text: (-texts[text], text))
        if tokenizer_name:
            return Vocabulary(named_tokenizer(tokenizer_name), ordered)
        repeated = [text for kind, text in ordered for _ in range(texts[kind, text].bit_length())]
        return Vocabulary(train_tokenizer(repeated), ordered)

    def fitted_length(self, vocabulary: Vocabulary, positions: int) -> int:
        """The shortest length that the encoder can halve down to `positions` and that holds nearly every event."""
        lengths = self.tokenised(vocabulary, 1).full_lengths
        needed = np.quantile(lengths, _FITTING_SHARE, weights=self.counts, method="inverted_cdf")
        length = 2 * positions
        while length < min(needed, _MAX_DEFAULT_LENGTH):
            length *= 2
        return length

    def tokenised(self, vocabulary: Vocabulary, length: int) -> "Corpus":
        parts = [serialise(vocabulary, table, self.rows[table.name], length) for table in self.view.tables]
        tokens, places, full_lengths = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return Corpus(torch.from_numpy(tokens), torch.from_numpy(places), self.counts, full_lengths)


@dataclass(frozen=True)
class Corpus:
    tokens: Tensor
    places: Tensor
    counts: NDArray[np.int64]
    full_lengths: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def fits(self) -> NDArray[np.bool_]:
        return self.full_lengths <= self.tokens.shape[1]

    def batch(self, events: NDArray[np.int64] | slice, device: torch.device) -> tuple[Tensor, Tensor]:
        return self.tokens[events].to(device).long(), self.places[events].to(device).long()
