"""Reads the limits that no cgroup sets: the machine's memory, and the size of /dev/shm."""

import os
import re
from typing import NamedTuple

from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs, read_mounts
from memslope.units import KIB

_SHM = "/dev/shm"
_MEMINFO = re.compile(rb"\n(MemTotal|MemAvailable|Shmem): *(\d{1,20}) kB")


class Capacity(NamedTuple):
    """A limit, and all that counts against it, whoever holds that."""

    limit: int | None
    occupied: int


class MachineMemory(NamedTuple):
    capacity: Capacity | None = None
    shared: int | None = None  # All its tmpfs and shared memory.


def read_machine(procfs: Procfs) -> MachineMemory:
    try:
        sizes = {name: int(size) * KIB for name, size in _MEMINFO.findall(b"\n" + read_bytes(f"{procfs.root}/meminfo"))}
        total = sizes[b"MemTotal"]
        return MachineMemory(Capacity(total, total - sizes[b"MemAvailable"]), sizes.get(b"Shmem"))
    except (OSError, KeyError):
        return MachineMemory()


class ShmMount(NamedTuple):
    """The /dev/shm that one process sees."""

    path: str
    device: str

    def capacity(self, procfs: Procfs) -> Capacity:
        usage = procfs.deadline.call(self.device, lambda: os.statvfs(self.path))
        return Capacity(usage.f_blocks * usage.f_frsize or None, (usage.f_blocks - usage.f_bfree) * usage.f_frsize)


def find_shm_mount(procfs: Procfs, pid: int) -> ShmMount | None:
    """A process's /dev/shm, if it is a tmpfs. Our own path to it is preferred, as that needs no rights."""
    device = _shm_device(procfs, pid)
    if device is None:
        return None
    ours = device == _shm_device(procfs, "self")
    return ShmMount(procfs.path("self" if ours else pid, f"root{_SHM}"), device)


def _shm_device(procfs: Procfs, pid: int | str) -> str | None:
    mount = next((mount for mount in read_mounts(procfs, pid) if mount.point == _SHM), None)
    return mount.device if mount and mount.kind == "tmpfs" else None
