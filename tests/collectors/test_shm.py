"""Whose /dev/shm use it is, with real processes and a real tmpfs that nothing else on the machine uses."""

import pytest

from tests.support import needs
from tests.support.fake_proc import MIB, OWN_PID, readings, total

NEW_SHM = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=256m shm /dev/shm && exec "$@"', "sh"]
HELPERS = """
import ctypes
libc, data, kept = ctypes.CDLL(None), bytes(2**20), []
def make(name, mib):
    fd = os.open(f"/dev/shm/{name}", os.O_RDWR | os.O_CREAT)
    os.posix_fallocate(fd, 0, mib * 2**20)
    return fd
def write(name, mib):
    with open(f"/dev/shm/{name}", "wb") as file:
        for _ in range(mib): file.write(data)
def map_and_close(fd, mib):
    libc.mmap(None, ctypes.c_size_t(mib * 2**20), 3, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    os.close(fd)
"""


def beside(other):
    return [needs.program("nsenter"), "-U", "-m", "--preserve-credentials", "-t", str(other.pid)]


@pytest.fixture
def neighbour(watch):
    needs.namespaces()
    return watch(HELPERS, NEW_SHM)


@pytest.fixture
def job(watch, neighbour):
    joined = watch(HELPERS, beside(neighbour))
    neighbour.run("write('first', 4); os.utime('/dev/shm/first', (0, 0))")
    assert use(joined) == (0, 4)
    return joined


def use(job):
    """The MiB that count as the job's, and those that may be another program's. A long wait refills the budget."""
    found = readings(job.sample(after=100), resource="shm")
    [own], others = [r for r in found if r.own], sum(r.bytes for r in found if not r.own)
    assert (own.limit, own.occupied, own.stale) == (256 * MIB, own.bytes + others, False)
    return own.bytes / MIB, others / MIB


def test_a_neighbours_files_are_shown_but_are_not_the_jobs(job, neighbour):
    for count in range(1, 7):
        neighbour.run(f"write({count}, 5)")
        job.run("open('/dev/null', 'wb').write(data)")
        assert use(job) == (0, 4 + 5 * count)


@pytest.mark.parametrize(
    "hold",
    [
        "kept.append(os.dup(make('a', 8)))",
        "kept.append(mmap.mmap(make('a', 8), 0)); os.unlink('/dev/shm/a')",
        "map_and_close(make('a', 8), 8)",
        "fd = make('a', 8); map_and_close(os.dup(fd), 8); map_and_close(fd, 8); os.unlink('/dev/shm/a')",
    ],
    ids=["open", "as PyTorch's file_descriptor", "as PyTorch's file_system", "only mapped"],
)
def test_a_file_that_the_job_holds_counts_once_and_in_its_total_although_rss_lacks_it(job, hold):
    before = total(job.sample()).bytes
    job.run(hold)
    assert use(job) == (8, 4)
    assert total(job.sample()).bytes - before == pytest.approx(8 * MIB, abs=MIB)


def test_a_neighbour_does_not_fill_a_sparse_mapping(job, neighbour):
    job.run("fd = make('a', 1); os.ftruncate(fd, 200 * 2**20); map_and_close(fd, 200); os.unlink('/dev/shm/a')")
    own, _ = use(job)
    neighbour.run("write('more', 50)")
    assert use(job)[0] == own <= 5


def test_a_file_stays_the_jobs_after_it_is_closed_only_if_the_job_could_write_to_it(job, neighbour):
    neighbour.run("write('theirs', 2)")
    job.run("ours, theirs = make('ours', 8), os.open('/dev/shm/theirs', os.O_RDONLY)")
    assert use(job) == (10, 4)
    job.run("os.close(ours); os.close(theirs)")
    neighbour.run("write('more', 1)")
    assert use(job) == (8, 7)
    job.run("os.unlink('/dev/shm/ours')")
    assert use(job) == (0, 7)


def test_opening_an_old_file_is_no_growth(job, neighbour):
    job.run("kept.append(open('/dev/shm/first'))")
    neighbour.run("write('more', 1)")
    [own] = [r for r in readings(job.sample(after=100), resource="shm") if r.own]
    assert (own.bytes, own.doubtful) == (4 * MIB, 4 * MIB)


def test_files_that_were_never_seen_open_are_the_jobs_if_its_writes_keep_matching(job):
    sizes = []
    for count in range(6):
        job.run(f"write({count}, 5)")
        sizes.append(use(job)[0])
    assert sizes == [0, 0, 5, 10, 15, 20]
    job.run("for name in range(6): os.unlink(f'/dev/shm/{name}')")
    assert use(job) == (0, 4)


def test_a_private_mount_is_all_the_jobs_until_a_neighbour_joins_it(watch, neighbour):
    job = neighbour
    job.run("os.close(make('left', 8))")
    assert use(job) == (8, 0)
    joined = watch(HELPERS, beside(job))
    joined.run("write('theirs', 20)")
    assert use(job) == (8, 20)


def test_with_a_cgroup_of_its_own_the_job_has_no_more_than_is_charged_to_that(proc, neighbour):
    neighbour.run("write('both', 30)")
    proc.set(OWN_PID, mounts=[proc.cgroup_mount(2)])
    proc.add(10, "train", cgroup="0::/job", mounts=[("/", "/dev/shm", "tmpfs tmpfs rw")])
    (proc.root / "10/root").unlink()
    (proc.root / "10/root").symlink_to(f"/proc/{neighbour.pid}/root")
    proc.cgroup("/job", [10], memory_stat={"anon": 0, "shmem": 10 * MIB, "file": 10 * MIB})
    found = readings(proc.sampler(10).take(), resource="shm")
    assert [(r.own, r.bytes, r.occupied) for r in found] == [(True, 10 * MIB, 30 * MIB), (False, 20 * MIB, 30 * MIB)]
