"""What a CUDA graph needs of a decode step, checked on the processor."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rawmed.methods import METHODS
from rawmed.models.attributes import AttributeModel
from rawmed.models.subset import fixed_shapes
from rawmed.runs.folder import Run
from rawmed.sampling.graphs import RecordedSteps
from rawmed.sampling.sampler import sample_stays
from rawmed.spec import with_overrides

WAITING = ("nonzero", "_local_scalar_dense", "masked_select", "unique", "repeat_interleave", "bincount", "equal")


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        result = function(*arguments, **(named or {}))
        self.calls.append((function.__name__.partition(".")[0], getattr(result, "shape", None)))
        return result


@pytest.fixture
def loading(either):
    run = Run.open(either)
    spec, folders = with_overrides(run.spec, {"train.precision": "fp32"}), (run.folder("codec"), run.folder("model"))
    attributes = AttributeModel.load(run.folder("model"))
    features = attributes.features(torch.zeros(150, attributes.cells.count).long())
    return lambda: METHODS[spec.method].load(spec, *folders, 100), features


def test_replayed_steps_never_wait_for_the_host_and_draw_the_same_stays(loading):
    (load, features), traces = loading, {}

    def record(draw, request):
        draw(request)

        def replay():
            with fixed_shapes():
                seen = traces.setdefault(len(request.rows), [])
                if len(seen) > 3:
                    return draw(request)
                with Trace() as trace:
                    seen.append(trace.calls)
                    return draw(request)

        return replay

    codec, steps = load()
    expected = sample_stays(steps, codec.verdicts, range(150), 8, features)
    found = sample_stays(RecordedSteps(load()[1], features.shape[1], record), codec.verdicts, range(150), 8, features)
    assert len(traces) == 2
    for first, *others in traces.values():
        assert not {name for name, _ in first} & set(WAITING)
        assert all(other == first for other in others)
    # Another batch size rounds differently, which may turn a rare draw.
    same = [np.array_equal(*(side.codes[side.stays == stay] for side in (found, expected))) for stay in range(150)]
    assert np.mean(same) > 0.9
