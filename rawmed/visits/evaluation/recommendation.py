"""Medication recommendation: a network learns from one side, and is tested on held-out real visits."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rawmed.evaluation.figures import Figure, Floats, ratio, resampling_weights
from rawmed.evaluation.neural import NeuralFitter
from rawmed.visits.records import Patients

_HIDDEN, _BATCH, _THRESHOLD, _FEWEST_VISITS = 64, 256, 0.3, 20


class Recommendation:
    """It reads a visit's symptoms and diagnoses, and the medications of the visit before."""

    def __init__(
        self, test: Patients, known: NDArray[np.int64], drugs: NDArray[np.int64], fitter: NeuralFitter
    ) -> None:
        self._known, self._drugs, self._fitter = known, drugs, fitter
        inputs, truth = self._examples(test)
        treated = np.flatnonzero(truth.sum(1) > 0)
        self._inputs, self._truth = inputs[treated], truth[treated].toarray() > 0
        self._weights = resampling_weights(test.owners[treated], fitter.seed)

    @property
    def is_possible(self) -> bool:
        return len(self._truth) >= _FEWEST_VISITS and len(self._known) > 0

    def scores(self, trainers: list[Patients]) -> dict[str, Floats]:
        """The mean Jaccard and F1 over the test visits that have a medication, for each replicate."""
        inputs, truth = (sparse.vstack(own, "csr") for own in zip(*map(self._examples, trainers), strict=True))
        recommended = np.zeros_like(self._truth) if inputs.shape[0] < 2 else self._recommended(inputs, truth)
        hits, total = (recommended & self._truth).sum(1), recommended.sum(1) + self._truth.sum(1)
        found = {"jaccard": hits / (total - hits), "f1": 2 * hits / total}
        return {name: ratio(score @ self._weights, self._weights.sum(0)) for name, score in found.items()}

    def _examples(self, patients: Patients) -> tuple[sparse.csr_array, sparse.csr_array]:
        drugs = patients.codes[:, self._drugs]
        last = drugs[np.arange(drugs.shape[0]) - 1].multiply((patients.numbers > 0)[:, None])
        return sparse.hstack([patients.codes[:, self._known], last], "csr"), drugs

    def _recommended(self, inputs: sparse.csr_array, truth: sparse.csr_array) -> NDArray[np.bool_]:
        fitter = self._fitter
        torch.manual_seed(fitter.seed)
        head = nn.Linear(_HIDDEN, truth.shape[1])
        head.bias.data = torch.from_numpy(truth.mean(0)).float().logit(1e-4)
        model = nn.Sequential(nn.Linear(inputs.shape[1], _HIDDEN), nn.ReLU(), head)

        def dense(rows: sparse.csr_array) -> Tensor:
            return torch.from_numpy(rows.toarray()).float().to(fitter.compute.device)

        def loss(batch: NDArray[np.int64]) -> Tensor:
            return binary_cross_entropy_with_logits(model(dense(inputs[batch])).float(), dense(truth[batch]))

        order = np.random.default_rng(fitter.seed).permutation(inputs.shape[0])
        fitter.fit("recommendation", model, loss, order, valid_share=0.1, batch=_BATCH, rate=3e-3)
        with torch.inference_mode():
            parts = (self._inputs[start : start + 4096] for start in range(0, len(self._truth), 4096))
            return torch.cat([model(dense(part)).sigmoid() > _THRESHOLD for part in parts]).cpu().numpy()


def gap(real: Floats, other: Floats) -> Figure:
    return Figure.of(real - other, (-1, 1))
