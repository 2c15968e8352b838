"""Reads processes and their mounts from /proc. Every read raises OSError if it is refused or the process is gone."""

import errno
import os
import re
import resource
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.files import DeadlineRunner, read_bytes, read_counters
from memslope.units import KIB, MIB

_FORKED_WITHOUT_EXEC = 0x40
_EXITING = 0x4
_KERNEL_THREAD = 0x200000
_HOST_PID_NAMESPACE = 0xEFFFFFFC
_STATUS_SIZE = 8192
_MAX_MAPS_BYTES = 16 * MIB
_RESIDENT = re.compile(rb"\nRssAnon:\s+(\d+) kB\nRssFile:\s+(\d+) kB\nRssShmem:\s+(\d+) kB")
_RESIDENT_UNSPLIT = re.compile(rb"\nVmRSS:\s+([1-9]\d*) kB")
_HIGH_WATER_MARK = re.compile(rb"\nVmHWM:\s+(\d{1,20}) kB")
_SWAPPED = re.compile(rb"\nVmSwap:\s+(\d+) kB")
_THREAD_GROUP = re.compile(rb"\nTgid:\s+(\d+)")
_OWNER = re.compile(rb"\nUid:\s+(\d+).*\nGid:\s+(\d+)")
_DESCRIPTOR_LIMIT = re.compile(rb"\nMax open files +(\d{1,18}) ")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")


class ProcessOwner(NamedTuple):
    uid: int
    gid: int

    def __str__(self) -> str:
        return f"{self.uid}:{self.gid}"


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that memslope uses."""

    comm: bytes
    parent: int
    group: int
    session: int
    started: int  # In clock ticks after boot.
    forked: bool  # It has not called exec, so it may share pages with its parent.
    kernel_thread: bool
    faults: int


class MemoryUsage(NamedTuple):
    """The bytes that a process or a cgroup has in memory or swap, by kind."""

    anonymous: int
    shared: int
    file: int
    swap: int
    split: bool = True  # False where the kernel gives only one resident figure, which then counts as anonymous.

    @property
    def held(self) -> int:
        """What the kernel cannot reclaim by dropping it."""
        return self.anonymous + self.shared + self.swap

    @property
    def mapped(self) -> int:
        return self.anonymous + self.shared + self.swap + self.file


class Rollup(NamedTuple):
    """The figures of /proc/PID/smaps_rollup, without file-backed memory."""

    proportional: int  # PSS: each shared page is divided among the processes that map it.
    private: int  # Pages that no other process maps.
    shared: int  # The part of `proportional` that is tmpfs or shared memory.
    seconds: float  # How long the read kept the target's memory lock.


class StatusFile:
    """One process's status file. While it is held open, a reused PID cannot be taken for that process."""

    __slots__ = ("_descriptor", "_pid", "_procfs", "_started", "mark", "title")

    def __init__(self, procfs: "Procfs", pid: int, started: int) -> None:
        self._procfs, self._pid, self._started = procfs, pid, started
        self.title = b""  # The first line, which changes when the process is renamed.
        self.mark = 0  # The highest RSS that the process has had, with its file pages. 0 if that is unknown.
        descriptor = os.open(procfs.path(pid, "status"), os.O_RDONLY)
        self._descriptor: int | None = descriptor
        if descriptor > procfs.descriptor_budget:
            self.close()

    def read(self) -> MemoryUsage:
        text = b"" if self._descriptor is None else os.pread(self._descriptor, _STATUS_SIZE, 0)
        if not 0 < len(text) < _STATUS_SIZE:
            text = read_bytes(self._procfs.path(self._pid, "status"))
            if self._procfs.stat(self._pid).started != self._started:
                raise ProcessLookupError(errno.ESRCH, "the PID was reused")
        self.title = text[: text.find(b"\n")]
        if mark := _HIGH_WATER_MARK.search(text):
            self.mark = int(mark[1]) * KIB
        return _parse_memory(text) or self._read_other_thread()

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _read_other_thread(self) -> MemoryUsage:
        # The first thread shows no memory once it has ended, though the others may run on.
        for thread in os.listdir(self._procfs.path(self._pid, "task")):
            if memory := _parse_memory(read_bytes(self._procfs.path(self._pid, f"task/{thread}/status"))):
                return memory
        raise ProcessLookupError(errno.ESRCH, "the process has exited")


