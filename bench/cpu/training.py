"""Training each method's default transformer on the eICU demo, beside the same model in a plain loop.

The plain loop takes stays at random, pads them to the longest of the batch, and runs every head on every position in
fp32. Its padding is copies of that longest stay. Both use the same optimiser and take equally many real events a step.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import numpy as np

import rawmed
from bench.leaderboard.cells import FOLDERS
from bench.timing import compared
from rawmed.cohort.store import Cohort
from rawmed.compute import Compute
from rawmed.methods import METHODS
from rawmed.models.attributes import fit_attributes
from rawmed.models.direct.cells import Cells
from rawmed.models.subset import fixed_shapes
from rawmed.runs.folder import Run
from rawmed.training.loop import Trainer
from rawmed.training.optimiser import Optimiser

WARM_UP, TIMED = 40, 25  # steps


def events_a_second(step, events: list[int], warm_up: int = WARM_UP) -> float:
    for number in range(WARM_UP - warm_up, WARM_UP):
        step(number)
    start = perf_counter()
    for number in range(WARM_UP, WARM_UP + TIMED):
        step(number)
    return float(sum(events[WARM_UP : WARM_UP + TIMED]) / (perf_counter() - start))


def compare(run: Run, folder: Path) -> dict:
    spec, cohort, random = run.spec, Cohort(run.folder("cohort")), np.random.default_rng(0)
    features = fit_attributes(spec, cohort, folder)
    task, plan = METHODS[spec.method].task(spec, cohort.layout, run.folder("codec"), folder, features)
    trainer = Trainer(task, plan.recipe, Compute.choose(spec.train, plan.shape.transformer.width), folder)
    lengths, steps = task.pieces.lengths, trainer.steps_per_epoch
    ours = events_a_second(lambda _: trainer.step(), [lengths.sum() / steps] * (WARM_UP + TIMED))

    batches = np.array_split(random.permutation(len(lengths)), steps)
    optimiser = Optimiser(task.model, task.hidden_matrices(), plan.recipe, next(task.model.parameters()).dtype)

    def plain_step(number: int) -> None:
        padded = np.full_like(batches[number], batches[number][lengths[batches[number]].argmax()])
        task.loss([padded]).backward()
        optimiser.step(0)

    events = [lengths[batch].sum() for batch in batches]
    skipping = events_a_second(plain_step, events, warm_up=3)
    # A head that runs on another table's event needs a target that it has.
    with fixed_shapes(), patch.object(Cells, "classes_of", lambda _, items, ids: ids * 0):
        plain = events_a_second(plain_step, events, warm_up=3) if spec.method == "direct" else skipping
    row = compared(f"training, {spec.method}", ours, {"a padded fp32 loop": plain}, "events/s", 3)
    return row | {"padded, but skipping heads as ours does": round(skipping)}


def measure(data: Path) -> Iterator[dict]:
    for method in METHODS:
        with TemporaryDirectory() as name:
            run = Path(name) / "run"
            rawmed.prepare("eicu", data / FOLDERS["eicu"], run, settings={"method": method, "codec.max_steps": 20})
            rawmed.train(run, stage="codec")
            yield compare(Run.open(run), Path(name))
