"""Which container each process in sight is in, for agents that must pick one pod's processes out of many."""

from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.cgroup import read_placement
from memslope.collectors.kernel.container import container_id
from memslope.collectors.kernel.procfs import Procfs

_RUNC = b"runc:["

ByContainer = dict[str | None, dict[int, int]]
"""By container ID, each PID with the inode of its directory."""


class _Resident(NamedTuple):
    inode: int
    container: str | None
    forked: bool
    settled: bool
    """Seen there twice. A runtime may move a container's first process into its cgroup after it has begun."""


class ContainerIndex:
    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._known: dict[int, _Resident] = {}
        self._begun: set[str | None] = set()

    def scan(self) -> ByContainer:
        """A container counts once it has run a program.

        Until then its first process is a fork of the runtime, with the node's mounts, devices and user.
        """
        known, self._known = self._known, {}
        containers: ByContainer = {}
        for pid, inode in self._procfs.pids().items():
            old = known.get(pid)
            old = old if old and old.inode == inode else None
            if resident := old if old and old.settled and old.container in self._begun else self._look(pid, inode, old):
                self._known[pid] = resident
                containers.setdefault(resident.container, {})[pid] = inode
        self._begun &= containers.keys()
        self._begun.update(resident.container for resident in self._known.values() if not resident.forked)
        return {identifier: pids for identifier, pids in containers.items() if identifier in self._begun}

    def _look(self, pid: int, inode: int, old: _Resident | None) -> _Resident | None:
        with suppress(OSError):
            stat = self._procfs.stat(pid)
            if not stat.comm.startswith(_RUNC):
                placement = read_placement(self._procfs, pid)
                container = container_id(placement.path) if placement else None
                return _Resident(inode, container, stat.forked, settled=old is not None and old.container == container)
        return None