def _parse_memory(status: bytes) -> MemoryUsage | None:
    if resident := _RESIDENT.search(status):
        anonymous, file, shared = resident.groups()
        swapped = _SWAPPED.search(status, resident.end())
        swap = int(swapped[1]) * KIB if swapped else 0
        return MemoryUsage(int(anonymous) * KIB, int(shared) * KIB, int(file) * KIB, swap)
    if resident := _RESIDENT_UNSPLIT.search(status):
        return MemoryUsage(int(resident[1]) * KIB, 0, 0, 0, split=False)
    return None


class Procfs:
    """A mounted /proc."""

    def __init__(self, root: str = "/proc") -> None:
        self.root = root
        self.deadline = DeadlineRunner()
        self.descriptor_budget = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2

    def path(self, pid: int | str, name: str) -> str:
        return f"{self.root}/{pid}/{name}"

    def own_pid(self) -> int:
        return int(os.readlink(f"{self.root}/self"))

    def pids(self) -> dict[int, int]:
        """Each PID with the inode of its directory, which changes when the PID is reused."""
        with os.scandir(self.root) as entries:
            return {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}

    def stat(self, pid: int) -> Stat:
        # The name is the only field that can hold spaces and brackets.
        head, _, tail = read_bytes(self.path(pid, "stat")).rpartition(b") ")
        fields = tail.split(None, 20)
        try:
            parent, group, session, flags, faults, started = (int(fields[i]) for i in (1, 2, 3, 6, 7, 19))
        except (IndexError, ValueError):
            raise ProcessLookupError(errno.ESRCH, "its stat file is incomplete") from None
        forked, kernel_thread = bool(flags & _FORKED_WITHOUT_EXEC), bool(flags & _KERNEL_THREAD)
        return Stat(head.partition(b"(")[2], parent, group, session, started, forked, kernel_thread, faults)

    def exit_status(self, pid: int, started: int) -> int | None:
        """The exit status of a process that is ending, or minus its signal. None once its parent has taken that."""
        with suppress(OSError, IndexError, ValueError, OverflowError):
            fields = read_bytes(self.path(pid, "stat")).rpartition(b") ")[2].split()
            if int(fields[19]) == started and int(fields[6]) & _EXITING:
                return os.waitstatus_to_exitcode(int(fields[49]))
        return None

    def cpu_seconds(self, pid: int) -> float:
        """The CPU time that a process has used, with that of the children that it has waited for."""
        fields = read_bytes(self.path(pid, "stat")).rpartition(b") ")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def signals(self, pid: int, field: bytes) -> set[int] | None:
        """The signals in a field of its status, such as SigIgn. None if the kernel does not show it, as in gVisor."""
        match = re.search(rb"\n%b:\s+([0-9a-f]+)" % field, read_bytes(self.path(pid, "status")))
        return {number for number in range(1, 65) if int(match[1], 16) >> (number - 1) & 1} if match else None

    def ancestors(self, pid: int) -> Iterator[int]:
        """Its parent, that one's parent, and so on."""
        while pid := self.stat(pid).parent:
            yield pid

    def unix_time(self, ticks: int) -> int | None:
        """Convert a process's start from clock ticks after boot to Unix time."""
        with suppress(OSError, KeyError):
            return read_counters(f"{self.root}/stat")[b"btime"] + ticks // os.sysconf("SC_CLK_TCK")
        return None

    def thread_group(self, thread: int) -> int:
        match = _THREAD_GROUP.search(read_bytes(self.path(thread, "status")))
        return int(match[1]) if match else thread

    def owner(self, pid: int) -> ProcessOwner:
        match = _OWNER.search(read_bytes(self.path(pid, "status")))
        if not match:
            raise ProcessLookupError(errno.ESRCH, "its status file is incomplete")
        return ProcessOwner(int(match[1]), int(match[2]))

    def held(self, pid: int) -> int:
        memory = _parse_memory(read_bytes(self.path(pid, "status")))
        return memory.held if memory else 0

    def arguments(self, pid: int) -> list[bytes]:
        text = self.deadline.call(pid, lambda: read_bytes(self.path(pid, "cmdline"), limit=1))
        return text.rstrip(b"\0").split(b"\0") if text else []

    def variables(self, pid: int, names: set[bytes]) -> dict[bytes, bytes]:
        """The named variables of a process's environment. The rest may be secrets, and are not kept."""
        text = self.deadline.call(pid, lambda: read_bytes(self.path(pid, "environ")))
        pairs = (entry.partition(b"=") for entry in text.split(b"\0"))
        return {name: value for name, _, value in pairs if name in names}

    def rollup(self, pid: int) -> Rollup:
        """Read smaps_rollup. That is costly: the kernel walks the target's page tables while its mmap calls wait."""
        return self.deadline.call(pid, lambda: _read_rollup(self.path(pid, "smaps_rollup")))

    def maps(self, pid: int, containing: bytes) -> list[bytes]:
        """The lines of a process's memory map that contain a text."""
        text = self.deadline.call(pid, lambda: read_bytes(self.path(pid, "maps"), _MAX_MAPS_BYTES))
        return [line for line in text.split(b"\n") if containing in line] if containing in text else []

    def written_off_disk(self, pid: int) -> int:
        """The bytes that a process and its ended children have written to tmpfs files, pipes and the like."""
        # This read waits while the process is in exec.
        counters = self.deadline.call(pid, lambda: read_counters(self.path(pid, "io")))
        return counters.get(b"wchar", 0) - counters.get(b"write_bytes", 0)

    def descriptor_count(self, pid: int) -> tuple[int, bool]:
        """The number of open descriptors, and whether they had to be listed. Linux 6.2 and later just tell anyone."""
        directory = self.path(pid, "fd")
        size = os.stat(directory).st_size
        return (size, False) if size else (len(os.listdir(directory)), True)

    def descriptor_limit(self, pid: int) -> int | None:
        """The soft limit on open descriptors, which anyone may read. None if there is none."""
        text = read_bytes(self.path(pid, "limits"))
        if not text:
            raise ProcessLookupError(errno.ESRCH, "the process has exited")
        match = _DESCRIPTOR_LIMIT.search(text)
        return int(match[1]) if match else None

    def holds_open(self, pid: int, paths: tuple[str, ...]) -> bool:
        directory = self.path(pid, "fd")
        for name in os.listdir(directory):
            try:
                if os.readlink(f"{directory}/{name}") in paths:
                    return True
            except FileNotFoundError:
                continue
        return False

    def in_host_pid_namespace(self) -> bool:
        try:
            return os.readlink(self.path("self", "ns/pid")) == f"pid:[{_HOST_PID_NAMESPACE}]"
        except OSError:
            return False


