import pytest

from tests.support.fake_proc import GIB, MIB, OWN_PID, readings, reasons, total

TRAINER, SIDECAR = "a" * 64, "b" * 64


def v2_stat(anon, shmem=0, cache=0):
    return {"anon": anon, "shmem": shmem, "file": cache + shmem, "pagetables": MIB, "slab_reclaimable": GIB}


@pytest.fixture
def scope(proc):
    """memslope and its job in a v2 cgroup of their own, below a slice with a limit."""
    proc.set(OWN_PID, cgroup="0::/slice/job", mounts=[proc.cgroup_mount(2)])
    proc.add(10, "python", "train.py", cgroup="0::/slice/job", anonymous=GIB)
    proc.cgroup("/slice", memory_max=8 * GIB, memory_stat=v2_stat(5 * GIB))
    stat = v2_stat(GIB + 20 * MIB, shmem=200 * MIB, cache=3 * GIB)
    files = {"memory_max": 16 * GIB, "memory_swap_current": 7 * MIB, "memory_events": {"oom_kill": 2}}
    proc.cgroup("/slice/job", [10, OWN_PID], memory_stat=stat, **files)
    return proc


def test_v2_usage_is_without_page_cache_and_without_memslope(scope):
    found = total(scope.sampler(10).take())
    assert (found.basis, found.bytes) == ("cgroup", GIB + 200 * MIB + 7 * MIB + MIB)
    assert (found.details.file, found.details.oom_kills) == (3 * GIB, 2)


def test_the_tightest_limit_counts_with_all_who_share_it(scope):
    found = total(scope.sampler(10).take())
    assert (found.limit, found.occupied) == (8 * GIB, 5 * GIB + MIB)


def test_a_resize_is_followed(scope):
    sampler = scope.sampler(10)
    sampler.take()
    scope.cgroup("/slice/job", [10, OWN_PID], memory_max=2 * GIB)
    assert total(sampler.take()).limit == 2 * GIB


def test_the_level_at_which_a_job_is_throttled_is_a_limit(scope):
    scope.cgroup("/slice/job", [10, OWN_PID], memory_high=6 * GIB)
    assert total(scope.sampler(10).take()).limit == 6 * GIB


def test_a_page_in_both_memory_and_swap_counts_once_and_compressed_swap_takes_room(scope):
    stat = v2_stat(2 * GIB) | {"swapcached": GIB, "zswap": 100 * MIB}
    scope.cgroup("/slice/job", [10], memory_max=4 * GIB, memory_stat=stat, memory_swap_current=GIB + 300 * MIB)
    found = total(scope.sampler(10).take())
    assert (found.bytes, found.occupied) == (2 * GIB + 301 * MIB, 2 * GIB + 101 * MIB)


def test_kernel_memory_has_pipes_and_sockets_but_neither_caches_nor_compressed_swap_twice(scope):
    pipes = 65 * MIB
    stat = v2_stat(GIB) | {"kernel": GIB + MIB + pipes + 100 * MIB, "zswap": 100 * MIB, "sock": 3 * MIB}
    scope.cgroup("/slice/job", [10], memory_max=4 * GIB, memory_stat=stat, memory_swap_current=300 * MIB)
    found = total(scope.sampler(10).take())
    assert found.details.kernel == pipes + 4 * MIB
    assert (found.bytes, found.occupied) == (GIB + pipes + 304 * MIB, GIB + pipes + 104 * MIB)


@pytest.mark.parametrize("setting", ["max", 500 * GIB])
def test_without_a_tighter_limit_the_machine_is_the_limit(scope, setting):
    scope.cgroup("/slice", memory_max=setting)
    scope.cgroup("/slice/job", [10, OWN_PID], memory_max="max")
    found = total(scope.sampler(10).take())
    assert (found.limit, found.occupied) == (64 * GIB, 16 * GIB)


def test_the_option_overrides_the_limit(scope):
    found = total(scope.sampler(10, limit=100 * GIB).take())
    assert (found.limit, found.occupied) == (100 * GIB, found.bytes)


@pytest.mark.parametrize(("path", "stranger"), [("/slice/job", 20), ("/slice/job", 0), ("/slice/job/below", 20)])
def test_a_stranger_in_the_cgroup_ends_its_use_at_once(scope, path, stranger):
    sampler = scope.sampler(10)
    assert total(sampler.take()).basis == "cgroup"
    scope.add(20, "neighbour")
    scope.cgroup(path, [10, OWN_PID, stranger])
    sample = sampler.take()
    assert (total(sample).basis, total(sample).bytes, total(sample).limit) == ("processes", GIB, 8 * GIB)
    assert "shared" in reasons(sample)


