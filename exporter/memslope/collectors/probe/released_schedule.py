"""Paces the heap snapshots of a probe of release 0.1.0, which takes each one inside the job when it is asked."""

from collections.abc import Sequence

from memslope.collectors.probe.protocol import COUNTERS, Answer
from memslope.collectors.probe.schedule import MAX_REST_SECONDS, SPACINGS_PER_SUSTAIN, is_near_limit, spacing_for
from memslope.model.findings import Finding
from memslope.model.heap import HeapDiff
from memslope.model.samples import Scope
from memslope.units import MIB

_ROUND = ("first", "next", "last")
"""The requests of a round. Three snapshots give two diffs, and a queue that happens to be fuller shows in only one."""
_MIN_HEADROOM = 96 * MIB


class SnapshotSchedule:
    """Paces the rounds of heap snapshots of one process."""

    def __init__(self, *, is_allowed: bool = True) -> None:
        self._is_allowed = is_allowed
        self._step, self._due, self._spacing, self._rest = 0, 0.0, 0.0, 0.0
        self._wanted = False
        self._diffs: list[HeapDiff] = []

    def plan(self, findings: Sequence[Finding], headroom: float | None, now: float, sustain: float) -> None:
        """Decide whether snapshots are wanted, from the process's findings and what is left of the host's memory."""
        own = (f for f in findings if f.subject.scope is Scope.PROCESS and not f.counts_descriptors)
        growing = [finding for finding in own if finding.is_sustained(now, sustain)]
        has_room = not is_near_limit(growing) and (headroom is None or headroom >= _MIN_HEADROOM)
        self._wanted = self._is_allowed and bool(growing) and has_room
        if self._wanted and not self._step:
            self._spacing = min(spacing_for(finding, now, sustain) for finding in growing)

    def next_request(self, now: float) -> str:
        if self._step and now > self._due + 2 * self._spacing:
            self._step = 0
        return _ROUND[self._step] if self._wanted and now >= self._due else COUNTERS

    def note_answer(self, request: str, answer: Answer, now: float) -> tuple[HeapDiff, ...]:
        """Advance the round. Returns its heap diffs once it is complete."""
        if request not in _ROUND:
            return ()
        self._diffs = [*self._diffs, answer.heap_diff] if self._step and answer.heap_diff else []
        self._step = self._step + 1 if answer.took_snapshot and len(self._diffs) == self._step else 0
        # A probe that refuses wants more rest than it got.
        self._due = now + (self._spacing if answer.took_snapshot else 2 * max(1.0, self._spacing))
        if self._step < len(_ROUND):
            return ()
        self._rest = min(max(SPACINGS_PER_SUSTAIN * self._spacing, 2 * self._rest), MAX_REST_SECONDS)
        self._step, self._due = 0, now + self._rest
        return tuple(self._diffs)
