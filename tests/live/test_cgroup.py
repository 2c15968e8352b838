"""Jobs in a real cgroup with a real limit."""

import json

from tests.support.cgroups import LIMIT
from tests.support.live import MEMSLOPE, MIB, job, the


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