def test_a_stranger_that_hidepid_hides_is_a_stranger(scope):
    scope.cgroup("/slice/job", [10, OWN_PID, 20])
    assert total(scope.sampler(10).take()).basis == "processes"


@pytest.mark.parametrize(("size", "basis"), [(2 * MIB, "cgroup"), (GIB, "processes")])
def test_the_shell_that_started_memslope_is_no_stranger_but_a_notebook_is(scope, size, basis):
    scope.add(5, "parent", anonymous=size)
    scope.set(OWN_PID, parent=5)
    scope.cgroup("/slice/job", [5, 10, OWN_PID])
    assert total(scope.sampler(10).take()).basis == basis


@pytest.fixture
def v1(proc):
    proc.set(OWN_PID, mounts=[proc.cgroup_mount(1, root="/docker")])
    proc.add(10, "train", cgroup="5:cpu:/\n4:hugetlb,memory:/docker/job\n0::/other", anonymous=GIB)
    stat = {"total_rss": GIB, "total_shmem": 9 * MIB, "total_cache": GIB, "hierarchical_memory_limit": 4 * GIB}
    proc.cgroup("/", memory_stat=stat, memory_limit_in_bytes=2**63 - 4096)
    proc.cgroup("/job", [10], memory_stat=stat, memory_limit_in_bytes=2**63 - 4096)
    return proc


def test_v1_with_a_limit_above_what_is_mounted(v1):
    found = total(v1.sampler().take())
    assert (found.basis, found.bytes, found.limit) == ("cgroup", GIB + 9 * MIB, 4 * GIB)


def test_v1_hides_strangers_from_other_namespaces_but_not_their_memory(v1):
    v1.set(10, anonymous=100 * MIB, proportional=10 * MIB)
    for pid in range(11, 20):
        shares = {"anonymous": 100 * MIB, "private": 0, "proportional": 10 * MIB}
        v1.add(pid, "train", parent=10, forked=True, cgroup="4:memory:/docker/job", **shares)
    sampler = v1.sampler()
    sampler.take()
    found = total(sampler.take())
    assert (found.basis, found.bytes) == ("processes", 100 * MIB)


def test_a_sidecar_reads_each_container_through_its_root(proc):
    proc.set(OWN_PID, mounts=[("/", "/nowhere", "cgroup2 cgroup2 rw")])
    path = f"/../cri-containerd-{TRAINER}.scope"
    log = ("/var/lib/kubelet/pods/1234/containers/trainer/9f", "/dev/termination-log", "ext4 /dev/sda rw")
    proc.add(10, "train", cgroup=f"0::{path}", mounts=[proc.cgroup_mount(2, root=path), log])
    proc.add(20, "envoy", cgroup=f"0::/../cri-containerd-{SIDECAR}.scope")
    proc.cgroup("/", [10], memory_max=2 * GIB, memory_stat=v2_stat(GIB))
    sample = proc.sampler().take()
    assert total(sample, container="trainer").bytes == GIB + MIB
    assert total(sample, container="trainer").limit == 2 * GIB
    assert total(sample, container=SIDECAR[:12]).bytes == 10 * MIB
    assert {r.subject.pid: r.subject.container for r in readings(sample, scope="process")} == {
        10: "trainer",
        20: SIDECAR[:12],
    }


def test_a_cgroup_that_cannot_be_read_leaves_the_limit_unknown(scope):
    scope.write(scope.cgroups / "slice/memory.stat", "")
    sample = scope.sampler(10).take()
    assert (total(sample).bytes, total(sample).limit) == (GIB, None)
    assert [issue.severity for issue in sample.issues if issue.source == "cgroup"] == ["failing"]


def test_no_cgroup_is_normal(proc):
    proc.add(10, "train")
    sample = proc.sampler().take()
    assert (total(sample).bytes, total(sample).limit) == (10 * MIB, 64 * GIB)
    assert [issue.severity for issue in sample.issues if issue.source == "cgroup"] == ["absent"]


def test_nothing_to_watch_gives_no_zero(proc):
    sample = proc.sampler().take()
    assert (sample.readings, reasons(sample)) == ([], {"no-processes"})
