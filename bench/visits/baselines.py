"""Two simple generators of visits. Both take the number of visits from the training persons."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rawmed.compute import Compute
from rawmed.training.loop import Trainer
from rawmed.training.recipe import Recipe
from rawmed.visits.records import Patients

_HIDDEN, _BATCH = 128, 256


def independent(cohort, spec, persons):
    """Every code of every visit is drawn alone, at its training frequency."""
    train, random = cohort.patients("train"), np.random.default_rng(0)
    lengths, shares = random.choice(train.lengths, persons), train.codes.mean(0)
    holders = [np.flatnonzero(random.random(lengths.sum()) < share) for share in shares]
    ids = np.repeat(np.arange(len(shares)), list(map(len, holders)))
    return Patients.of_pairs(lengths, np.concatenate(holders), ids, len(shares))


class _NextVisit:
    def __init__(self, cohort):
        self.train, self.valid = cohort.patients("train"), cohort.patients("valid")
        codes = self.train.codes.shape[1]
        self.lstm = nn.LSTM(codes, _HIDDEN, batch_first=True)
        self.head = nn.Sequential(nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, codes))
        self.head[-1].bias.data = torch.from_numpy(self.train.codes.mean(0)).logit(1e-6)
        self.model = nn.ModuleList([self.lstm, self.head])

    def hidden_matrices(self):
        return []

    def epoch(self, random):
        return np.array_split(random.permutation(len(self.train)), len(self.train) // _BATCH + 1)

    def loss(self, batch, patients=None):
        own = (patients or self.train).take(batch)
        visits = torch.from_numpy(own.codes.toarray())
        before = visits.roll(1, 0) * torch.from_numpy(own.numbers > 0)[:, None]
        inputs, wanted = (
            nn.utils.rnn.pack_sequence(rows.split(own.lengths.tolist()), False) for rows in (before, visits)
        )
        return binary_cross_entropy_with_logits(
            self.head(self.lstm(inputs)[0].data), wanted.data, reduction="sum"
        ) / len(batch)

    def validation_loss(self):
        return float(self.loss(np.arange(len(self.valid)), self.valid))


def lstm_mlp(cohort, spec, persons):
    """The paper's first baseline: an LSTM over visits, and a sigmoid for each code. Codes are sampled."""
    torch.manual_seed(0)
    task = _NextVisit(cohort)
    settings = {
        "optimiser": "adamw",
        "learning_rate": 3e-3,
        "weight_decay": 0.01,
        "schedule": "annealed",
        "max_epochs": 6,
        "patience": 10,
    }
    with TemporaryDirectory() as folder:
        Trainer(task, Recipe.of(spec, settings, 10), Compute(torch.device("cpu"), False), Path(folder)).fit("LSTM")
    lengths = np.sort(np.random.default_rng(0).choice(task.train.lengths, persons))[::-1].copy()
    visit, state, drawn, places = torch.zeros(persons, task.train.codes.shape[1]), None, [], []
    with torch.inference_mode():
        for number in range(lengths.max()):
            going = int((lengths > number).sum())
            output, state = task.lstm(visit[:going, None], state and tuple(part[:, :going] for part in state))
            visit = task.head(output[:, 0]).sigmoid().bernoulli()
            drawn.append(sparse.csr_array(visit.numpy()))
            places.append((lengths.cumsum() - lengths)[:going] + number)
    return Patients(lengths, sparse.vstack(drawn, "csr")[np.concatenate(places).argsort()])
