"""The GenHPF style of representation: one transformer reads each event's text, and another reads the events."""

import re
from collections import Counter

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rawmed.codecs.distinct import distinct_rows
from rawmed.cohort.layout import MINUTE, STAY
from rawmed.evaluation.figures import Floats
from rawmed.evaluation.neural import NeuralFitter
from rawmed.evaluation.sample import Sample
from rawmed.evaluation.tasks import MISSING, Labels

_WORD = re.compile(r"[^\W\d]+|\S")
_PAD, _UNKNOWN = 0, 1
_MOST_WORDS, _EVENT_TOKENS, _STAY_EVENTS = 8000, 48, 128
_EVENT_WIDTH, _STAY_WIDTH, _BATCH = 64, 64, 32
_LENGTH_GROUPS = 4


def _event_texts(sample: Sample, labels: Labels) -> tuple[list[list[str]], NDArray[np.int64]]:
    """The words of each distinct event, and each event's index into them. Digits are words of their own."""
    texts: list[list[str]] = []
    index = []
    for table, rows in zip(sample.tables, sample.events, strict=True):
        names, known = [column.name for column in table.generated], labels.get(table.name, {})
        distinct, places = distinct_rows(rows, names)
        index.append(places + len(texts))
        for row in distinct.select([STAY, *names]).to_pylist():
            words = [table.name]
            for name in (name for name in names if row[name] is not None):
                cell = f"{row[name]:g}" if isinstance(row[name], float) else row[name]
                words += [name, *_WORD.findall((known.get(cell, cell) if name == table.item else cell).lower())]
            texts.append(words[:_EVENT_TOKENS])
    return texts, np.concatenate(index)


class _Stays:
    def __init__(self, sample: Sample, labels: Labels, words: dict[str, int]) -> None:
        texts, index = _event_texts(sample, labels)
        self.tokens = torch.full((len(texts) + 1, _EVENT_TOKENS), _PAD)
        for place, text in enumerate([*texts, ["no event"]]):
            self.tokens[place, : len(text)] = torch.tensor([words.get(word, _UNKNOWN) for word in text])
        stays = sample.column(STAY)
        order = np.lexsort((np.nan_to_num(sample.column(MINUTE), nan=-1), stays))
        # Latest first, so that a position says how recent an event is.
        each = np.split(index[order], np.bincount(stays, minlength=len(sample)).cumsum()[:-1])
        self.events = [torch.tensor(events[::-1][:_STAY_EVENTS].tolist() or [len(texts)]) for events in each]

    def batch(self, stays: NDArray[np.int64], device: torch.device) -> tuple[Tensor, Tensor]:
        """The distinct events' tokens, and each stay's indices into them, padded with -1."""
        events = nn.utils.rnn.pad_sequence([self.events[stay] for stay in stays], True, -1)
        distinct, index = events.clamp(min=0).unique(return_inverse=True)
        return self.tokens[distinct].to(device), index.where(events >= 0, -1).to(device)


class _Encoder(nn.Module):
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(length, width) * 0.1)
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)

    def forward(self, inputs: Tensor, filled: Tensor) -> Tensor:
        states = self.layers(inputs + self.positions[: inputs.shape[1]], src_key_padding_mask=~filled)
        return (states * filled[..., None]).sum(1) / filled.sum(1, keepdim=True)


class _Hierarchy(nn.Module):
    def __init__(self, words: int, classes: list[int]) -> None:
        super().__init__()
        self.classes, self.words = classes, nn.Embedding(words, _EVENT_WIDTH)
        nn.init.normal_(self.words.weight, std=0.1)
        self.event, self.stay = _Encoder(_EVENT_WIDTH, _EVENT_TOKENS), _Encoder(_STAY_WIDTH, _STAY_EVENTS)
        self.project = nn.Sequential(nn.Linear(_EVENT_WIDTH, _STAY_WIDTH), nn.Dropout(0.1))
        self.head = nn.Linear(_STAY_WIDTH, sum(classes))

    def forward(self, tokens: Tensor, events: Tensor) -> tuple[Tensor, ...]:
        # Events of like length are read together, since most are far shorter than the longest.
        lengths, order = (tokens != _PAD).sum(1).sort(stable=True)
        parts = zip(tokens[order].tensor_split(_LENGTH_GROUPS), lengths.tensor_split(_LENGTH_GROUPS), strict=True)
        trimmed = (part[:, : int(own[-1])] for part, own in parts if len(own))
        encoded = torch.cat([self.event(self.words(part), part != _PAD) for part in trimmed])[order.argsort()]
        return (
            self.head(self.stay(self.project(encoded[events.clamp(min=0)]), events >= 0)).float().split(self.classes, 1)
        )


class TextModel:
    def __init__(self, real: Sample, test: Sample, labels: Labels, fitter: NeuralFitter) -> None:
        """The samples hold only input events."""
        counts = Counter(word for text in _event_texts(real, labels)[0] for word in text)
        self._words = {word: place for place, (word, _) in enumerate(counts.most_common(_MOST_WORDS), _UNKNOWN + 1)}
        self._labels, self._fitter, self._test = labels, fitter, _Stays(test, labels, self._words)

    def predict(self, inputs: Sample, labels: list[NDArray[np.int64]], classes: list[int]) -> list[Floats]:
        """For each task, the test stays' class probabilities. One network learns all tasks."""
        device, truth = self._fitter.compute.device, np.stack(labels, 1)
        labelled, tested = np.flatnonzero((truth != MISSING).any(1)), np.arange(len(self._test.events))
        if len(labelled) < 2:
            return [np.zeros((len(tested), count)) for count in classes]
        stays = _Stays(inputs, self._labels, self._words)
        torch.manual_seed(self._fitter.seed)
        model = _Hierarchy(len(self._words) + 2, classes)

        def loss(batch: NDArray[np.int64]) -> Tensor:
            pairs = zip(model(*stays.batch(batch, device)), torch.from_numpy(truth[batch]).to(device).T, strict=True)
            return torch.stack(
                [cross_entropy(*pair, ignore_index=MISSING, reduction="sum") for pair in pairs]
            ).sum() / len(batch)

        self._fitter.fit("text model", model, loss, labelled, valid_share=0.11, batch=_BATCH, rate=1e-3)
        with torch.inference_mode():
            outputs = [
                model(*self._test.batch(batch, device)) for batch in np.array_split(tested, len(tested) // _BATCH + 1)
            ]
        return [torch.cat(logits).softmax(1).double().cpu().numpy() for logits in zip(*outputs, strict=True)]
