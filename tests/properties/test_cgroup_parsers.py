"""What is written as the kernel would comes back. Anything else gives a result or an OSError."""

import contextlib
import os

from hypothesis import given
from hypothesis import strategies as st

from memslope.collectors.kernel.cgroup import Cgroup, CgroupPath, find_cgroup, read_cgroup_path
from memslope.collectors.kernel.procfs import MemoryUsage
from tests.properties.damage import damaged_by_a_kernel

SIZES, VERSIONS = st.integers(0, 2**50), st.sampled_from([1, 2])
NAMES = st.sampled_from([b"memory", b":memory:", b"0::", b"a b"]) | st.binary(min_size=1, max_size=6)
PATHS = st.lists(NAMES, max_size=3).map(lambda names: b"/" + b"/".join(names).translate(None, b"\n\0"))
V1_UNLIMITED = 2**63 - 4096


@given(PATHS, PATHS, st.sampled_from([None, b"memory", b"cpu,memory"]), st.randoms())
def test_placement(tree, unified, path, controllers, chance):
    lines = [b"0::" + unified, b"3:name=memory:/other", b"2:pids:/memory"]
    lines += [b"4:%b:%b" % (controllers, path)] if controllers else []
    chance.shuffle(lines)
    tree.write(tree.root / "7/cgroup", b"\n".join(lines) + b"\n")
    assert read_cgroup_path(tree.procfs, 7) == ((1, os.fsdecode(path)) if controllers else (2, os.fsdecode(unified)))


def write_cgroup(tree, version, path, anonymous=1, shared=2, file=3, swap=4, limit=None, kills=5):
    if version == 2:
        counters = {"anon": anonymous, "file": file + shared, "shmem": shared, "anon_thp": 9, "file_mapped": 9}
        files = {"memory_swap_current": swap, "memory_events": {"oom": 9, "oom_kill": kills, "oom_group_kill": 9}}
        files["memory_max"] = "max" if limit is None else limit
    else:
        counters = {"rss": 9, "total_cache": file + shared, "total_rss": anonymous, "total_rss_huge": 9}
        counters |= {"total_shmem": shared, "total_swap": swap}
        files = {"memory_oom_control": {"oom_kill_disable": 9, "oom_kill": kills}}
        files["memory_limit_in_bytes"] = V1_UNLIMITED if limit is None else limit
    tree.cgroup(f"v{version}{path}", pids=[7, 8], memory_stat=counters, **files)
    return Cgroup(version, f"{tree.cgroups}/v{version}{path}", f"{tree.cgroups}/v{version}")


@given(VERSIONS, SIZES, SIZES, SIZES, SIZES, SIZES)
def test_usage(tree, version, anonymous, shared, file, swap, kills):
    cgroup = write_cgroup(tree, version, "", anonymous, shared, file, swap, kills=kills)
    assert (cgroup.read()[0].memory, cgroup.oom_kills()) == (MemoryUsage(anonymous, shared, file, swap), kills)


@given(VERSIONS, st.lists(st.none() | st.integers(1, 3) | SIZES, min_size=1, max_size=3))
def test_the_tightest_limit_comes_with_the_usage_of_the_highest_that_sets_it(tree, version, limits):
    for depth, limit in enumerate(limits):
        cgroup = write_cgroup(tree, version, "/a" * depth, anonymous=100 + depth, shared=0, limit=limit)
    tightest = min((limit for limit in limits if limit is not None), default=None)
    assert cgroup.read()[1] == (None if tightest is None else (tightest, 100 + limits.index(tightest)))


@given(VERSIONS, st.data())
def test_damage_gives_a_result_or_an_os_error(tree, version, data):
    cgroup = write_cgroup(tree, version, "/damaged", limit=100)
    tree.set(
        7, cgroup="0::/v2/damaged" if version == 2 else "4:memory:/v1/damaged", mounts=[tree.cgroup_mount(version)]
    )
    files = sorted(os.path.join(cgroup.directory, name) for name in os.listdir(cgroup.directory))
    with open(data.draw(st.sampled_from([*files, tree.root / "7/cgroup"])), "r+b") as file:
        content = data.draw(damaged_by_a_kernel(file.read()))
        file.seek(0)
        file.write(content)
        file.truncate()

    def find():
        return find_cgroup(tree.procfs, read_cgroup_path(tree.procfs, 7) or CgroupPath(version, "/"), 7)

    for read in cgroup.read, cgroup.oom_kills, lambda: list(cgroup.pids()), find:
        with contextlib.suppress(OSError):
            read()
