"""A read of /proc blocks, as it does while its target holds the memory lock. Here a FIFO is mounted over the file."""

import os

import pytest

from tests.faults.harness import frozen, keeps_sampling, wait_for_gap, wait_for_no_gap
from tests.support.live import MIB, job

STUCK, OTHER = 5000, 6000


@pytest.mark.parametrize("name", ["cmdline", "environ"])
def test_a_blocked_read_costs_only_what_it_would_have_told(launch, sandbox, tmp_path, name):
    os.mkfifo(fifo := tmp_path / "never-written")
    sandbox.start(STUCK, "env", "RANK=3", *job("flat", 90, 50)).wait_for_output("ready")
    sandbox.do("mount", "--bind", fifo, f"/proc/{STUCK}/{name}")
    agent = launch.agent(prefix=sandbox.enter)

    assert keeps_sampling(agent).value("process_memory_bytes", pid=STUCK) > 50 * MIB
    metrics = wait_for_gap(agent, source="procfs", reason="blocked")
    assert not metrics.all("process_memory_bytes", rank=3)
    assert not metrics.all("source_gap", reason="environment-refused"), "more rights would not help"
    agent.wait_for_output(f"blocked.* {STUCK}")
    with frozen(agent):
        sandbox.start(OTHER, "env", "RANK=4", *job("flat"))
    agent.wait_for_metrics(lambda metrics: metrics.all("process_memory_bytes", pid=OTHER, process="job.py", rank=4))

    sandbox.do("umount", "--lazy", f"/proc/{STUCK}/{name}")
    os.close(os.open(fifo, os.O_WRONLY))
    wait_for_no_gap(agent, reason="blocked")
    agent.wait_for_metrics(lambda metrics: metrics.all("process_memory_bytes", pid=STUCK, process="job.py", rank=3))
