"""Finds which container each process is in, from /proc alone and without asking the container runtime."""

import re
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.cgroup import container_id, read_cgroup_path
from memslope.collectors.kernel.procfs import Procfs, read_mounts

_TERMINATION_LOG = re.compile(r"/pods/([^/]+)/containers/([a-z0-9-]{1,63})/[^/]+$")
_RUNC = b"runc:["

ByContainer = dict[str | None, dict[int, int]]
"""By container ID, each PID with the inode of its directory."""


class PodContainer(NamedTuple):
    pod_uid: str
    name: str


def find_pod_container(procfs: Procfs, pid: int) -> PodContainer | None:
    """A process's pod and container name, from the path of the termination log that the kubelet mounts for it."""
    matches = (_TERMINATION_LOG.search(mount.root) for mount in read_mounts(procfs, pid))
    return next((PodContainer(match[1], match[2]) for match in matches if match), None)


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
            is_current = old and old.settled and old.container in self._started
            if entry := old if is_current else self._read_entry(pid, inode, old):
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
