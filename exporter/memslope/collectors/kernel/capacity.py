"""Limits that are no cgroup's: the machine's memory, and /dev/shm."""

import os
import re
from typing import NamedTuple

from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.mounts import read_mounts
from memslope.collectors.kernel.procfs import Procfs
from memslope.units import KIB

_SHM = "/dev/shm"
_MEMINFO = re.compile(rb"\n(MemTotal|MemAvailable|Shmem): *(\d{1,20}) kB")


class Capacity(NamedTuple):
    limit: int | None
    occupied: int
    """All that counts against the limit, whoever holds it."""


class Machine(NamedTuple):
    capacity: Capacity | None = None
    shared: int | None = None
    """All its tmpfs and shared memory."""


def read_machine(procfs: Procfs) -> Machine:
    try:
        sizes = {name: int(size) * KIB for name, size in _MEMINFO.findall(b"\n" + read_bytes(f"{procfs.root}/meminfo"))}
        return Machine(Capacity(sizes[b"MemTotal"], sizes[b"MemTotal"] - sizes[b"MemAvailable"]), sizes.get(b"Shmem"))
    except (OSError, KeyError):
        return Machine()


class SharedMemory(NamedTuple):
    """The /dev/shm that one process sees."""

    path: str
    device: str

    def capacity(self, procfs: Procfs) -> Capacity:
        usage = procfs.deadline.call(self.device, lambda: os.statvfs(self.path))
        return Capacity(usage.f_blocks * usage.f_frsize or None, (usage.f_blocks - usage.f_bfree) * usage.f_frsize)


def find_shared_memory(procfs: Procfs, pid: int) -> SharedMemory | None:
    """None where /dev/shm is no tmpfs. Our own path is preferred, as it needs no rights over the process."""
    device = _shm_device(procfs, pid)
    if device is None:
        return None
    ours = device == _shm_device(procfs, "self")
    return SharedMemory(procfs.path("self" if ours else pid, f"root{_SHM}"), device)


def _shm_device(procfs: Procfs, pid: int | str) -> str | None:
    mount = next((mount for mount in read_mounts(procfs, pid) if mount.point == _SHM), None)
    return mount.device if mount and mount.kind == "tmpfs" else None
