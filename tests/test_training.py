import itertools

import pytest
import torch
from torch import nn

from rawmed import RawmedError
from rawmed.compute import Compute
from rawmed.training import loop
from rawmed.training.loop import Trainer
from rawmed.training.recipe import Recipe

CPU = Compute(torch.device("cpu"), bf16=False)


class Regression:
    def __init__(self, interrupt_at=None, validation=None):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1))
        self.inputs, self.calls, self.interrupt_at, self.validation = torch.randn(64, 4), 0, interrupt_at, validation
        self.validated = []

    def hidden_matrices(self):
        return [self.model[0].weight]

    def epoch(self, random):
        return random.permutation(64).reshape(8, 8)

    def loss(self, batch):
        self.calls += 1
        if self.calls == self.interrupt_at:
            raise KeyboardInterrupt
        return self.error(self.inputs[batch])

    def error(self, inputs):
        return (self.model(inputs)[:, 0] - inputs.sum(1)).square().mean()

    def validation_loss(self):
        self.validated.append(self.model[0].weight.clone())
        return next(self.validation) if self.validation else float(self.error(self.inputs))


def recipe(**changes):
    settings = {
        "optimiser": "muon",
        "learning_rate": 0.03,
        "weight_decay": 0.01,
        "schedule": "annealed",
        "max_epochs": 12,
    }
    return Recipe(**settings | {"patience": 99, "max_minutes": 60, "checkpoint_seconds": 1e-9, "seed": 0} | changes)


@pytest.mark.parametrize("changes", [{"average_weights": True}, {"optimiser": "adamw", "schedule": "constant"}])
def test_a_resumed_run_ends_with_the_same_weights(changes, tmp_path):
    unbroken = Regression()
    progress = Trainer(unbroken, recipe(**changes), CPU, tmp_path / "unbroken").fit("")
    assert progress.best.valid_loss < 0.3 * progress.history[0].valid_loss
    for interrupt_at in (3, 30):
        with pytest.raises(KeyboardInterrupt):
            Trainer(Regression(interrupt_at), recipe(**changes), CPU, tmp_path / "broken").fit("")
    resumed = Regression()
    Trainer(resumed, recipe(**changes), CPU, tmp_path / "broken").fit("")
    assert resumed.calls == 96 - 2 - 29
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)


def test_early_stopping_keeps_the_best_weights(tmp_path):
    task = Regression(validation=iter([5.0, 1.0, 2.0, 3.0, 0.0]))
    progress = Trainer(task, recipe(patience=2), CPU, tmp_path).fit("")
    assert [point.valid_loss for point in progress.history] == [5, 1, 2, 3]
    assert torch.equal(task.model[0].weight, task.validated[1])


def test_minutes_become_a_budget_of_steps_once(tmp_path, monkeypatch):
    def timed(task, seconds_a_step):
        monkeypatch.setattr(loop, "monotonic", lambda: task.calls * seconds_a_step)
        return Trainer(task, recipe(max_epochs=1000, max_minutes=1), CPU, tmp_path)

    with pytest.raises(KeyboardInterrupt):
        timed(Regression(interrupt_at=20), 1.0).fit("")
    progress = timed(Regression(), 0.001).fit("")
    assert 45 <= progress.step == progress.budget <= 60


def test_bf16_learns(tmp_path):
    progress = Trainer(Regression(), recipe(), Compute(torch.device("cpu"), bf16=True), tmp_path).fit("")
    assert progress.best.valid_loss < 0.3 * progress.history[0].valid_loss


def test_divergence_is_reported(tmp_path):
    task = Regression(validation=itertools.repeat(1.0))
    task.inputs[0] = torch.inf
    with pytest.raises(RawmedError, match="learning_rate"):
        Trainer(task, recipe(), CPU, tmp_path).fit("")


def test_slow_first_step_does_not_shrink_the_step_budget(tmp_path, monkeypatch):
    task = Regression()
    monkeypatch.setattr(loop, "monotonic", lambda: 10 * bool(task.calls) + 0.5 * task.calls)
    progress = Trainer(task, recipe(max_epochs=1000, max_minutes=1), CPU, tmp_path).fit("")
    assert 80 <= progress.budget <= 90
