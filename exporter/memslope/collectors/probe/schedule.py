"""Decides which process is inspected, and when. An inspection costs the job, so it needs lasting growth and rests."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

from memslope.model.findings import Cause, Finding
from memslope.model.samples import Resource, Scope
from memslope.units import MIB

SPACINGS_PER_SUSTAIN = 6
MAX_REST_SECONDS = 3600.0
_MIN_SPACING_SECONDS = 0.5
_MIN_GROWTH = MIB
_MIN_SECONDS_LEFT = 3.0
# In spacings. Each rest is twice as long as the last. A line may be that of a start-up, until a diagnosis has it.
_REST_IF_UNANSWERED, _REST_IF_LINE_FOUND, _REST_IF_ANSWERED = 0.5, 2, 10
_SPACING_GROWTH = 2
_POINTS_PER_WINDOW, _MIN_RISE_SHARE = 24, 0.004
_MAX_DOUBLINGS = 16


class InspectionRequest(NamedTuple):
    """What a probe is to explain. Rates are in bytes per second, and 0 for memory that does not grow."""

    spacing: float  # Seconds between snapshots.
    age: float  # Of the growth.
    host: float = 0
    gpu: float = 0
    shm: float = 0
    urgent: bool | None = None  # It ends another agent's inspection.
    quick: bool | None = None  # Quick snapshots will do.


class RecentRise:
    """Whether a process has gained memory of late. A short run is judged anew at its end, with a shorter sustain, and
    may then leak though the live verdict wavered. By then it is too late to inspect it."""

    def __init__(self, min_share: float = _MIN_RISE_SHARE) -> None:
        """A rise counts from `min_share` of the process's size on."""
        self._min_share = min_share
        self._sizes: deque[tuple[float, int]] = deque()

    def add(self, now: float, size: int, window: float) -> float:
        """Returns the rate at which its lows rose in the last `window` seconds, or 0 if that is too little to tell."""
        sizes = self._sizes
        if not sizes or now - sizes[-1][0] >= window / _POINTS_PER_WINDOW:
            sizes.append((now, size))
        while len(sizes) > 1 and sizes[1][0] <= now - window:
            sizes.popleft()
        third = len(sizes) // 3
        if not third or sizes[0][0] > now - window:
            return 0
        early, middle, late = (min(size for _, size in islice(sizes, i * third, (i + 1) * third)) for i in range(3))
        enough = late - early >= max(_MIN_GROWTH, self._min_share * late) and late > middle >= early
        return (late - early) / (2 / 3 * window) if enough else 0

    def swing(self) -> int:
        """The bytes between its lowest and its highest size in the last window."""
        sizes = [size for _, size in self._sizes]
        return max(sizes, default=0) - min(sizes, default=0)


class InspectionSchedule:
    """The inspections of one process."""

    def __init__(self) -> None:
        self.done = 0  # During its present growth.
        self.wanted: InspectionRequest | None = None  # Set while one is due.
        self.still_grows = False
        self.is_answered = False  # Its growth has a line, if only from the inspection of a sibling.
        self.rested_at = 0.0
        self._ended = self._spacing = self._grew_at = 0.0
        self._found_line = False
        self._work_began: float | None = None

    @property
    def lets_inspection_go_on(self) -> bool:
        return self.still_grows

    def plan(self, findings: Sequence[Finding], now: float, sustain: float, recent_rate: float = 0) -> None:
        """`findings` are the growing series that this process may be to blame for. `recent_rate` is a RecentRise's."""
        lasting = [finding for finding in findings if finding.is_sustained(now, sustain)]
        self._grew_at = now if findings or recent_rate else self._grew_at
        self.wanted, self.still_grows = None, now - self._grew_at < sustain
        if not self.still_grows:
            self.done = 0
        self.is_answered = bool(lasting) and all(each.diagnosis and each.diagnosis.location for each in lasting)
        self.rested_at = self._end_of_rest()
        if not (lasting or recent_rate) or is_near_limit(lasting) or now < self.rested_at:
            return
        spacing = min(
            (spacing_for(finding, now, sustain) for finding in lasting), default=sustain / SPACINGS_PER_SUSTAIN
        )
        if not self.is_answered and (lasting or not self._found_line):
            # What is kept once in a long while shows only between snapshots that are further apart.
            spacing = max(spacing, min(self._spacing * _SPACING_GROWTH * bool(self.done), sustain / 2))
        host, gpu, shm = growth_rates(lasting)
        age = now - min((finding.assessment.onset or 0 for finding in lasting), default=now - sustain)
        self.wanted = InspectionRequest(spacing, age, host or recent_rate, gpu, shm)

    def _end_of_rest(self) -> float:
        spacings = _REST_IF_LINE_FOUND if self._found_line else _REST_IF_UNANSWERED
        spacings = _REST_IF_ANSWERED if self.is_answered else spacings
        rest = spacings * self._spacing * 2 ** min(self.done, _MAX_DOUBLINGS)
        return self._ended + min(rest, MAX_REST_SECONDS) if self.done else 0.0

    def note_work_began(self, moment: float | None, now: float) -> bool:
        """At the job's first step, all growth so far turns out to be its start-up. Returns whether that is now."""
        if moment is None or moment > now or moment == self._work_began:
            return False
        self._work_began, self.done, self.still_grows, self.wanted = moment, 0, False, None
        self._grew_at, self._spacing = -inf, 0.0
        return True

    def note_start(self) -> None:
        self._spacing, self.wanted = self.wanted.spacing if self.wanted else 0.0, None

    def note_end(self, now: float, *, found_line: bool) -> None:
        self._ended, self.done, self.wanted, self._found_line = now, self.done + 1, None, found_line
        self.rested_at = self._end_of_rest()


def growth_rates(findings: Sequence[Finding]) -> list[float]:
    """The bytes per second that these findings give a process to explain, of host memory, GPU memory and /dev/shm."""
    return [
        sum(f.slope for f in findings if f.subject.resource is resource and _is_bytes_of_its_own(f))
        for resource in (Resource.HOST, Resource.GPU, Resource.SHM)
    ]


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
