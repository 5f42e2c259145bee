import numpy as np
import pytest
import torch

from rawmed.kernels.constrained_draw import Randomness, Truncation
from rawmed.models.transformer import TransformerShape
from rawmed.visits.model.health import HealthModel, HealthShape, Visits
from rawmed.visits.model.unfolding import Use, unfold
from rawmed.visits.records import KINDS, MEDICATIONS, Patients, Vocabulary

VOCABULARY = Vocabulary(codes=[list("abcdef")] * 3)
LENGTHS = np.array([3] * 6)
VARIANTS = [{}, {"decoder": "independent"}, {"health_state": False}, {"multi_visit": False}]


def scrambled(**changes):
    """Large random weights, so that whatever can reach an output moves it."""
    sizes = TransformerShape(layers=1, width=16, heads=2, feed_forward=16, context=4, positions="rotary", dropout=0)
    options = {"health_state": True, "multi_visit": True, "decoder": "sequential"} | changes
    model = HealthModel(HealthShape(transformer=sizes, codes=[6] * 3, max_codes=[6] * 3, max_visits=4, **options))
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return model.eval()


def visits_of(model, held):
    patients = Patients.of_pairs(LENGTHS, *held.reshape(-1, 18).nonzero(), 18)
    return Visits.of(patients, VOCABULARY, model.shape, torch.device("cpu"))


def truth():
    """[persons, visits, types, codes]."""
    return np.random.default_rng(0).random((6, 3, 3, 6)) < 0.4


def told(model, work, method, monkeypatch):
    """All that the decoders are told about each set but its own earlier codes, in the order asked."""
    seen = []
    for decoder in model.decoders.values():
        original = getattr(type(decoder), method).__get__(decoder)

        def spy(context, earlier, *others, original=original):
            seen.append(torch.cat([context, earlier.flatten(1)], 1))
            return original(context, earlier, *others)

        monkeypatch.setattr(decoder, method, spy)
    work()
    return seen


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_no_generated_set_depends_on_its_true_value_or_a_later_visit(variant, monkeypatch):
    model = scrambled(**variant)

    def drawn(held):
        work = lambda: unfold(model, np.arange(6), 0, Truncation(), Use.MEDICATIONS, visits_of(model, held))  # noqa: E731
        return told(model, work, "draw", monkeypatch)

    expected, held = drawn(truth()), truth()
    held[:, :, MEDICATIONS] ^= True
    torch.testing.assert_close(drawn(held), expected)
    held[:, 2] ^= True
    found = drawn(held)
    torch.testing.assert_close(found[:2], expected[:2])
    assert not torch.allclose(found[2], expected[2])


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_training_shows_a_decoder_nothing_from_its_own_set_on(kind, variant, monkeypatch):
    """The one way from a visit's medications to their decoder is the posterior, which is charged for it."""
    model = scrambled(**variant)
    torch.nn.init.zeros_(model.posterior.weight)

    def contexts(held):
        visits = visits_of(model, held)
        work = lambda: model.errors(visits, model.infer(visits, noisy=False), 1)  # noqa: E731
        return torch.stack(told(model, work, "errors", monkeypatch), 1).view(6, 9, -1)

    held = truth()
    held.reshape(6, 9, 6)[:, 3 + kind :] ^= True
    found, expected = contexts(held), contexts(truth())
    torch.testing.assert_close(found[:, : 4 + kind], expected[:, : 4 + kind])
    assert not torch.allclose(found[:, 8], expected[:, 8])


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_sampling_a_next_visit_sees_what_training_sees(variant, monkeypatch):
    model = scrambled(**variant)
    monkeypatch.setattr(torch.special, "ndtri", torch.zeros_like)
    for weight in model.posterior.parameters():
        torch.nn.init.zeros_(weight)
    results = []
    sampling = told(
        model,
        lambda: results.append(unfold(model, np.arange(6), 0, Truncation(), Use.NEXT_VISIT, visits_of(model, truth()))),
        "draw",
        monkeypatch,
    )
    visits = Visits.of(results[0], VOCABULARY, model.shape, torch.device("cpu"))
    training = told(model, lambda: model.errors(visits, model.infer(visits, noisy=False), 1), "errors", monkeypatch)
    torch.testing.assert_close(sampling, [own[3::4].detach() for own in training], atol=1e-4, rtol=1e-4)


def test_a_person_does_not_depend_on_the_others_in_the_batch():
    model = scrambled()
    together, alone = unfold(model, np.arange(40), 3, Truncation()), unfold(model, np.array([17]), 3, Truncation())
    assert (together.take(np.array([17])).codes != alone.codes).nnz == 0
    assert 1 < len(set(together.lengths)) <= together.lengths.max() <= 4


@torch.inference_mode()
def test_the_sequential_decoder_draws_sets_as_often_as_it_scores_them():
    decoder = scrambled().decoders[0]
    context, earlier, streams = torch.ones(4000, 16), torch.zeros(4000, 2, 6), torch.arange(4000)
    sets, counts = decoder.draw(context, earlier, Randomness(0, streams, streams * 0), Truncation()).unique(
        dim=0, return_counts=True
    )
    chances = torch.stack([(-decoder.errors(context[:1], earlier[:1], own[None])).exp() for own in sets])
    torch.testing.assert_close(chances.detach(), counts / 4000, atol=0.025, rtol=0)
