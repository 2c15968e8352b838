"""The examples on CUDA, and leaks that only a real driver has."""

import pytest

from tests.support.gpu_runs import RUNS, check_recording
from tests.support.live import MEMSLOPE


@pytest.mark.parametrize("name", RUNS)
def test_verdict_and_cause(launch, recording, name):
    run = RUNS[name]
    options = "--probe", "--interval=0.25", f"--record={recording}"
    assert launch(*MEMSLOPE, "run", *options, "--", *run.command, env=run.env).wait() == 0
    check_recording(recording, run)
