"""One rank of a small training: `FOLDER [STEP at which to break off]`. It writes the weights that it ends with."""

import sys
from pathlib import Path

import torch
from torch import nn

from rawmed.cluster import ranks
from rawmed.codecs.latent.quantiser import ResidualQuantiser
from rawmed.training.checkpoint import save_weights
from rawmed.training.loop import Trainer
from tests.test_training import CPU, recipe


class Quantised:
    """The first layer's loss does not depend on the codebook, so it must learn the same on any number of ranks."""

    def __init__(self, last_call=None):
        torch.manual_seed(0)
        self.model = nn.ModuleList([nn.Linear(4, 1), ResidualQuantiser(8, 4, 2, 0.9), nn.Linear(1, 1)])
        self.inputs, self.calls, self.last_call = torch.randn(64, 4), 0, last_call

    def hidden_matrices(self):
        return []

    def epoch(self, random):
        return random.permutation(64).reshape(4, 16)

    def loss(self, batch):
        self.calls += 1
        if self.calls == self.last_call:
            sys.exit(0)
        self.model[1](self.inputs[batch])
        return (self.model[0](self.inputs[batch])[:, 0] - self.inputs[batch].sum(1)).square().mean()

    def validation_loss(self):
        return float(self.loss(torch.arange(64)))


def train(folder, last_call=None):
    task = Quantised(last_call)
    Trainer(task, recipe(), CPU, folder).fit("")
    return task.model.state_dict()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with ranks.joined(folder / "ranks"):
        for name, last_call in (("whole", None), ("broken", 9)):
            save_weights(folder / f"{ranks.own()}.safetensors", train(folder / name, last_call))
