"""Reads a memory cgroup, v1 or v2: its usage, its members, and the tightest limit on it or above it."""

import errno
import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.capacity import Capacity
from memslope.collectors.kernel.files import read_bytes, read_counters
from memslope.collectors.kernel.procfs import MemoryUsage, Mount, Procfs, read_mounts

FULL_SHARE = 0.98  # A cgroup is charged in batches, so its high-water mark may stay just under its limit.
_CONTAINER_ID = re.compile(r"(?<![0-9a-f])(?<!conmon-)[0-9a-f]{64}(?![0-9a-f])")
_UNLIMITED = 2**62
_LIMIT_FILES = {1: ("memory.limit_in_bytes",), 2: ("memory.max", "memory.high")}
"""At memory.high nothing is killed, but a job that cannot swap is throttled to a crawl."""
_KERNEL_PARTS = (b"pagetables", b"sec_pagetables", b"kernel_stack", b"percpu", b"vmalloc", b"slab_unreclaimable")


class CgroupPath(NamedTuple):
    """Where /proc/PID/cgroup puts a process in the hierarchy that accounts for memory."""

    version: int
    path: str


class CgroupUsage(NamedTuple):
    memory: MemoryUsage
    kernel: int  # The kernel's memory that cannot be reclaimed, such as page tables and pipes. 0 under v1.
    zswap: int = 0  # The memory that holds compressed swap. The pages in it count as swap.

    @property
    def held(self) -> int:
        return self.memory.held + self.kernel

    @property
    def charged(self) -> int:
        """What counts against a memory limit."""
        return self.held - self.memory.swap + self.zswap


def container_id(cgroup_path: str) -> str | None:
    """The container ID in a cgroup's path. Where containers run in containers, it is the innermost."""
    found: list[str] = _CONTAINER_ID.findall(cgroup_path)
    return found[-1] if found else None


