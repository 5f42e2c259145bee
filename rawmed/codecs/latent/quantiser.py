"""Residual quantisation with one codebook, learned by moving averages (paper 3.2). Depth 1 is plain VQ."""

import torch
from torch import Tensor, nn

from rawmed.cluster import ranks
from rawmed.kernels.residual_search import residual_search

_KMEANS_ROUNDS = 8
_DEAD_SHARE = 0.02  # of an even share of the use, below which an entry is restarted


class ResidualQuantiser(nn.Module):
    codebook: Tensor
    usage: Tensor

    def __init__(self, entries: int, width: int, depth: int, decay: float) -> None:
        super().__init__()
        self.depth, self.decay = depth, decay
        self.register_buffer("codebook", torch.zeros(entries, width))
        self.register_buffer("usage", torch.zeros(entries))

    def codes(self, vectors: Tensor) -> Tensor:
        flat = residual_search(vectors.detach().float().reshape(-1, vectors.shape[-1]), self.codebook, self.depth)
        return flat.view(*vectors.shape[:-1], self.depth)

    def lookup(self, codes: Tensor) -> Tensor:
        return self.codebook[codes].sum(-2)

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The quantised vectors, with the gradient passed straight through, and the commitment loss."""
        vectors = vectors.float()
        if self.training and not self.usage.any():
            self._start(vectors.detach().flatten(0, -2))
        codes = self.codes(vectors)
        entries = self.codebook[codes]
        partial_sums = entries.cumsum(-2)
        remainders = vectors.unsqueeze(-2) - partial_sums
        if self.training:
            self._update((remainders.detach() + entries).flatten(0, -2), codes.flatten())
        return vectors + (partial_sums[..., -1, :] - vectors).detach(), remainders.square().mean() * self.depth

    def _start(self, vectors: Tensor) -> None:
        """k-means: each depth gets its share of the codebook, fitted to what the depths before it leave."""
        for share in self.codebook.tensor_split(min(self.depth, len(self.codebook))):
            share.copy_(_drawn_from(vectors, len(share)))
            for _ in range(_KMEANS_ROUNDS):
                counts, sums = _totals(vectors, residual_search(vectors, share, 1)[:, 0], len(share))
                share.copy_(torch.where(counts[:, None] > 0, sums / counts[:, None].clamp(min=1), share))
            vectors = vectors - share[residual_search(vectors, share, 1)[:, 0]]
        ranks.leaders(self.codebook)
        ranks.leaders(self.usage.fill_(len(vectors) * ranks.count() * self.depth / len(self.codebook)))

    def _update(self, residuals: Tensor, codes: Tensor) -> None:
        counts, sums = map(ranks.summed, _totals(residuals, codes, len(self.codebook)))
        kept = self.decay * self.usage
        self.usage.copy_(kept + (1 - self.decay) * counts)
        self.codebook.copy_((kept[:, None] * self.codebook + (1 - self.decay) * sums) / self.usage[:, None].clamp(1e-9))
        dead = self.usage < _DEAD_SHARE * self.usage.mean()
        self.codebook.copy_(ranks.leaders(_drawn_from(residuals, len(dead))).where(dead[:, None], self.codebook))
        self.usage.copy_(torch.where(dead, self.usage.mean() / 4, self.usage))


def _totals(vectors: Tensor, codes: Tensor, entries: int) -> tuple[Tensor, Tensor]:
    sums = vectors.new_zeros(entries, vectors.shape[1]).index_add_(0, codes, vectors)
    return torch.bincount(codes, minlength=entries).float(), sums


def _drawn_from(vectors: Tensor, count: int) -> Tensor:
    return vectors[torch.randint(len(vectors), (count,), device=vectors.device)]
