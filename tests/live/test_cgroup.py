"""A real cgroup with a real limit, made below the test runner's own."""

import contextlib
import json
import os
from pathlib import Path

import pytest

from memslope.collectors.kernel.cgroup import find_cgroup, read_cgroup_path
from memslope.collectors.kernel.procfs import Procfs
from tests.support import needs
from tests.support.live import MEMSLOPE, MIB, job, the, wait_for

LIMIT = 400 * MIB


@pytest.fixture
def in_cgroup(launch):
    """A command prefix that moves into the cgroup."""
    procfs = Procfs()
    cgroup_path = read_cgroup_path(procfs, "self")
    parent = cgroup_path and find_cgroup(procfs, cgroup_path, "self")
    needs.need(parent and os.access(parent.directory, os.W_OK), "a memory cgroup that can be written")
    directory = Path(parent.directory, f"memslope-test-{os.getpid()}")
    directory.mkdir()
    try:
        limit = directory / ("memory.max" if parent.version == 2 else "memory.limit_in_bytes")
        needs.need(limit.exists(), "the memory controller in a new cgroup")
        limit.write_text(str(LIMIT))
        with contextlib.suppress(OSError):
            (directory / ("memory.swap.max" if parent.version == 2 else "memory.swappiness")).write_text("0")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', directory / "cgroup.procs"]
    finally:
        launch.end_all()
        wait_for(lambda: not (directory / "cgroup.procs").read_text())
        directory.rmdir()


def test_an_oom_kill_is_foretold_and_explained(launch, in_cgroup, tmp_path):
    running = launch(*in_cgroup, *MEMSLOPE, "run", "--interval=0.1", "--report=r.json", "--", *job("leak", 90, 50))
    assert running.wait(120) == 137
    before, _, summary = running.output().partition("the job was OOM-killed")
    assert "limit near" in before
    assert "Verdict: leaking" in summary
    assert "▂" in summary
    total = the(json.loads((tmp_path / "r.json").read_text())["series"], scope="container", resource="host")
    assert (total["basis"], total["limit_bytes"], total["verdict"]) == ("cgroup", LIMIT, "leaking")
    assert total["seconds_to_limit"] < 2


def test_the_total_counts_shared_pages_once_and_leaves_memslope_out(launch, in_cgroup):
    running = launch.run(*job("idle_forks"), prefix=in_cgroup)
    metrics = running.wait_for_metrics(lambda m: len(m.all("process_leaking")) == 5)
    assert metrics.value("container_memory_basis", basis="cgroup") == 1
    assert 200 * MIB < metrics.value("container_memory_bytes", resource="host") < 218 * MIB


def test_a_neighbour_in_the_cgroup_is_not_the_job(launch, in_cgroup):
    running = launch.run(*job("flat"), prefix=in_cgroup)
    running.wait_for_metrics(lambda m: m.all("container_memory_basis", basis="cgroup"))
    launch(*in_cgroup, *job("leak", 25))
    metrics = running.wait_for_metrics(lambda m: m.value("container_headroom_bytes", resource="host") < 250 * MIB)
    assert metrics.value("container_memory_bytes", resource="host") < 50 * MIB
    assert "leaking" not in running.output()
