"""What is written as the kernel would comes back. Anything else gives a result or an OSError."""

import contextlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memslope.collectors.kernel.procfs import MemoryUsage, ProcessOwner, Stat, StatusFile, read_mounts
from tests.properties.damage import damaged_by_a_kernel

PID = 7
IDS, KIBS = st.integers(0, 2**22), st.integers(0, 2**40)
LOOKALIKES = [b") ", b"(", b" ", b"\n", b"\\", b"\t", b" - ", b"=", b"\\040", b"\nRssAnon:\t1 kB", b"\nTgid:\t9"]
WORDS = st.lists(st.sampled_from(LOOKALIKES) | st.binary(min_size=1, max_size=4), min_size=1, max_size=5).map(
    lambda parts: b"".join(parts).replace(b"\0", b"0")
)


def stat_file(comm, parent, group, session, flags, faults, started):
    """proc_pid_stat(5). The fields that are not read hold their own numbers."""
    fields = {3: "S", 4: parent, 5: group, 6: session, 8: -1, 9: flags, 10: faults, 22: started}
    return b"%d (%b) %b\n" % (PID, comm, " ".join(str(fields.get(n, n)) for n in range(3, 53)).encode())


def status_file(comm, uid, gid, groups, anonymous, file, shared, swap):
    name = comm.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    sizes = {"VmRSS": anonymous + file + shared, "RssAnon": anonymous, "RssFile": file, "RssShmem": shared}
    lines = [f"Tgid:\t{PID}", f"Uid:\t{uid}\t1\t2\t3", f"Gid:\t{gid}\t4\t5\t6", "Groups:\t" + "100000 " * groups]
    lines += [f"{field}:\t{size:8} kB" for field, size in (sizes | {"VmPTE": 5, "VmSwap": swap}).items()]
    return b"Name:\t%b\n%b\nThreads:\t1\n" % (name, "\n".join(lines).encode())


def rollup_file(anonymous, shared, file, private, swap):
    sizes = {"Pss": anonymous + shared + file, "Pss_Dirty": 3, "Pss_Anon": anonymous, "Pss_File": file}
    sizes |= {"Pss_Shmem": shared, "Private_Dirty": private, "Swap": 2 * swap + 1, "SwapPss": swap}
    lines = "".join(f"{field + ':':16}{size:8} kB\n" for field, size in sizes.items())
    return f"00400000-7ffd1000 ---p 00000000 00:00 0    [rollup]\n{lines}".encode()


def mount_line(root, point, source, tags):
    def escaped(path):
        return b"".join(b"\\%03o" % byte if byte in b" \t\n\\" else bytes([byte]) for byte in path)

    fields = b"36 35 98:0", escaped(root), escaped(point), b"rw", *[b"shared:1"] * tags
    return b" ".join([*fields, b"- tmpfs", escaped(source), b"rw,size=4k\n"])


def put(tree, **files):
    for name, content in files.items():
        tree.write(tree.root / f"{PID}/{name}", content)


def read_memory(procfs):
    with contextlib.closing(StatusFile(procfs, PID, 22)) as status:
        return status.read()


@given(WORDS, IDS, IDS, IDS, st.integers(0, 2**32 - 1), KIBS, KIBS)
def test_stat(tree, comm, parent, group, session, flags, faults, started):
    put(tree, stat=stat_file(comm, parent, group, session, flags, faults, started))
    forked, kernel_thread = flags >> 6 & 1, flags >> 21 & 1
    assert tree.procfs.stat(PID) == Stat(comm, parent, group, session, started, forked, kernel_thread, faults)


# Many groups push the sizes beyond the first read.
@given(WORDS, IDS, IDS, st.integers(0, 3) | st.integers(1100, 1200), KIBS, KIBS, KIBS, KIBS)
def test_status(tree, comm, uid, gid, groups, anonymous, file, shared, swap):
    put(tree, stat=FILES["stat"], status=status_file(comm, uid, gid, groups, anonymous, file, shared, swap))
    assert read_memory(tree.procfs) == MemoryUsage(anonymous * 1024, shared * 1024, file * 1024, swap * 1024)
    assert (tree.procfs.owner(PID), tree.procfs.thread_group(PID)) == (ProcessOwner(uid, gid), PID)


