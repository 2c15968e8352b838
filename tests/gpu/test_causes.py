"""The examples on CUDA, and leaks that only a real driver has."""

import pytest

from tests.support.gpu_runs import LINE_RUNS, RUNS, check_recording, cuda_job
from tests.support.live import MEMSLOPE


@pytest.mark.parametrize("name", RUNS | LINE_RUNS)
def test_verdict_and_cause(launch, recording, name):
    run = (RUNS | LINE_RUNS)[name]
    options = "--probe", "--interval=0.25", f"--record={recording}"
    assert launch(*MEMSLOPE, "run", *options, "--", *run.command, env=run.env).wait() == 0
    check_recording(recording, run)


def test_a_seeded_run_gives_the_same_weights(launch):
    alone, probed = launch(*cuda_job("seeded", 20)), launch.run(*cuda_job("seeded", 20), options=["--probe"])
    assert (alone.wait(), probed.wait(), "`seeded().kept`" in probed.output()) == (0, 0, True)
    assert alone.wait_for_output(r"weights \w+")[0] in probed.output()
