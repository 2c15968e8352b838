"""Sorts all visible processes by container, for agents that must pick one pod's processes out of many."""

from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.cgroup import read_cgroup_path
from memslope.collectors.kernel.container import container_id
from memslope.collectors.kernel.procfs import Procfs

_RUNC = b"runc:["

ByContainer = dict[str | None, dict[int, int]]
"""By container ID, each PID with the inode of its directory."""


class _Entry(NamedTuple):
    inode: int
    container: str | None
    forked: bool
    settled: bool  # Seen there twice. A runtime may move a container's first process into its cgroup late.


class ContainerIndex:
    """Remembers each process's container, so that a scan reads only the processes that are new."""

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._known: dict[int, _Entry] = {}
        self._started: set[str | None] = set()

    def scan(self) -> ByContainer:
        """List the processes of each container that has started its program.

        Until then its first process is a fork of the runtime, with the node's mounts, devices and user.
        """
        known, self._known = self._known, {}
        containers: ByContainer = {}
        for pid, inode in self._procfs.pids().items():
            old = known.get(pid)
            old = old if old and old.inode == inode else None
            if (
                entry := old
                if old and old.settled and old.container in self._started
                else self._read_entry(pid, inode, old)
            ):
                self._known[pid] = entry
                containers.setdefault(entry.container, {})[pid] = inode
        self._started &= containers.keys()
        self._started.update(entry.container for entry in self._known.values() if not entry.forked)
        return {key: pids for key, pids in containers.items() if key in self._started}

    def _read_entry(self, pid: int, inode: int, old: _Entry | None) -> _Entry | None:
        with suppress(OSError):
            stat = self._procfs.stat(pid)
            if not stat.comm.startswith(_RUNC):
                cgroup_path = read_cgroup_path(self._procfs, pid)
                container = container_id(cgroup_path.path) if cgroup_path else None
                return _Entry(inode, container, stat.forked, settled=old is not None and old.container == container)
        return None
