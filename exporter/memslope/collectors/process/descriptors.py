"""Follows a process's open file descriptors and their limit: at every sample while they change, and else seldom."""

from contextlib import suppress

from memslope.collectors.kernel.procfs import Procfs

_QUIET_AFTER_SECONDS = 30.0
_QUIET_RECOUNT_SECONDS = 10.0
_REREAD_LIMIT_SECONDS = 60.0
_PAUSE_PER_LISTED = 0.0002  # Seconds. Listing takes 1 or 2 microseconds a descriptor, so it gets under 1% of the time.


class Descriptors:
    """The number of descriptors that one process has open, and its soft limit. Each is None if it is unknown."""

    __slots__ = ("_changed_at", "_pid", "_procfs", "_reread_limit_at", "count", "limit", "recount_at")

    def __init__(self, procfs: Procfs, pid: int, now: float) -> None:
        self.count: int | None = None
        self.limit: int | None = None
        self._procfs, self._pid = procfs, pid
        self.recount_at = self._changed_at = self._reread_limit_at = now

    def recount(self, now: float) -> None:
        """Read the figures again, and set `recount_at`."""
        try:
            count, listed = self._procfs.descriptor_count(self._pid)
        except OSError:
            count, listed = None, False
        if count != self.count:
            self.count, self._changed_at, self._reread_limit_at = count, now, now
        if now >= self._reread_limit_at:
            self._reread_limit_at = now + _REREAD_LIMIT_SECONDS
            with suppress(OSError):
                self.limit = self._procfs.descriptor_limit(self._pid)
        pause = _QUIET_RECOUNT_SECONDS if now - self._changed_at >= _QUIET_AFTER_SECONDS else 0.0
        self.recount_at = now + max(pause, count * _PAUSE_PER_LISTED if count and listed else 0.0)
