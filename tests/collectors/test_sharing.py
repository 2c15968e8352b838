import pytest

from memslope.collectors.kernel.procfs import Procfs
from tests.support.fake_proc import GIB, MIB, OWN_PID, reading, readings, total


@pytest.fixture
def rollups(proc, monkeypatch):
    """The PID of each PSS read. A read takes `rollups.seconds_per_gib` of the target's time."""

    class Reads(list):
        seconds_per_gib = 0.015

    reads, read = Reads(), Procfs.rollup

    def rollup(self, pid):
        reads.append(pid)
        return read(self, pid)._replace(seconds=self.held(pid) / GIB * reads.seconds_per_gib)

    monkeypatch.setattr(Procfs, "rollup", rollup)
    return reads


def family(proc, size, workers=2, copied=0, faults=1):
    """A parent, and forks that have each copied a different part of it."""
    share = (size - workers * copied) // (workers + 1) + (workers - 1) * copied // workers
    proc.add(10, "python", "train.py", anonymous=size, private=0, proportional=share + copied // workers)
    for pid in range(11, 11 + workers):
        memory = {"anonymous": size, "private": copied, "proportional": share + copied}
        proc.add(pid, "python", "train.py", parent=10, forked=True, faults=faults, **memory)


def test_copies_are_seen_though_rss_is_flat(proc):
    sampler = proc.sampler()
    for step, copied in enumerate((0, 60 * MIB, 120 * MIB)):
        family(proc, 900 * MIB, copied=copied, faults=step + 1)
        sample = sampler.take()
        assert total(sample).bytes == 900 * MIB + 2 * copied
        assert reading(sample, scope="group").bytes == 2 * copied
        assert reading(sample, scope="process", pid=10).bytes == 900 * MIB


def test_workers_are_not_judged_while_a_heap_snapshot_shares_their_pages(proc):
    sampler = proc.sampler()
    family(proc, 900 * MIB, copied=60 * MIB)
    assert not reading(sampler.take(), scope="group").stale
    proc.add(20, "python", "train.py", comm="memslope-probe", parent=10, forked=True, anonymous=900 * MIB)
    assert reading(sampler.take(), scope="group").stale
    proc.kill(20)
    family(proc, 900 * MIB, copied=120 * MIB, faults=2)
    after = reading(sampler.take(), scope="group")
    assert (after.stale, after.bytes) == (False, 240 * MIB)


def test_a_segment_that_two_ranks_map_counts_once(proc):
    for pid in 10, 11:
        proc.add(pid, "train", anonymous=100 * MIB, shared=GIB, private=100 * MIB, proportional=100 * MIB + GIB // 2)
    assert total(proc.sampler().take()).bytes == GIB + 200 * MIB


def test_pss_is_not_read_where_nothing_is_shared(proc, rollups):
    proc.add(10, "python", "train.py", anonymous=GIB, shared=GIB)
    proc.add(11, "tensorboard", parent=10, anonymous=GIB)
    assert total(proc.sampler().take()).bytes == 3 * GIB
    assert rollups == []


def test_pss_is_not_read_again_until_a_page_can_have_changed_hands(proc, rollups):
    family(proc, 300 * MIB)
    sampler = proc.sampler()
    for _ in range(5):
        sampler.take()
    assert sorted(rollups) == [10, 11, 12]


def test_with_a_cgroup_only_the_forks_are_read(proc, rollups):
    family(proc, 300 * MIB)
    proc.set(OWN_PID, mounts=[proc.cgroup_mount(2)])
    proc.cgroup("/", [10, 11, 12], memory_stat={"anon": 300 * MIB, "shmem": 0, "file": 0})
    assert total(proc.sampler().take()).basis == "cgroup"
    assert sorted(rollups) == [11, 12]


def test_reads_keep_to_their_budget_and_reach_everyone(proc, rollups):
    family(proc, GIB, workers=20)
    sampler = proc.sampler(interval=1.0)
    for step in range(100):
        proc.set(11, faults=step)
        sampler.take()
    assert len(rollups) * 0.015 <= 100 * 0.004 + 0.05 + 0.015
    assert set(rollups) == set(range(10, 31))


def test_a_large_process_is_never_stalled_and_the_total_says_what_it_is(proc, rollups):
    family(proc, 4 * GIB)
    sample = proc.sampler(limit=10 * GIB).take()
    assert rollups == []
    assert (total(sample).basis, total(sample).bytes) == ("upper-bound", 12 * GIB)
    assert total(sample).occupied == 4 * GIB, "the bound must not make the limit look near"
    [issue] = [issue for issue in sample.issues if issue.reason == "upper-bound"]
    assert "systemd-run" in issue.fix


def test_a_slow_machine_lowers_the_size_that_may_be_read(proc, rollups):
    rollups.seconds_per_gib = 0.1
    family(proc, 300 * MIB)
    proc.set(10, anonymous=2 * GIB)
    sampler = proc.sampler()
    for _ in range(3):
        sample = sampler.take()
    assert (sorted(rollups), total(sample).basis) == ([11, 12], "upper-bound")


def test_a_refused_read_gives_an_upper_bound(proc, monkeypatch):
    def refuse(self, pid):
        raise PermissionError

    monkeypatch.setattr(Procfs, "rollup", refuse)
    family(proc, 300 * MIB)
    sample = proc.sampler().take()
    assert (total(sample).basis, total(sample).bytes) == ("upper-bound", 900 * MIB)
    assert reading(sample, scope="group").basis == "upper-bound"


def test_a_group_outlives_its_workers_but_not_its_owner(proc):
    family(proc, 300 * MIB, copied=6 * MIB)
    sampler = proc.sampler()
    key = reading(sampler.take(), scope="group").key
    proc.kill(11)
    proc.kill(12)
    between = reading(sampler.take(), scope="group")
    assert (between.key, between.bytes, between.details.processes) == (key, 0, 0)
    proc.kill(10)
    assert readings(sampler.take(), scope="group") == []


def test_helpers_become_a_group_once_they_pile_up(proc):
    proc.add(10, "python", "train.py")
    proc.add(11, "ffmpeg", parent=10)
    sampler = proc.sampler()
    assert readings(sampler.take(), scope="group") == []
    proc.add(12, "ffmpeg", parent=10)
    assert reading(sampler.take(), group="children").bytes == 20 * MIB


def test_more_forks_of_a_large_parent_raise_only_the_doubtful_part(proc):
    family(proc, 4 * GIB, workers=5)
    sample = proc.sampler().take()
    assert [found.bytes - found.doubtful for found in (total(sample), reading(sample, scope="group"))] == [4 * GIB, 0]


def test_a_sweep_that_takes_minutes_is_a_gap(proc, rollups):
    family(proc, GIB, workers=32)
    sampler = proc.sampler(interval=1.0)
    sampler.take()
    assert "lagging" in {issue.reason for issue in sampler.take().issues}


@pytest.mark.parametrize(("made", "judged"), [(0, 0), (300 * MIB, 300 * MIB)])
def test_shared_memory_is_judged_only_where_the_machine_has_more_of_it(proc, made, judged):
    proc.add(10, "train", anonymous=0)
    sampler = proc.sampler()
    for step in range(4):
        shmem = (GIB + made * step // 3) // 1024
        proc.write(proc.root / "meminfo", f"MemTotal: 9999999 kB\nMemAvailable: 1 kB\nShmem: {shmem} kB\n")
        proc.set(10, shared=step * 100 * MIB)
        sample = sampler.take()
    for found in total(sample), reading(sample, scope="process"):
        assert (found.bytes, found.bytes - found.doubtful) == (300 * MIB, judged)
