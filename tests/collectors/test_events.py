"""Exits, OOM kills and peaks between samples, as the kernel's files show them."""

import os
import sys

import pytest

from memslope.collectors.kernel.exit_watcher import exit_watcher
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.probe.collector import ProbeCollector
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler, SamplerSettings
from memslope.model.events import JobExit, KillScope, OomKills, ProcessExit
from tests.support.fake_proc import GIB, MIB, OWN_PID, total

ID = "a" * 64
KEY = f"host/{ID}"


class Pod(Platform):
    is_pod = True


def charge(proc, kills=0, limit_hits=0, cache=0, peak=GIB):
    proc.cgroup(
        f"/{ID}",
        [10, 11],
        memory_max=4 * GIB,
        memory_stat={"anon": GIB, "shmem": 0, "file": cache},
        memory_current=GIB + cache,
        memory_peak=peak,
        memory_events={"oom": limit_hits, "oom_kill": kills},
    )


@pytest.fixture
def sampler(proc):
    """Of a container with two processes, and three kills from before the first sample."""
    proc.set(OWN_PID, mounts=[proc.cgroup_mount(2)])
    proc.add(10, "python", "train.py", cgroup=f"0::/{ID}", anonymous=GIB // 2)
    proc.add(11, "python", "train.py", cgroup=f"0::/{ID}", anonymous=GIB // 2, parent=10)
    charge(proc, kills=3)
    found = proc.sampler(platform=Pod)
    assert [found.take().events.kills for _ in range(2)] == [(), ()]
    return found


@pytest.mark.parametrize(("limit_hits", "peak", "at_limit"), [(1, 4 * GIB, True), (0, 2 * GIB, False)])
def test_a_kill_waits_for_its_victim_and_tells_whose_limit_it_was(proc, sampler, limit_hits, peak, at_limit):
    charge(proc, 4, limit_hits, peak=peak)
    assert sampler.take().events.kills == ()
    proc.kill(11)
    events = sampler.take().events
    assert (events.exits, events.kills) == ((ProcessExit("11.11"),), (OomKills(KEY, 1, KillScope.OWN, at_limit, peak),))
    assert sampler.take().events.kills == ()


@pytest.mark.parametrize(("ended", "scope"), [([11], KillScope.SHARED), ([10, 11], KillScope.OWN)])
def test_a_kill_during_an_inspection_may_be_of_the_probes_copy(proc, sampler, monkeypatch, ended, scope):
    monkeypatch.setattr(ProbeCollector, "is_inspecting", True)
    charge(proc, 4, 1)
    for pid in ended:
        proc.kill(pid)
    assert [kills.scope for kills in sampler.take().events.kills] == [scope]


def test_old_kills_are_no_news_after_a_sample_that_missed_the_container(proc, sampler):
    for pid in 10, 11:
        proc.kill(pid)
    sampler.take()
    proc.add(10, "python", "train.py", cgroup=f"0::/{ID}")
    assert [sampler.take().events.kills for _ in range(3)] == [(), (), ()]


def test_the_machines_count_stands_in_when_the_cgroup_is_gone(proc, sampler):
    proc.write(proc.root / "vmstat", "oom_kill 1\n")
    assert sampler.take().events.kills == ()
    proc.write(proc.root / "vmstat", "oom_kill 2\n")
    (proc.cgroups / ID / "memory.events").unlink()
    for pid in 10, 11:
        proc.kill(pid)
    assert sampler.take_last_events().events.kills == (OomKills(KEY, 1, KillScope.MACHINE),)


def test_the_cgroups_mark_counts_without_the_page_cache(proc, sampler):
    charge(proc, 3, cache=GIB, peak=2 * GIB)
    assert total(sampler.take()).details.peak is None
    charge(proc, 3, cache=GIB, peak=2 * GIB + 300 * MIB)
    assert total(sampler.take()).details.peak == GIB + 300 * MIB


def test_the_jobs_of_one_agent_share_a_budget_for_waiting_on_their_processes(launch, proc):
    procfs, before = Procfs(), exit_watcher().count
    procfs.descriptor_budget = 4 * (before + 2)
    jobs = [launch(sys.executable, "-c", "import time; time.sleep(60)") for _ in range(4)]
    samplers = [Sampler(Platform(procfs), Target(job.pid), proc.nvml, SamplerSettings(1.0)) for job in jobs]
    for each in samplers:
        each.take()
    assert exit_watcher().count == before + 2
    for job in jobs:
        job.kill()
        os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
    assert [[ended.status for ended in each.take().events.exits] for each in samplers] == [[-9]] * 4
    for each in samplers:
        each.close()
    assert exit_watcher().count == before


@pytest.mark.parametrize(("copied", "peak"), [(30, GIB), (10, None)], ids=["a neighbour", "the job"])
def test_only_a_snapshot_of_the_job_itself_casts_doubt_on_its_last_peak(proc, copied, peak):
    proc.add(10, "python", "train.py")
    proc.add(30, "python", "other.py")
    proc.add(31, "python", comm="memslope-probe", parent=copied, forked=True)
    sampler = proc.sampler(pid=10)
    sampler.take()
    assert sampler.take_last_events(JobExit(0, 10, GIB)).events.job_exit.peak == peak
