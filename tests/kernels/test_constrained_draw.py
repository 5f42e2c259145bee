import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from rawmed.kernels.constrained_draw import Randomness, Truncation, constrained_draw, on_cpu, probabilities, reference
from rawmed.kernels.native import INSTRUCTION_SETS


def randomness(count, seed=7):
    return Randomness(seed, torch.arange(count) * 2**33, torch.arange(count) % 5)


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@given(
    classes=st.sampled_from([1, 2, 11, 16, 17, 100, 1037]),
    truncation=st.builds(
        Truncation, st.sampled_from([0.5, 1.0, 3.0]), st.integers(0, 160), st.sampled_from([1.0, 0.9, 0.31])
    ),
    tied=st.booleans(),
)
def test_matches_the_reference(isa, classes, truncation, tied):
    torch.manual_seed(classes + truncation.top_k)
    logits = 3 * torch.randn(200, classes)
    arguments = logits.round() if tied else logits, torch.rand(6, classes) < 0.6, torch.randint(6, (200,))
    drawn = on_cpu(*arguments, randomness(200), truncation, isa)
    # A random number within rounding of a boundary may fall on either side.
    assert (drawn != reference(*arguments, randomness(200), truncation)).sum() <= 1
    legal = arguments[1][arguments[2]]
    assert torch.equal(drawn >= 0, legal.any(1))
    assert legal[drawn >= 0].gather(1, drawn[drawn >= 0, None]).all()


def test_frequencies_follow_the_truncated_distribution():
    logits, masks = torch.tensor([[0.0, 9.0, 1.0, 2.0, -1.0, 0.5]]), torch.tensor([[1, 0, 1, 1, 1, 1]]).bool()
    expected = torch.tensor([0, 0, 1.0, 2.0, 0, 0.5]).div(2).exp() * torch.tensor([0, 0, 1, 1, 0, 1])
    expected, truncation, count = (expected / expected.sum()).double(), Truncation(2.0, 3), 50_000
    torch.testing.assert_close(probabilities(logits, masks, truncation)[0].double(), expected, atol=1e-6, rtol=0)
    drawn = constrained_draw(logits.expand(count, 6), masks, torch.zeros(count).long(), randomness(count), truncation)
    seen = torch.bincount(drawn, minlength=6)
    assert seen[expected == 0].sum() == 0
    assert chisquare(seen[expected > 0], expected[expected > 0] / expected.sum() * count).pvalue > 0.001


def test_a_row_draws_the_same_in_any_batch():
    torch.manual_seed(0)
    logits, masks, ids, random = torch.randn(50, 30), torch.ones(1, 30).bool(), torch.zeros(50).long(), randomness(50)
    whole = constrained_draw(logits, masks, ids, random, Truncation())
    part = Randomness(random.seed, random.streams[20:23], random.counters[20:23])
    assert torch.equal(constrained_draw(logits[20:23], masks, ids[:3], part, Truncation()), whole[20:23])
    assert not torch.equal(constrained_draw(logits, masks, ids, randomness(50, seed=8), Truncation()), whole)


def test_broken_logits_give_no_token():
    logits = torch.tensor([[0.0, torch.nan, 1.0], [torch.inf, 0.0, 0.0]])
    assert constrained_draw(
        logits, torch.ones(1, 3).bool(), torch.zeros(2).long(), randomness(2), Truncation()
    ).tolist() == [-1, -1]
