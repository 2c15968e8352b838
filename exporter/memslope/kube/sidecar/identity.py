"""A sidecar that was started as root becomes the job's user, as the kernel shows that user more than it shows root."""

import os
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.procfs import Owner, Procfs
from memslope.collectors.process.process import Process

_ROOT = 0


class Change(NamedTuple):
    owner: Owner
    for_good: bool
    """No process of the job is root, so none can become it, and the agent need not keep its way back."""


class Identity:
    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._refused = False
        self._leader: Process | None = None
        self.job: Owner | None = None

    @property
    def own(self) -> Owner:
        return Owner(os.geteuid(), os.getegid())

    def plan(self, processes: Collection[Process]) -> Change | None:
        """`processes` are those of the watched container. Its entry point may run as root, and the trainer not."""
        largest = max(processes, key=lambda process: process.memory.held, default=None)
        leader = self._leader
        # Two of like size must not have the agent change back and forth.
        if largest and not (leader and leader in processes and 2 * leader.memory.held > largest.memory.held):
            leader = self._leader = largest
        if not largest or not leader:
            return None
        try:
            owner = self.job = self._procfs.owner(leader.pid)
        except OSError:
            return None
        if self._refused or _ROOT not in os.getresuid() or owner == self.own:
            return None
        return Change(owner, owner.uid != _ROOT and not any(map(self._is_root, processes)))

    def apply(self, change: Change) -> None:
        """Raises OSError, as it does where the pod drops SETUID and SETGID."""
        (uid, gid), kept = change.owner, change.owner.uid if change.for_good else _ROOT
        try:
            os.setresuid(_ROOT, _ROOT, _ROOT)
            # The image's root may be in groups of its own. The pod's, such as its fsGroup, are the job's too.
            os.setgroups([group for group in os.getgroups() if group != _ROOT or gid == _ROOT])
            os.setresgid(gid, gid, gid)
            os.setresuid(uid, uid, kept)
        except OSError:
            self._refused = True
            raise

    def _is_root(self, process: Process) -> bool:
        with suppress(OSError):
            return self._procfs.owner(process.pid).uid == _ROOT
        return False