def read_status(pid: int | str) -> dict[str, str]:
    """All fields of /proc/PID/status, for when speed does not matter."""
    lines = read_bytes(f"/proc/{pid}/status").decode(errors="replace").split("\n")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def age_of(started: int) -> float:
    """Seconds since a process's start, which is in clock ticks after boot."""
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - started / os.sysconf("SC_CLK_TCK"))


def _read_rollup(path: str) -> Rollup:
    start = time.thread_time()
    sizes = read_counters(path)
    seconds = time.thread_time() - start
    if b"Pss_Anon" not in sizes:
        if sizes:
            raise OSError(errno.ENOTSUP, "PSS by kind needs Linux 5.3")
        raise ProcessLookupError(errno.ESRCH, "the process has exited")
    shared, swap = sizes.get(b"Pss_Shmem", 0), sizes.get(b"SwapPss", 0)
    resident = sizes[b"Pss_Anon"] + shared
    # Private_Dirty also has file pages that wait to be written, which PSS by kind leaves out.
    private = min(sizes.get(b"Private_Dirty", 0), resident)
    return Rollup((resident + swap) * KIB, (private + swap) * KIB, shared * KIB, seconds)


class Mount(NamedTuple):
    device: str
    root: str  # The directory of the file system that is mounted.
    point: str
    kind: str
    options: tuple[str, ...]
    source: str = ""


def read_mounts(procfs: Procfs, pid: int | str) -> list[Mount]:
    """The mounts that a process sees. The latest is first, since it hides earlier mounts at the same point."""
    mounts = []
    for line in read_bytes(procfs.path(pid, "mountinfo")).split(b"\n"):
        before, _, after = line.partition(b" - ")
        fields, about = before.split(b" "), after.split(b" ")
        if len(fields) >= 5 and len(about) >= 3:
            device, root, point, kind, source, options = map(_decode, (*fields[2:5], *about[:3]))
            mounts.append(Mount(device, root, point, kind, tuple(options.split(",")), source))
    return mounts[::-1]


def _decode(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), field))
