"""Works out a job's part of a /dev/shm that others use too, from its processes alone and within a budget of time."""

import time

from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.process.process import Processes
from memslope.collectors.shm.held_files import HeldBytes, HeldFiles
from memslope.collectors.shm.mount import ShmMount
from memslope.collectors.shm.writes import WriteMatcher

_BUDGET_SHARE = 0.004
_MIN_BUDGET_SECONDS = 0.004  # Per sample, so that a short interval gets fresh figures too.
_MAX_SAVED_SECONDS = 0.05


class ShmScanner:
    """The files that the job holds, plus closed ones that its writes account for. It scans only after a change."""

    def __init__(self, procfs: Procfs, mount: ShmMount, now: float) -> None:
        self._files, self._writes = HeldFiles(procfs, mount), WriteMatcher(procfs)
        self._held, self._closed = HeldBytes(), 0
        self._used: int | None = None  # The mount's use at the last scan.
        self._budget, self._time = _MAX_SAVED_SECONDS, now

    @property
    def size(self) -> HeldBytes:
        return self._held._replace(total=self._held.total + self._closed)

    @property
    def refused(self) -> bool:
        return self._files.refused

    def update(self, processes: Processes, mount: ShmMount, used: int, now: float) -> bool:
        """Bring `size` up to date with the mount's use. False if that has to wait."""
        earned = max(_MIN_BUDGET_SECONDS, _BUDGET_SHARE * (now - self._time))
        self._budget, self._time = min(self._budget + earned, max(earned, _MAX_SAVED_SECONDS)), now
        if used == self._used:
            return True
        if self._budget <= 0:
            return False
        start = time.process_time()  # Maps are read on another thread.
        try:
            self._scan(processes, mount, used)
        except TimeoutError:
            return False
        finally:
            self._budget -= time.process_time() - start
        return True

    def _scan(self, processes: Processes, mount: ShmMount, used: int) -> None:
        rise = 0 if self._used is None else used - self._used
        is_the_jobs = self._writes.explains(rise, processes)
        held = self._files.scan(processes, mount.path, used) if used else HeldBytes()
        change_in_closed = rise - (held.total - self._held.total)
        # Whatever is freed may have been the job's. Else one that writes and deletes files would seem to keep them.
        if is_the_jobs or change_in_closed < 0:
            self._closed = max(0, self._closed + change_in_closed)
        self._held, self._used = held, used
