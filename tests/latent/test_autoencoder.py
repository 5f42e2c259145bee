import json

import pytest
import torch

from rawmed import load_spec
from rawmed.codecs.latent.autoencoder import AutoencoderShape, EventAutoencoder
from rawmed.codecs.latent.quantiser import ResidualQuantiser
from rawmed.codecs.latent.vocabulary import FIRST_PIECE, Kind

KINDS = torch.tensor(
    [Kind.PAD, Kind.END, *[Kind.VALUE] * (FIRST_PIECE - 2), Kind.TABLE, Kind.COLUMN, *[Kind.VALUE] * 9]
)


def error(quantiser, vectors):
    return float((quantiser.lookup(quantiser.codes(vectors)) - vectors).square().mean())


def fitted(depth, vectors, steps):
    quantiser = ResidualQuantiser(32, 4, depth, 0.8)
    for _ in range(steps):
        quantiser(vectors)
    return quantiser


def test_the_kmeans_start_fits_at_once_and_depth_helps():
    torch.manual_seed(0)
    vectors = 5 + torch.randn(2000, 4)
    assert error(fitted(1, vectors, 1), vectors) < 0.35
    vectors -= 5
    assert error(fitted(2, vectors, 30), vectors) < 0.6 * error(fitted(1, vectors, 30), vectors)


def test_dead_codes_restart_where_the_data_moved():
    torch.manual_seed(0)
    quantiser, moved = fitted(1, torch.randn(500, 4), 3), 50 + torch.randn(500, 4)
    for _ in range(60):
        quantiser(moved)
    assert len(quantiser.codes(moved).unique()) > 28


def test_the_gradient_passes_straight_through():
    vectors = torch.randn(100, 4, requires_grad=True)
    fitted(2, vectors.detach(), 1)(vectors)[0].sum().backward()
    assert torch.equal(vectors.grad, torch.ones(100, 4))


def test_the_papers_autoencoder_has_the_papers_size():
    model = EventAutoencoder(AutoencoderShape(**load_spec("eicu", {"size": "paper"}).codec.model_dump()), KINDS)
    assert [sum(p.numel() for p in part.parameters()) for part in (model.encoder, model.decoder)] == [
        1_640_960,
        1_968_640,
    ]
    tokens = torch.ones(2, 128).long()
    codes = model.eval().encode(tokens, tokens)
    assert (codes.shape, model.decode(codes).shape) == ((2, 8), (2, 128, 256))


def test_the_two_level_head_is_one_softmax():
    model = EventAutoencoder(AutoencoderShape(**load_spec("eicu", {"size": "paper"}).codec.model_dump()), KINDS)
    features, wanted = torch.randn(len(KINDS), 256), torch.arange(len(KINDS))
    expected = torch.nn.functional.cross_entropy(model.token_head(features), wanted, reduction="none")
    torch.testing.assert_close(model.token_head.errors(features, wanted), expected)


def test_the_codec_learns_held_out_events(trained_latent):
    summary = json.loads((trained_latent / "private" / "codec" / "stamp.json").read_text())["summary"]
    assert summary["held_out_accuracy"] > 0.6
    assert summary["held_out_accuracy"] == pytest.approx(summary["train_accuracy"], abs=0.1)
