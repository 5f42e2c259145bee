"""The convolutional event autoencoder (paper D.1)."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rawmed.codecs.latent.quantiser import ResidualQuantiser
from rawmed.codecs.latent.vocabulary import FIRST_PIECE, PAD, PLACES, Kind


class AutoencoderShape(BaseModel):
    length: int
    width: int
    latent_width: int
    positions: int
    depth: int
    codebook_size: int
    dropout: float
    commitment: float
    ema_decay: float


def _errors(logits: Tensor, wanted: Tensor) -> Tensor:
    return cross_entropy(logits.float(), wanted, reduction="none")


class TokenHead(nn.Module):
    """A softmax in two levels. Most tokens are names and digits, and those need not score the many text values."""

    def __init__(self, width: int, kinds: Tensor) -> None:
        super().__init__()
        self.first_text = FIRST_PIECE + int((kinds[FIRST_PIECE:] != Kind.VALUE).sum())
        self.texts = len(kinds) - self.first_text
        self.common, self.text = nn.Linear(width, self.first_text + 1), nn.Linear(width, max(self.texts, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Scores that rank the tokens as their probabilities do."""
        common, text = self.common(features), self.text(features).log_softmax(-1)[..., : self.texts]
        return torch.cat([common[..., :-1], common[..., -1:] + text], -1)

    def errors(self, features: Tensor, wanted: Tensor) -> Tensor:
        texts = (wanted >= self.first_text).nonzero()[:, 0]
        errors = _errors(self.common(features), wanted.clamp(max=self.first_text))
        return errors.index_add(0, texts, _errors(self.text(features[texts]), wanted[texts] - self.first_text))


class EventAutoencoder(nn.Module):
    kinds: Tensor

    def __init__(self, shape: AutoencoderShape, kinds: Tensor) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.register_buffer("kinds", kinds, persistent=False)
        self.embeddings = nn.ModuleList(nn.Embedding(size, width) for size in (len(kinds), len(Kind), PLACES))
        for table in self.embeddings.parameters():
            nn.init.normal_(table, std=0.1)
        self.dropout = nn.Dropout(shape.dropout)
        encoder: list[nn.Module] = []
        decoder: list[nn.Module] = []
        widths = [width] * ((shape.length // shape.positions).bit_length() - 1) + [shape.latent_width]
        for outer, inner in pairwise(widths):
            encoder += [nn.Conv1d(outer, inner, 5, 2, 2, bias=False), nn.BatchNorm1d(inner), nn.ReLU()]
            decoder[:0] = [nn.ConvTranspose1d(inner, outer, 6, 2, 2, bias=False), nn.BatchNorm1d(outer), nn.ReLU()]
        self.encoder, self.decoder = nn.Sequential(*encoder[:-1]), nn.Sequential(*decoder)
        self.quantiser = ResidualQuantiser(shape.codebook_size, shape.latent_width, shape.depth, shape.ema_decay)
        self.token_head = TokenHead(width, kinds)
        self.kind_head, self.place_head = nn.Linear(width, len(Kind)), nn.Linear(width, PLACES)

    def hidden_matrices(self) -> Iterator[nn.Parameter]:
        return (weight for weight in (*self.encoder.parameters(), *self.decoder.parameters()) if weight.ndim > 1)

    def encode(self, tokens: Tensor, places: Tensor) -> Tensor:
        """[events, positions * depth] codes, position first."""
        return self.quantiser.codes(self._latents(tokens, places)).flatten(1)

    def decode(self, codes: Tensor) -> Tensor:
        """[events, length, width] features, for the heads to read."""
        return self._features(self.quantiser.lookup(codes.view(len(codes), self.shape.positions, self.shape.depth)))

    def losses(self, tokens: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """Each event's cross-entropy over text, types and digit places, and the commitment loss."""
        quantised, commitment = self.quantiser(self._latents(tokens, places))
        filled = tokens != PAD
        features = self._features(quantised)[filled]
        wanted = tokens[filled]
        errors = (
            self.token_head.errors(features, wanted)
            + _errors(self.kind_head(features), self.kinds[wanted])
            + _errors(self.place_head(features), places[filled])
        )
        return commitment.new_zeros(tokens.shape).masked_scatter(filled, errors).sum(1), commitment

    def _latents(self, tokens: Tensor, places: Tensor) -> Tensor:
        text, kind, place = self.embeddings
        embedded = self.dropout(text(tokens) + kind(self.kinds[tokens]) + place(places))
        return self.encoder(embedded.transpose(1, 2)).transpose(1, 2)

    def _features(self, latents: Tensor) -> Tensor:
        return self.decoder(latents.transpose(1, 2)).transpose(1, 2)
