"""Decides which process is inspected, and when. An inspection costs the job, so it needs lasting growth and rests."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from memslope.model.findings import Cause, Finding
from memslope.model.samples import Resource, Scope
from memslope.units import MIB

SPACINGS_PER_SUSTAIN = 6
MAX_REST_SECONDS = 3600.0
_MIN_SPACING_SECONDS = 0.5
_MIN_GROWTH = MIB
_MIN_SECONDS_LEFT = 3.0
_REST_IF_UNANSWERED, _REST_IF_ANSWERED = 1, 10  # In spacings. Each later rest is twice as long.
_MAX_DOUBLINGS = 16


class InspectionRequest(NamedTuple):
    """What a probe is to explain. Rates are in bytes per second, and 0 for memory that does not grow."""

    spacing: float  # Seconds between snapshots.
    age: float  # Of the growth.
    host: float = 0
    gpu: float = 0
    shm: float = 0


class InspectionSchedule:
    """The inspections of one process."""

    def __init__(self) -> None:
        self.done = 0  # During its present growth.
        self.wanted: InspectionRequest | None = None  # Set while one is due.
        self.still_grows = False
        self._ended, self._spacing = 0.0, 0.0

    def plan(self, findings: Sequence[Finding], now: float, sustain: float) -> None:
        """`findings` are the growing series that this process may be to blame for."""
        lasting = [finding for finding in findings if finding.is_sustained(now, sustain)]
        self.wanted, self.still_grows = None, bool(findings)
        if not findings:
            self.done = 0
        if not lasting or is_near_limit(lasting):
            return
        is_answered = all(finding.diagnosis and finding.diagnosis.location for finding in lasting)
        rest = (_REST_IF_ANSWERED if is_answered else _REST_IF_UNANSWERED) * self._spacing
        if self.done and now < self._ended + min(rest * 2 ** min(self.done, _MAX_DOUBLINGS), MAX_REST_SECONDS):
            return
        spacing = min(spacing_for(finding, now, sustain) for finding in lasting)
        if not any(finding.diagnosis and finding.diagnosis.cause for finding in lasting):
            # What is kept once in a long while shows only between snapshots that are further apart.
            spacing = max(spacing, min(spacing * 2 ** min(self.done, _MAX_DOUBLINGS), sustain / 2))
        rates = {
            str(resource): sum(f.slope for f in lasting if f.subject.resource is resource and _is_bytes_of_its_own(f))
            for resource in (Resource.HOST, Resource.GPU, Resource.SHM)
        }
        age = now - min(finding.assessment.onset or 0 for finding in lasting)
        self.wanted = InspectionRequest(spacing, age, **rates)

    def note_start(self) -> None:
        self._spacing, self.wanted = self.wanted.spacing if self.wanted else 0.0, None

    def note_end(self, now: float) -> None:
        self._ended, self.done, self.wanted = now, self.done + 1, None


def _is_bytes_of_its_own(finding: Finding) -> bool:
    return finding.subject.scope is Scope.PROCESS or finding.subject.resource is Resource.SHM


def growth_by_process(findings: Collection[Finding], trainers: Collection[int]) -> Mapping[int | None, list[Finding]]:
    """The growing series that each process may be to blame for: its own, its pile of children, and /dev/shm.

    `trainers` are the processes that are no workers. Files in /dev/shm are nobody's, so all of those are suspects.
    """
    found: dict[int | None, list[Finding]] = {}
    for finding in findings:
        subject, cause = finding.subject, finding.diagnosis and finding.diagnosis.cause
        if not finding.grows:
            continue
        if subject.scope is Scope.PROCESS or (subject.scope is Scope.GROUP and cause is Cause.PROCESS_PILE_UP):
            found.setdefault(subject.pid, []).append(finding)
        elif subject.resource is Resource.SHM and finding.reading.own:
            for pid in trainers:
                found.setdefault(pid, []).append(finding)
    return found


def is_near_limit(findings: Sequence[Finding]) -> bool:
    host_left = (finding.seconds_to_limit for finding in findings if finding.subject.resource is Resource.HOST)
    return any(left is not None and left < _MIN_SECONDS_LEFT for left in host_left)


def spacing_for(finding: Finding, now: float, sustain: float) -> float:
    """Seconds between snapshots: enough for two steps of a staircase, and for growth that stands out."""
    assessment = finding.assessment
    usual = min(sustain, now - (assessment.onset or 0)) / SPACINGS_PER_SUSTAIN
    steps = 2 * assessment.steps.period if assessment.steps else 0.0
    return max(_MIN_SPACING_SECONDS, usual, steps, min(_MIN_GROWTH / max(assessment.slope or 0, 1.0), sustain))
