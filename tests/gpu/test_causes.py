"""The examples on CUDA, and leaks that only a real driver has."""

import pytest

from memslope.collectors.gpu.registry import find_backend
from memslope.collectors.kernel.procfs import Procfs
from tests.support.attach import attach
from tests.support.gpu_runs import LINE_RUNS, RUNS, check_recording, cuda_job
from tests.support.live import MEMSLOPE, the, wait_for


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


def test_attach_names_what_holds_gpu_memory_and_leaves_the_weights(launch):
    alone, attached = launch(*cuda_job("seeded", 60)), launch(*cuda_job("seeded", 60))
    wait_for(lambda: Procfs().holds_open(attached.pid, find_backend().compute_nodes))
    on_gpu = the(attach(attached.pid, 40)["series"], scope="process", resource="gpu")
    assert (on_gpu["cause"], on_gpu["holder"]) == ("retained-tensors", "seeded().kept")
    assert on_gpu["location"]["function"] == "seeded"
    assert (alone.wait(), attached.wait()) == (0, 0)
    assert alone.wait_for_output(r"weights \w+")[0] in attached.output()
