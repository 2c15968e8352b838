"""Peaks between two samples, from the kernel's high-water marks. No mark is reset, as others may rely on it."""

from collections.abc import Iterable
from math import inf

from memslope.collectors.kernel.cgroup import FULL_SHARE, Cgroup
from memslope.collectors.process.process import MIN_UNSEEN_BYTES, Process


class TotalPeak:
    """The highest peak of a container's host memory that its samples have missed."""

    def __init__(self) -> None:
        self.peak: int | None = None
        self.overhead: int | None = None  # What its cgroup is charged beyond the job's figure, such as page cache.
        self._size: int | None = None
        self._mark: int | None = None

    def update(
        self,
        size: int,
        processes: Iterable[Process],
        own: Cgroup | None,
        hard_limit: int | None,
        *,
        may_have_copies: bool,
    ) -> None:
        """Take the next total. `own` is its cgroup, if that holds only the job."""
        unseen = [process.unseen_rise for process in processes]
        # Ranks peak together. But of the time before the first sample, it is unknown who peaked when.
        base = max(size, self._size or 0)
        estimate = base + (max(unseen, default=0) if self._size is None else sum(unseen))
        mark, charged = (own.high_water_mark(), own.charged_bytes()) if own else (None, None)
        overhead = None if charged is None else max(0, charged - size)
        if mark is not None and overhead is not None:
            # A file that a process has mapped and unmapped is in its mark, and stays in the page cache. Once the
            # cgroup has been full, though, the cache may have made way for a peak and come back.
            overhead_then = overhead if mark != self._mark else min(overhead, self.overhead or 0)
            was_full = mark >= FULL_SHARE * (hard_limit or inf)
            estimate = min(estimate, mark if was_full else mark - overhead_then)
            # The mark also covers processes that no sample saw, and the copies in which a probe takes snapshots.
            if self._mark is not None and mark > self._mark and not may_have_copies:
                estimate = max(estimate, mark - max(overhead, self.overhead or 0))
        if estimate >= base + MIN_UNSEEN_BYTES:
            self.peak = max(self.peak or 0, estimate)
        self._size, self._mark, self.overhead = size, mark, overhead
