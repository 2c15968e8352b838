"""Makes a sidecar that was started as root the job's user, to whom the kernel shows more of the job than to root."""

import logging
import os
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.procfs import ProcessOwner, Procfs
from memslope.collectors.process.process import Process

_ROOT = 0

log = logging.getLogger(__name__)


class UserSwitch(NamedTuple):
    owner: ProcessOwner
    permanent: bool  # No process of the job is root, so none can become it, and the agent need not keep a way back.


class UserSwitcher:
    """Follows the user of the job's largest process."""

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._refused = False
        self._main: Process | None = None
        self.job: ProcessOwner | None = None

    @property
    def own(self) -> ProcessOwner:
        return ProcessOwner(os.geteuid(), os.getegid())

    def plan(self, processes: Collection[Process]) -> UserSwitch | None:
        """The switch that is due, if any. The container's entry point may run as root, and its trainer not."""
        largest = max(processes, key=lambda process: process.memory.held, default=None)
        main = self._main
        # Two of like size must not have the agent change back and forth.
        if largest and not (main and main in processes and 2 * main.memory.held > largest.memory.held):
            main = self._main = largest
        if not largest or not main:
            return None
        try:
            owner = self.job = self._procfs.owner(main.pid)
        except OSError:
            return None
        if self._refused or _ROOT not in os.getresuid() or owner == self.own:
            return None
        return UserSwitch(owner, owner.uid != _ROOT and not any(map(self._is_root, processes)))

    def apply(self, switch: UserSwitch) -> None:
        """Switch user. If that is refused, as where the pod drops SETUID and SETGID, it is not tried again."""
        (uid, gid), kept = switch.owner, switch.owner.uid if switch.permanent else _ROOT
        try:
            os.setresuid(_ROOT, _ROOT, _ROOT)
            # The image's root may be in groups of its own. The pod's, such as its fsGroup, are the job's too.
            os.setgroups([group for group in os.getgroups() if group != _ROOT or gid == _ROOT])
            os.setresgid(gid, gid, gid)
            os.setresuid(uid, uid, kept)
        except OSError as error:
            self._refused = True
            log.warning("cannot become the job's user %s: %s", switch.owner, error.strerror)
        else:
            log.info("running as the job's user %s", switch.owner)

    def _is_root(self, process: Process) -> bool:
        with suppress(OSError):
            return self._procfs.owner(process.pid).uid == _ROOT
        return False
