"""When to take a census. It pauses the job, so it needs sustained growth, room under the limit, and rest in between."""

from collections.abc import Sequence

from memslope.collectors.probe.messages import Answer
from memslope.model.findings import Finding
from memslope.model.heap import HeapDiff
from memslope.model.samples import Resource
from memslope.units import MIB

COUNTERS = "counters"
_ROUND = ("first", "next", "last")
"""Two differences, as a queue that happens to be fuller shows in only one."""
_GAPS_PER_SUSTAIN = 6
_LEAST_GAP_SECONDS = 0.5
_LEAST_GROWTH = MIB
_LEAST_HEADROOM = 96 * MIB
_LEAST_SECONDS_LEFT = 3.0
_LONGEST_REST_SECONDS = 3600.0


class Schedule:
    """One process's rounds of censuses."""

    def __init__(self) -> None:
        self._step, self._due, self._gap, self._rest = 0, 0.0, 0.0, 0.0
        self._wanted = False
        self._differences: list[HeapDiff] = []

    def consider(self, findings: Sequence[Finding], headroom: float | None, now: float, sustain: float) -> None:
        """`findings` are the process's own, and `headroom` is what is left of the host's memory."""
        growing = [finding for finding in findings if finding.is_sustained(now, sustain)]
        host_left = (f.seconds_to_limit for f in growing if f.reading.subject.resource is Resource.HOST)
        near = any(left is not None and left < _LEAST_SECONDS_LEFT for left in host_left)
        self._wanted = bool(growing) and not near and (headroom is None or headroom >= _LEAST_HEADROOM)
        if self._wanted and not self._step:
            self._gap = min(_gap_for(finding, now, sustain) for finding in growing)

    def request(self, now: float) -> str:
        if self._step and now > self._due + 2 * self._gap:
            self._step = 0
        return _ROUND[self._step] if self._wanted and now >= self._due else COUNTERS

    def note(self, request: str, answer: Answer, now: float) -> tuple[HeapDiff, ...]:
        """Returns a round's differences once it is complete."""
        if request not in _ROUND:
            return ()
        self._differences = [*self._differences, answer.difference] if self._step and answer.difference else []
        self._step = self._step + 1 if answer.counted and len(self._differences) == self._step else 0
        # A probe that refuses wants more rest than it got.
        self._due = now + (self._gap if answer.counted else 2 * max(1.0, self._gap))
        if self._step < len(_ROUND):
            return ()
        self._rest = min(max(_GAPS_PER_SUSTAIN * self._gap, 2 * self._rest), _LONGEST_REST_SECONDS)
        self._step, self._due = 0, now + self._rest
        return tuple(self._differences)


def _gap_for(finding: Finding, now: float, sustain: float) -> float:
    """Long enough for two steps of a staircase, and for growth that stands out."""
    assessment = finding.assessment
    usual = min(sustain, now - (assessment.onset or 0)) / _GAPS_PER_SUSTAIN
    steps = 2 * assessment.steps.period if assessment.steps else 0.0
    return max(_LEAST_GAP_SECONDS, usual, steps, min(_LEAST_GROWTH / max(assessment.slope or 0, 1.0), sustain))
