"""How much more memory the job can take before it is killed, and how much of that a heap snapshot may use."""

from __future__ import annotations

import os

from .native import read_file

_MIB = 2**20
_MIN_ROOM, _MIN_RESERVE = 96 * _MIB, 64 * _MIB
_ROOM_PER_SHARED_BYTE, _AMPLE_ROOM = 1 / 8, 2048 * _MIB  # A larger job has more threads, and writes pages faster.
_RESOURCE_LIMITS = (b"Max address space", b"VmSize", 512 * _MIB), (b"Max data size", b"VmData", _MIN_ROOM)
_UNLIMITED = 2**62
_VERSIONS = (  # The controller in /proc/self/cgroup, the usual mount, the files of limits, and what is not reclaimable.
    ("memory", "/sys/fs/cgroup/memory", ("memory.limit_in_bytes",), (b"total_rss", b"total_shmem")),
    ("", "/sys/fs/cgroup", ("memory.max", "memory.high"), (b"anon", b"shmem", b"pagetables", b"slab_unreclaimable")),
)


def read_figures(path: str) -> dict[bytes, int]:
    """The numbers in a file like /proc/meminfo or memory.stat by their names, sizes in bytes."""
    rows = (line.split() for line in read_file(path).splitlines())
    return {
        row[0].rstrip(b":"): int(row[1]) * (1024 if row[-1] == b"kB" else 1)
        for row in rows
        if len(row) > 1 and row[1].isdigit()
    }


class _Cgroup:
    def __init__(self, directory: str, limit_files: tuple[str, ...], held: tuple[bytes, ...]) -> None:
        self._stat, self._held = f"{directory}/memory.stat", held
        texts = (read_file(f"{directory}/{name}").strip() for name in limit_files)
        counters = read_figures(self._stat)
        inherited = counters.get(b"hierarchical_memory_limit", _UNLIMITED)
        self.exists = held[0] in counters
        self.limit = min(inherited, _UNLIMITED, *(int(text) for text in texts if text.isdigit()))

    def room(self) -> int:
        """0 if it can no longer be read."""
        counters = read_figures(self._stat)
        return self.limit - sum(counters.get(name, 0) for name in self._held) if counters else 0


def _find_cgroups() -> list[_Cgroup]:
    """The process's own memory cgroup, and those above it that have a limit."""
    rows = [line.split(":", 2) for line in os.fsdecode(read_file("/proc/self/cgroup")).splitlines()]
    for controller, mount, limit_files, held in _VERSIONS:
        for path in (row[2] for row in rows if controller in row[1].split(",")):
            steps = path.rstrip("/").split("/")
            # A container may have its own cgroup at the top of the mount, and yet be told the host's path.
            directories = (mount + "/".join(steps[:count]) for count in range(len(steps), 0, -1))
            cgroups = [cgroup for each in directories if (cgroup := _Cgroup(each, limit_files, held)).exists]
            return cgroups[:1] + [cgroup for cgroup in cgroups[1:] if cgroup.limit < _UNLIMITED]
    return []


def has_address_space() -> bool:
    """Whether `ulimit -v` and `-d` leave room for the probe's threads, their arenas and its shared memory."""
    status, limits = read_figures("/proc/self/status"), read_file("/proc/self/limits")
    for title, used, needed in _RESOURCE_LIMITS:
        soft = limits.partition(title)[2].split()[:1]
        if soft and soft[0].isdigit() and int(soft[0]) - status.get(used, 0) < needed:
            return False
    return True


class Headroom:
    """The room under the tightest limit. It is measured anew each time, so it counts pages that the job copies too."""

    def __init__(self, stated: float | None) -> None:
        """`stated` is the room that the agent sees now. It knows limits that are hidden here, such as a pod's."""
        self._cgroups = _find_cgroups()
        self._hidden_offset = None if stated is None else stated - self._rooms()[0]
        self._start = self._allowance = 0.0

    def _rooms(self) -> list[int]:
        return [*(cgroup.room() for cgroup in self._cgroups), read_figures("/proc/meminfo").get(b"MemAvailable", 0)]

    def room(self) -> float:
        rooms = self._rooms()
        return min(rooms) if self._hidden_offset is None else min(*rooms, rooms[0] + self._hidden_offset)

    def allow_snapshot(self, shared: int, first_cost: int) -> bool:
        """Whether there is room for a child that shares so many bytes with the job, and takes `first_cost` at once.

        It may then use up to half of the room. The rest is for what the job copies before the child is gone.
        """
        self._start = self.room()
        self._allowance = self._start - max(_MIN_RESERVE, self._start / 2)
        needed = max(_MIN_ROOM, min(_ROOM_PER_SHARED_BYTE * shared, _AMPLE_ROOM))
        return self._start >= needed and 2 * first_cost < self._allowance

    def could_run_out(self, shared: int) -> bool:
        """Whether the job would use up the allowance by replacing all that it shares with the child."""
        return shared > self._allowance

    def share_used(self) -> float:
        """How much of that allowance has gone."""
        return (self._start - self.room()) / self._allowance
