"""A limit with what counts against it, and the one that no cgroup sets: the machine's memory."""

import re
from typing import NamedTuple

from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs
from memslope.units import KIB

_MEMINFO = re.compile(rb"\n(MemTotal|MemAvailable|Shmem): *(\d{1,20}) kB")


class Capacity(NamedTuple):
    """A limit, and all that counts against it, whoever holds that."""

    limit: int | None
    occupied: int

    @property
    def room(self) -> int:
        return (self.limit or 0) - self.occupied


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