@given(KIBS, KIBS, KIBS, KIBS, KIBS)
def test_smaps_rollup(tree, anonymous, shared, file, private, swap):
    put(tree, smaps_rollup=rollup_file(anonymous, shared, file, private, swap))
    rollup = tree.procfs.rollup(PID)
    assert (rollup.proportional, rollup.shared) == ((anonymous + shared + swap) * 1024, shared * 1024)
    assert rollup.private == min(rollup.proportional, (private + swap) * 1024)


@given(st.lists(st.tuples(WORDS, WORDS, WORDS | st.sampled_from([b"", b"-"]), st.integers(0, 3)), max_size=4))
def test_mountinfo(tree, mounts):
    put(tree, mountinfo=b"".join(mount_line(b"/" + root, b"/" + point, *rest) for root, point, *rest in mounts))
    found = [(os.fsencode(m.root), os.fsencode(m.point), m.kind, m.options) for m in read_mounts(tree.procfs, PID)]
    assert found[::-1] == [(b"/" + root, b"/" + point, "tmpfs", ("rw", "size=4k")) for root, point, *_ in mounts]


@given(st.lists(WORDS | st.just(b""), max_size=4), WORDS, st.integers(0, 50))
def test_cmdline(tree, arguments, last, padding):
    put(tree, cmdline=b"".join(argument + b"\0" for argument in [*arguments, last]) + bytes(padding))
    assert tree.procfs.arguments(PID) == [*arguments, last]


@given(st.dictionaries(st.sampled_from([b"RANK", b"LOCAL_RANK", b"RANKS", b"TOKEN"]), WORDS | st.just(b"RANK=1")))
def test_environ_gives_only_what_was_asked_for(tree, variables):
    put(tree, environ=b"".join(b"%b=%b\0" % pair for pair in variables.items()))
    assert tree.procfs.variables(PID, frozenset([b"RANK"])) == {n: v for n, v in variables.items() if n == b"RANK"}


@given(st.none() | IDS)
def test_limits_gives_the_soft_one(tree, soft):
    shown = b"unlimited" if soft is None else b"%d" % soft
    put(tree, limits=b"Max processes  7  7  processes\nMax open files   %-20b 99999999  files\n" % shown)
    assert tree.procfs.descriptor_limit(PID) == soft


FILES = {
    "stat": stat_file(b"job", 1, 2, 3, 4, 5, 22),
    "status": status_file(b"job", 1, 2, 3, 4, 5, 6, 7),
    "smaps_rollup": rollup_file(1, 2, 3, 4, 5),
    "mountinfo": mount_line(b"/a b", b"/dev/shm", b"shm", 1) * 2,
    "cmdline": b"python\0train.py\0",
    "environ": b"RANK=1\0HOME=/\0",
    "limits": b"Limit  Soft Limit  Hard Limit  Units\nMax open files            1024                 4096   files\n",
    "io": b"rchar: 1\nwchar: 20\nwrite_bytes: 4\ncancelled_write_bytes: 0\n",
}
READERS = {
    "stat": [lambda procfs: procfs.stat(PID)],
    "status": [read_memory, lambda procfs: (procfs.held(PID), procfs.thread_group(PID), procfs.owner(PID))],
    "smaps_rollup": [lambda procfs: procfs.rollup(PID)],
    "mountinfo": [lambda procfs: read_mounts(procfs, PID)],
    "cmdline": [lambda procfs: procfs.arguments(PID)],
    "environ": [lambda procfs: procfs.variables(PID, frozenset([b"RANK"]))],
    "limits": [lambda procfs: procfs.descriptor_limit(PID)],
    "io": [lambda procfs: procfs.written_off_disk(PID)],
}


@pytest.mark.parametrize("name", FILES)
@given(data=st.data())
def test_damage_gives_a_result_or_an_os_error(tree, name, data):
    content = data.draw(damaged_by_a_kernel(FILES[name]) | st.binary())
    put(tree, **{"stat": FILES["stat"], name: content})
    for read in READERS[name]:
        with contextlib.suppress(OSError):
            read(tree.procfs)
