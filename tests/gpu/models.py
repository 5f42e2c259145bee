"""The paper's transformer with random weights, for the GPU tests and the benchmarks."""

import tomllib
from dataclasses import replace
from importlib.resources import files

import torch

from rawmed.codecs.clock import Clock
from rawmed.compute import Compute
from rawmed.kernels.constrained_draw import Truncation
from rawmed.models.latent.tempo import TempoShape, TempoTransformer
from rawmed.models.transformer import TransformerShape
from rawmed.sampling.token_steps import TokenSteps

EVENTS, TOKENS, TOP_K = 47, 471, 150
PAPER = TransformerShape.from_settings(tomllib.loads((files("rawmed") / "spec/paper.toml").read_text())["model"])
GPU = Compute(torch.device("cuda"), bf16=True)


def paper_model(events=EVENTS, **sizes):
    """Every stay has `events` events."""
    shape = TempoShape(
        transformer=replace(PAPER, **sizes),
        clock=Clock(resolution=10, last_tick=72, base=10, digits=2),
        codes=8,
        codebook_size=1024,
        hints=False,
        min_events=events,
        max_events=events,
        features=1,
    )
    torch.manual_seed(0)
    model = TempoTransformer(shape).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.02)
    return model


def paper_steps(compute, rows, **sizes):
    model = paper_model(**sizes).to(compute.device)
    return TokenSteps(model, compute, rows, Truncation(top_k=TOP_K), seed=0, exact=False)
