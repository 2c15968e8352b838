"""Finds the /dev/shm that a container sees, and whether other programs can write to it."""

import os
from collections.abc import Set
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.capacity import Capacity
from memslope.collectors.kernel.containers import find_pod_container
from memslope.collectors.kernel.procfs import Mount, Procfs, read_mounts
from memslope.units import MIB

SHM = "/dev/shm"
_CONTAINER_SOURCE = "shm"  # What Docker, Podman, containerd and CRI-O call the tmpfs that they make for a container.
_SHELL_BYTES = 3 * MIB
_MIN_FREE_SHARE = 0.05


class ShmMount(NamedTuple):
    """The /dev/shm that one process sees."""

    path: str  # Our way to it.
    device: str
    may_be_private: bool  # No process that is hidden from us is likely to have it.

    def capacity(self, procfs: Procfs) -> Capacity:
        usage = procfs.deadline.call(self.device, lambda: os.statvfs(self.path))
        return Capacity(usage.f_blocks * usage.f_frsize or None, (usage.f_blocks - usage.f_bfree) * usage.f_frsize)


def size_if_full() -> int | None:
    """The size of memslope's own /dev/shm, if that is as good as full. Files stay there when their job has died."""
    with suppress(OSError):
        usage = os.statvfs(SHM)
        if usage.f_bfree < _MIN_FREE_SHARE * usage.f_blocks:
            return usage.f_blocks * usage.f_frsize
    return None


def find_shm_mount(procfs: Procfs, pid: int) -> ShmMount | None:
    """A process's /dev/shm, if it is a tmpfs. Our own path to it is preferred, as that needs no rights."""
    mount = _read_mount(procfs, pid)
    if mount is None:
        return None
    path = procfs.path("self" if _has_device(procfs, "self", mount.device) else pid, f"root{SHM}")
    return ShmMount(path, mount.device, _may_be_private(procfs, pid, mount))


def _may_be_private(procfs: Procfs, pid: int, mount: Mount) -> bool:
    if procfs.in_host_pid_namespace():
        with suppress(OSError):
            return not _has_device(procfs, 1, mount.device)
        return False
    if mount.source == _CONTAINER_SOURCE:
        return True
    # The kubelet gives an emptyDir a size, which a node's /dev/shm seldom has.
    return any(option.startswith("size=") for option in mount.options) and bool(find_pod_container(procfs, pid))


def _read_mount(procfs: Procfs, pid: int | str) -> Mount | None:
    mount = next((mount for mount in read_mounts(procfs, pid) if mount.point == SHM), None)
    return mount if mount and mount.kind == "tmpfs" else None


def _has_device(procfs: Procfs, pid: int | str, device: str) -> bool:
    mount = _read_mount(procfs, pid)
    return mount is not None and mount.device == device


class NeighbourFinder:
    """Looks among the visible processes for one that has a mount and is not the job's. Each is looked at only once."""

    def __init__(self, procfs: Procfs, device: str) -> None:
        self._procfs, self._device = procfs, device
        self._cleared: dict[int, int] = {}  # Each PID with the inode of its directory.

    def finds_one(self, job: Set[int], own_pids: Set[int]) -> bool:
        """`job` has the watched processes, and `own_pids` memslope's."""
        listed, ours = self._procfs.pids(), job | own_pids
        self._cleared = {pid: inode for pid, inode in self._cleared.items() if listed.get(pid) == inode}
        for pid in listed.keys() - ours - self._cleared.keys():
            with suppress(OSError):
                if _has_device(self._procfs, pid, self._device) and not self._is_harmless(pid, ours):
                    return True
            self._cleared[pid] = listed[pid]
        return False

    def _is_harmless(self, pid: int, ours: Set[int]) -> bool:
        """Whether it is a pod's pause process, a child too new to be watched, or a shell that waits for one of ours."""
        procfs = self._procfs
        if procfs.stat(pid).comm == b"pause" or not ours.isdisjoint(procfs.ancestors(pid)):
            return True
        return procfs.held(pid) <= _SHELL_BYTES and any(self._descends_from(child, pid) for child in ours)

    def _descends_from(self, pid: int, ancestor: int) -> bool:
        with suppress(OSError):
            return ancestor in self._procfs.ancestors(pid)
        return False
