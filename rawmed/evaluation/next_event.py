"""Next-event prediction (paper E.2.3): an LSTM learns which items come at a stay's next time."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rawmed.cohort.grid import to_ticks
from rawmed.evaluation.figures import Figure, ratio, resampling_weights
from rawmed.evaluation.neural import NeuralFitter
from rawmed.evaluation.partials import GRID_MINUTES
from rawmed.evaluation.sample import Code, Sample

_THRESHOLD, _HIDDEN, _BATCH, _MOST_CLASSES, _MOST_STEPS, _FEWEST_STAYS = 0.1, 128, 64, 1000, 128, 10


class _Steps:
    """Each stay as a sequence of sets: the items at each of its times."""

    def __init__(self, sample: Sample, classes: list[Code]) -> None:
        readings = sample.readings.where(np.isfinite(sample.readings.minutes)).of_codes(classes)
        ticks = to_ticks(readings.minutes, GRID_MINUTES)
        starts = (np.diff(readings.stays, prepend=-1) != 0) | (np.diff(ticks, prepend=0) != 0)
        held = np.ones(len(starts), np.float32), (starts.cumsum() - 1, readings.codes)
        self.sets = sparse.csr_array(held, (int(starts.sum()), len(classes))) > 0
        counts = np.bincount(readings.stays[starts], minlength=len(sample))
        self.first, self.lengths = counts.cumsum() - counts, counts.clip(max=_MOST_STEPS)
        self.usable = np.flatnonzero(counts >= 2)

    def batch(self, stays: NDArray[np.int64], device: torch.device) -> tuple[Tensor, Tensor]:
        """[stays, steps, classes] sets, and which steps after the first exist."""
        steps, lengths = np.arange(self.lengths[stays].max()), self.lengths[stays, None]
        sets = self.sets[(self.first[stays, None] + np.minimum(steps, lengths - 1)).ravel()].toarray()
        return torch.from_numpy(sets).view(len(stays), len(steps), -1).float().to(device), torch.from_numpy(
            steps[1:] < lengths
        ).to(device)


class _Predictor(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(classes, _HIDDEN, batch_first=True), nn.Linear(_HIDDEN, classes)

    def forward(self, sets: Tensor) -> Tensor:
        return self.head(self.lstm(sets[:, :-1])[0]).float()


def next_event_f1(trainer: Sample, real: Sample, held_out: Sample, fitter: NeuralFitter) -> Figure:
    """Micro F1 on held-out stays. Every cut of a stay is used, weighted so that each stay counts once."""
    classes = [code for code in real.readings.commonest() if code.item or code.column][:_MOST_CLASSES]
    train, test, device = _Steps(trainer, classes), _Steps(held_out, classes), fitter.compute.device
    if len(test.usable) < _FEWEST_STAYS:
        return Figure(note="too few held-out stays with two times")
    if len(train.usable) < _FEWEST_STAYS:
        return Figure(value=0, note="too few stays with two times to learn from")
    counts = torch.from_numpy(train.sets.sum(0)).float().to(device)
    class_weights = 1 / torch.log(counts.clamp(min=1) + 1.1)
    torch.manual_seed(fitter.seed)
    model = _Predictor(len(classes))
    model.head.bias.data = torch.logit((counts + 0.5) / (train.sets.shape[0] + 1)).cpu()

    def loss(stays: NDArray[np.int64]) -> Tensor:
        sets, exists = train.batch(stays, device)
        errors = binary_cross_entropy_with_logits(
            model(sets), sets[:, 1:], class_weights / class_weights.mean(), reduction="none"
        )
        return ((errors.mean(2) * exists).sum(1) / exists.sum(1)).mean()

    fitter.fit("next event", model, loss, train.usable, valid_share=0.2, batch=_BATCH, rate=1e-3)
    tallies = []
    with torch.inference_mode():
        for stays in np.array_split(test.usable, len(test.usable) // _BATCH + 1):
            sets, exists = test.batch(stays, device)
            predicted, share = model(sets).sigmoid() > _THRESHOLD, exists / exists.sum(1, keepdim=True)
            parts = 2 * predicted * sets[:, 1:], predicted + sets[:, 1:]
            tallies.append(torch.stack([(part.sum(2) * share).sum(1) for part in parts]).cpu().numpy())
    hits, total = np.hstack(tallies) @ resampling_weights(held_out.persons[test.usable], fitter.seed)
    return Figure.of(ratio(hits, total, 0))
