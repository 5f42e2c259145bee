"""One column's cell, given the item, the cells before it, and this item's earlier values in the stay."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize, one_hot, pad

from rawmed.codecs.direct.numbers import BINS
from rawmed.codecs.direct.slots import AS_LAST, Slot, SlotArrays
from rawmed.codecs.direct.values import NULL
from rawmed.models.direct.forms import RANK_WAVES, SCORES, WAVES
from rawmed.models.direct.layers import ILLEGAL, log_shares, lookup, output

_REACHES = (0.06, 0.15, 0.35, 0.8, 2.0)  # of the kernels round an expected value, in normal scores
RANK_FEATURES = 3
_KERNELS = 2 * len(_REACHES)
_UNSEEN_SHARE = 0.02  # of its bin, for a number that is not itself drawn


class Clues(NamedTuple):
    """What a head is told about each cell."""

    states: Tensor
    items: Tensor  # within the table
    sources: Tensor  # the value ids that could be copied: the last one, then each earlier column's; null if not legal
    anchors: Tensor  # the bins of the last number and of the mean
    expected: Tensor  # 1 if the last value was a number; and the normal score that other items suggest


class CellHead(nn.Module):
    prior: Tensor
    legal: Tensor
    bin_shares: Tensor
    copies: Tensor
    keys: Tensor
    first_keys: Tensor
    shares: Tensor
    ends: Tensor
    values: Tensor
    scores: Tensor
    basis: Tensor
    kernels: Tensor

    def __init__(self, slot: Slot, arrays: SlotArrays, values: int, width: int) -> None:
        super().__init__()
        self.slot, self._values = slot, values
        counts, keys, shares = map(torch.from_numpy, (arrays.counts, arrays.keys, arrays.shares))
        distance = (SCORES - SCORES[:, None])[:, None] / torch.tensor(_REACHES)[:, None]
        bumps = (-distance.abs()).exp()
        buffers = {
            "prior": log_shares(counts),
            "legal": counts > 0,
            "bin_shares": normalize(counts[:, slot.first_bin : slot.first_text], p=1),
            "copies": torch.tensor([0, *(1 + place for place in slot.copies)]),
            "keys": keys,
            "first_keys": torch.searchsorted(keys, torch.arange(len(counts) * slot.bins + 1) * values),
            "shares": shares.float(),
            "ends": pad(shares.cumsum(0), (1, 0)),
            "values": torch.tensor([NULL] * slot.first_text + slot.texts),
            "scores": SCORES,
            "basis": torch.cat([RANK_WAVES.T, torch.stack([SCORES, SCORES.square() / 2, torch.ones(BINS) / 2])]),
            "kernels": torch.cat([bumps, bumps * distance], 1).flatten(0, 1),  # [anchor's bin and kernel, bin]
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=name == "prior")  # calibration moves it
        self._numeric = slot.bins and WAVES + 2 * _KERNELS + 3
        self.out = output(width, slot.classes - slot.bins + self._numeric)

    def describe(self, classes: Tensor) -> Tensor:
        """Fixed features of a cell: its text one-hot, and a number's rank as a few waves."""
        _, bins, texts = one_hot(classes, self.slot.classes).float().split(self._sizes, 1)
        return torch.cat([texts, bins @ self.basis[:RANK_FEATURES].T], 1) if self.slot.bins else texts

    def smooth_counts(self, counts: Tensor) -> Tensor:
        """[items, classes] counts, with those of the bins following each item's protected distribution."""
        others, bins, texts = counts.split(self._sizes, 1)
        return torch.cat([others, bins.sum(1, keepdim=True) * self.bin_shares.to(counts.device), texts], 1)

    @torch.no_grad()
    def start_within(self, variance: float) -> None:
        """Begin with a bell of this variance round the predicted normal score."""
        self.out.bias[self.slot.first_bin + WAVES + 2 * _KERNELS + 1] = -math.log(variance)

    @property
    def _sizes(self) -> list[int]:
        return [self.slot.first_bin, self.slot.bins, len(self.slot.texts)]

    def logits(self, clues: Clues) -> tuple[Tensor, Tensor]:
        slot, legal, logits = self.slot, lookup(self.legal, clues.items), self.out(clues.states).float()
        legal[:, AS_LAST : slot.first_bin] &= self._sources(clues) != NULL
        if slot.bins:
            heads, numeric, texts = logits.split([slot.first_bin, self._numeric, len(slot.texts)], 1)
            logits = torch.cat([heads, self._bin_logits(numeric, clues), texts], 1)
        return lookup(self.prior, clues.items).add_(logits), legal

    def _sources(self, clues: Clues) -> Tensor:
        return clues.sources.index_select(1, self.copies)

    def _bin_logits(self, outputs: Tensor, clues: Clues) -> Tensor:
        """A smooth tilt, pulls towards the stay's last and mean values, and a bell round what other items predict."""
        waves, pulls, shift, sharpness, peak = outputs.split([WAVES, 2 * _KERNELS, 1, 1, 1], 1)
        had_number, predicted = clues.expected.split(1, 1)
        kernels = (clues.anchors[..., None] * _KERNELS + torch.arange(_KERNELS, device=outputs.device)).flatten(1)
        pulled = embedding_bag(kernels, self.kernels, mode="sum", per_sample_weights=pulls * had_number)
        # The bell's logarithm is a parabola in the score, so it joins the waves in one product.
        centre, precision = predicted + shift, sharpness.clamp(max=6).exp()
        weights = torch.cat([waves, precision * centre, 1 - precision, -precision * centre.square()], 1)
        with torch.autocast(outputs.device.type, enabled=False):
            return torch.addmm(pulled, weights, self.basis).addcmul_(peak, (self.scores - centre).abs(), value=-1)

    def errors(self, logits: Tensor, legal: Tensor, clues: Clues, ids: Tensor, classes: Tensor) -> Tensor:
        """A value may come about in several ways, such as by a copy or by its own class; their chances add up."""
        slot, chances = self.slot, logits.where(legal, 2 * ILLEGAL).log_softmax(1)
        equal = (self._sources(clues) == ids[:, None]) & (ids != NULL)[:, None]
        ways = pad(torch.where(equal, 0.0, -torch.inf), (1, 0))
        if slot.bins:
            keys = (clues.items * BINS + classes - slot.first_bin) * self._values + ids
            places = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
            shares = lookup(self.shares, places).where(lookup(self.keys, places) == keys, _UNSEEN_SHARE)
            ways[:, 0] = shares.log() * ((classes >= slot.first_bin) & (classes < slot.first_text))
        tokens = torch.arange(slot.first_bin, device=ids.device).repeat(len(ids), 1)
        tokens[:, 0] = classes
        return -(chances.gather(1, tokens) + ways).logsumexp(1)

    def resolve(self, tokens: Tensor, clues: Clues, uniform: Tensor) -> Tensor:
        """The value id of each drawn token; `uniform` picks a number within a bin."""
        slot = self.slot
        sources = pad(self._sources(clues), (1, 1))
        ids = lookup(self.values, tokens) + sources.gather(1, tokens.clamp(max=slot.first_bin)[:, None])[:, 0]
        if not slot.bins:
            return ids
        bins = tokens - slot.first_bin
        own = bins.clamp(0, BINS - 1)
        wanted = own.add(clues.items, alpha=BINS)
        first, after = lookup(self.first_keys, wanted), lookup(self.first_keys[1:], wanted)
        places = torch.searchsorted(self.ends, lookup(self.ends, first) + uniform, right=True)
        places = (places.minimum(after) - 1).clamp(min=0)
        return lookup(self.keys, places).sub_(wanted, alpha=self._values).where(own == bins, ids)