def read_cgroup_path(procfs: Procfs, pid: int | str) -> CgroupPath | None:
    unified = None
    for line in os.fsdecode(read_bytes(procfs.path(pid, "cgroup"))).split("\n"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if "\0" in path:
            raise OSError(errno.EINVAL, "its cgroup is not a path")
        if "memory" in controllers.split(","):
            return CgroupPath(1, path)
        if path and not controllers:
            unified = CgroupPath(2, path)
    return unified


class Cgroup(NamedTuple):
    """A memory cgroup's directory. Reads raise OSError."""

    version: int
    directory: str
    top: str  # The highest directory of the hierarchy that can be seen from here.

    def read(self) -> tuple[CgroupUsage, Capacity | None]:
        """Its usage, and the tightest limit with all that is held under the cgroup that sets it."""
        counters = read_counters(f"{self.directory}/memory.stat")
        usage = under_limit = self._usage(counters)
        names = _LIMIT_FILES[self.version]
        limits = [(_read_limit(f"{path}/{name}"), path) for path in self._self_and_ancestors() for name in names]
        # Of equal limits the highest fills first, and min() keeps the first.
        limit, directory = min(reversed(limits), key=lambda pair: pair[0])
        # Only v1 tells of a limit that is set above the visible part of the tree.
        limit = min(limit, counters.get(b"hierarchical_memory_limit", limit))
        if limit >= _UNLIMITED:
            return usage, None
        if directory != self.directory:
            under_limit = self._usage(read_counters(f"{directory}/memory.stat"))
        return usage, Capacity(limit, under_limit.charged)

    def oom_kills(self) -> int | None:
        name = "memory.events" if self.version == 2 else "memory.oom_control"
        try:
            return read_counters(f"{self.directory}/{name}").get(b"oom_kill")
        except OSError:
            return None

    def limit_hits(self) -> int | None:
        """How often its own limit has left no room. v1 also counts the times when reclaiming made some."""
        if self.version == 2:
            with suppress(OSError):
                return read_counters(f"{self.directory}/memory.events").get(b"oom")
            return None
        # Where swap is accounted, the limit on memory and swap together is met first.
        failures = self._read_number("memory.failcnt")
        return None if failures is None else failures + (self._read_number("memory.memsw.failcnt") or 0)

    def hard_limit(self) -> int | None:
        """The size at which it is OOM-killed, whatever its parents allow."""
        limit = self._read_number(_LIMIT_FILES[self.version][0])
        return limit if limit and limit < _UNLIMITED else None

    def charged_bytes(self) -> int | None:
        """All that is charged to it, with the page cache."""
        return self._read_number("memory.current" if self.version == 2 else "memory.usage_in_bytes")

    def high_water_mark(self) -> int | None:
        """The most that `charged_bytes` has ever been. v2 tells it from Linux 5.19."""
        return self._read_number("memory.peak" if self.version == 2 else "memory.max_usage_in_bytes")

    def _read_number(self, name: str) -> int | None:
        with suppress(OSError, ValueError):
            return int(read_bytes(f"{self.directory}/{name}"))
        return None

    def pids(self) -> Iterator[int]:
        """Its members and those of the cgroups below. v2 lists one from another PID namespace as 0; v1 omits it."""
        yield from map(int, filter(bytes.isdigit, read_bytes(f"{self.directory}/cgroup.procs").split()))
        with os.scandir(self.directory) as entries:
            children = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        for child in children:
            with suppress(FileNotFoundError):
                yield from self._replace(directory=child).pids()

    def _self_and_ancestors(self) -> Iterator[str]:
        directory = self.directory
        yield directory
        while len(directory) > len(self.top):
            directory = os.path.dirname(directory)
            yield directory

    def _usage(self, counters: dict[bytes, int]) -> CgroupUsage:
        try:
            if self.version == 1:
                anonymous, shared, cache = counters[b"total_rss"], counters[b"total_shmem"], counters[b"total_cache"]
                return CgroupUsage(MemoryUsage(anonymous, shared, cache - shared, counters.get(b"total_swap", 0)), 0)
            anonymous, shared, cache = counters[b"anon"], counters[b"shmem"], counters[b"file"]
        except KeyError as missing:
            raise OSError(errno.ENODATA, f"memory.stat lacks {missing.args[0].decode()}") from None
        zswap = counters.get(b"zswap", 0)
        # Pipe buffers and drivers' pages are in no counter but `kernel`, which Linux 5.18 added.
        if b"kernel" in counters:
            kernel = max(0, counters[b"kernel"] - counters.get(b"slab_reclaimable", 0) - zswap)
        else:
            kernel = sum(counters.get(name, 0) for name in _KERNEL_PARTS)
        kernel += counters.get(b"sock", 0)
        swap = 0
        with suppress(FileNotFoundError, ValueError):
            # A page that was read back in keeps its place in swap, and is in both figures.
            swap = max(0, int(read_bytes(f"{self.directory}/memory.swap.current")) - counters.get(b"swapcached", 0))
        return CgroupUsage(MemoryUsage(anonymous, shared, cache - shared, swap), kernel, zswap)


def _read_limit(path: str) -> int:
    try:
        text = read_bytes(path).strip()
    except FileNotFoundError:
        return _UNLIMITED
    return int(text) if text.isdigit() else _UNLIMITED


def find_cgroup(procfs: Procfs, cgroup_path: CgroupPath, pid: int | str) -> Cgroup | None:
    """Find a cgroup's directory through our own mounts, which need no rights, or else those of its member `pid`."""
    for mounts_of in dict.fromkeys(("self", pid)):
        for mount in read_mounts(procfs, mounts_of):
            top = procfs.path(mounts_of, f"root{mount.point}").rstrip("/")
            below = _path_in_mount(cgroup_path, mount, top)
            if below is None:
                continue
            # Under v2, a cgroup without the memory controller is accounted to the nearest above that has it.
            for directory in Cgroup(cgroup_path.version, top + below, top)._self_and_ancestors():
                with suppress(FileNotFoundError):
                    os.stat(f"{directory}/memory.stat")
                    return Cgroup(cgroup_path.version, directory, top)
    return None


def _path_in_mount(cgroup_path: CgroupPath, mount: Mount, top: str) -> str | None:
    is_v1 = mount.kind == "cgroup" and "memory" in mount.options
    if not (is_v1 if cgroup_path.version == 1 else mount.kind == "cgroup2"):
        return None
    path, root = cgroup_path.path.rstrip("/"), mount.root.rstrip("/")
    if not f"{path}/".startswith(f"{root}/"):
        return _search_above(path, root, top)
    below = path[len(root) :]
    return None if ".." in below.split("/") else below


def _search_above(path: str, root: str, top: str) -> str | None:
    """Find a cgroup in a mount of the whole tree, as a privileged container has. Our namespace hides its parents."""
    steps = path.split("/")[1:]
    named = [step for step in steps if step != ".."]
    hidden = root.count("/..") - steps.count("..")
    if root.replace("/..", "") or hidden <= 0 or not container_id(path):
        return None
    found = glob.glob("*/" * hidden + glob.escape("/".join(named)), root_dir=top)
    return f"/{found[0]}" if len(found) == 1 else None
