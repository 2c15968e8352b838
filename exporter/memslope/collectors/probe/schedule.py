"""Decides when to take heap snapshots. They pause the job, so they need sustained growth, headroom and rests."""

from collections.abc import Sequence

from memslope.collectors.probe.protocol import Answer
from memslope.model.findings import Finding
from memslope.model.heap import HeapDiff
from memslope.model.samples import Resource
from memslope.units import MIB

COUNTERS = "counters"
_ROUND = ("first", "next", "last")
"""The requests of a round. Three snapshots give two diffs, and a queue that happens to be fuller shows in only one."""
_SPACINGS_PER_SUSTAIN = 6
_MIN_SPACING_SECONDS = 0.5
_MIN_GROWTH = MIB
_MIN_HEADROOM = 96 * MIB
_MIN_SECONDS_LEFT = 3.0
_MAX_REST_SECONDS = 3600.0


class SnapshotSchedule:
    """Paces the rounds of heap snapshots of one process."""

    def __init__(self) -> None:
        self._step, self._due, self._spacing, self._rest = 0, 0.0, 0.0, 0.0
        self._wanted = False
        self._diffs: list[HeapDiff] = []

    def plan(self, findings: Sequence[Finding], headroom: float | None, now: float, sustain: float) -> None:
        """Decide whether snapshots are wanted, from the process's findings and what is left of the host's memory."""
        growing = [finding for finding in findings if finding.is_sustained(now, sustain)]
        host_left = (f.seconds_to_limit for f in growing if f.reading.subject.resource is Resource.HOST)
        near = any(left is not None and left < _MIN_SECONDS_LEFT for left in host_left)
        self._wanted = bool(growing) and not near and (headroom is None or headroom >= _MIN_HEADROOM)
        if self._wanted and not self._step:
            self._spacing = min(_spacing_for(finding, now, sustain) for finding in growing)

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
        self._rest = min(max(_SPACINGS_PER_SUSTAIN * self._spacing, 2 * self._rest), _MAX_REST_SECONDS)
        self._step, self._due = 0, now + self._rest
        return tuple(self._diffs)


def _spacing_for(finding: Finding, now: float, sustain: float) -> float:
    """Seconds between snapshots: enough for two steps of a staircase, and for growth that stands out."""
    assessment = finding.assessment
    usual = min(sustain, now - (assessment.onset or 0)) / _SPACINGS_PER_SUSTAIN
    steps = 2 * assessment.steps.period if assessment.steps else 0.0
    return max(_MIN_SPACING_SECONDS, usual, steps, min(_MIN_GROWTH / max(assessment.slope or 0, 1.0), sustain))
