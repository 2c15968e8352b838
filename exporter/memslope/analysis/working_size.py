"""The size of a worker, or of a group of workers, while it was last at work.

Workers end before their job does, often long before and one at a time, and their group lives on at 0 bytes. The
teardown that the detector looks for, in the last moments of a series, covers none of that.
"""

from collections import deque

from memslope.detector.thresholds import DEFAULT_THRESHOLDS
from memslope.model.findings import Finding
from memslope.model.samples import Basis, Reading

_SETTLED_SECONDS = 60.0  # A group that has lost members, and keeps the rest for this long, goes on with those.


class WorkingSize:
    """Keeps the latest readings of a series, leaving out those of a group whose members are ending."""

    def __init__(self, time: float) -> None:
        self._began = time
        self._latest: deque[tuple[float, Reading]] = deque(maxlen=DEFAULT_THRESHOLDS.teardown_level_samples)
        self._members = 0
        self._shrank_at: float | None = None  # When the group last lost a member, unless it has gained one since.

    def add(self, time: float, reading: Reading) -> None:
        members = 1 if reading.details.processes is None else reading.details.processes
        if members != self._members:
            self._shrank_at = time if members < self._members else None
            self._members = members
        if members and not self._is_ending(time):
            self._latest.append((time, reading))

    def _is_ending(self, time: float) -> bool:
        if self._shrank_at is None:
            return False
        # A last member may be a helper or a worker that hangs, so it counts only once it is most of the group's life.
        outlasts = self._shrank_at - self._began if self._members == 1 else 0
        return time - self._shrank_at < max(_SETTLED_SECONDS, outlasts)

    def correct(self, finding: Finding) -> Finding:
        """A finished run's finding with the size at work, if its own is well below that. The verdict stays."""
        if not self._latest or not finding.run_summary or finding.inside_pool:
            return finding
        time, reading = max(reversed(self._latest), key=lambda pair: pair[1].bytes - pair[1].doubtful)
        if reading.basis != Basis.UPPER_BOUND:
            reading = reading._replace(bytes=reading.bytes - reading.doubtful)
        if finding.reading.bytes >= DEFAULT_THRESHOLDS.teardown_level_share * reading.bytes:
            return finding
        if (onset := finding.assessment.onset) is not None:
            # The forecast counts from `assessed_at`. Growth that began later is that of the members who are left.
            return finding._replace(reading=reading) if onset < time else finding
        return finding._replace(reading=reading, run_summary=finding.run_summary._replace(assessed_at=time))
