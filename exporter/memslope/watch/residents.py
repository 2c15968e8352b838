"""Which container each process in sight is in, for agents that must pick one pod's processes out of many."""

from contextlib import suppress
from typing import NamedTuple

from memslope.sources.cgroup import read_placement
from memslope.sources.container import container_id
from memslope.sources.procfs import Procfs

_RUNTIME_SETUP = (b"runc:[", b"crun")


class _Resident(NamedTuple):
    inode: int
    container: str | None
    settled: bool
    """Seen there twice. A runtime may move a container's first process into its cgroup after it has begun."""


class Residents:
    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._known: dict[int, _Resident] = {}

    def scan(self) -> dict[str | None, dict[int, int]]:
        """By container ID, each PID with the inode of its directory."""
        known, self._known = self._known, {}
        containers: dict[str | None, dict[int, int]] = {}
        for pid, inode in self._procfs.pids().items():
            old = known.get(pid)
            old = old if old and old.inode == inode else None
            if resident := old if old and old.settled else self._look(pid, inode, old):
                self._known[pid] = resident
                containers.setdefault(resident.container, {})[pid] = inode
        return containers

    def _look(self, pid: int, inode: int, old: _Resident | None) -> _Resident | None:
        with suppress(OSError):
            # Until the runtime has handed over, the process has neither the container's mounts nor its user.
            if self._procfs.stat(pid).comm.startswith(_RUNTIME_SETUP):
                return None
            placement = read_placement(self._procfs, pid)
            container = container_id(placement.path) if placement else None
            return _Resident(inode, container, settled=old is not None and old.container == container)
        return None
