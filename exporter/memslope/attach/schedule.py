"""When `attach` inspects a process. The user has asked, so it does not wait for growth to last."""

from collections.abc import Sequence

from memslope.analysis.brief import MIN_RISE
from memslope.collectors.probe.schedule import InspectionRequest, InspectionSchedule, growth_rates, is_near_limit
from memslope.model.findings import Finding

_FIRST_SHARE, _MIN_FIRST_SECONDS, _MAX_FIRST_SECONDS = 0.1, 2.0, 30.0  # The growth is measured first, for this long.
_SPACING_SHARE, _MIN_SPACING_SECONDS = 0.04, 0.5
_SPACINGS_NEEDED = 2.5  # Three snapshots, and the time that they take.
_TO_CONFIRM, _MAX_INSPECTIONS = 2, 4
_MAX_AGE_SECONDS = 3600.0


class AttachSchedule(InspectionSchedule):
    """The inspections of one process, in a watch of `duration` seconds."""

    def __init__(self, duration: float) -> None:
        super().__init__()
        self._duration, self._gives_way = duration, False
        # When the last plan was made, the last request was sent, and the last inspection that has ended began.
        self._planned = self._asked = self._started = 0.0
        self._usual_spacing = max(_MIN_SPACING_SECONDS, _SPACING_SHARE * duration)
        self.first_at = min(max(_FIRST_SHARE * duration, _MIN_FIRST_SECONDS), _MAX_FIRST_SECONDS)

    @property
    def lets_inspection_go_on(self) -> bool:
        return not self._gives_way

    def plan_for_growth(self, findings: Sequence[Finding], recent_rate: float, now: float) -> None:
        """For a process that grows, by these findings or at this rate. It is inspected until it has a line."""
        self.is_answered = bool(findings) and all(each.diagnosis and each.diagnosis.location for each in findings)
        # Without a finding there is no diagnosis to wait for, so a line that is found twice will do.
        enough = _TO_CONFIRM if self._found_line and not findings else _MAX_INSPECTIONS
        host, gpu, shm = growth_rates(findings)
        request = InspectionRequest(self._next_spacing(findings), now, host or recent_rate, gpu, shm, urgent=True)
        is_due = self.done < enough or (not findings and self._awaits_second_half(now))
        self._plan(request, now, is_due=is_due and not self.is_answered and not is_near_limit(findings))

    def plan_without_growth(self, process_age: float, swing: float, now: float, *, is_chosen: bool) -> None:
        """For any other. A slow leak can hide in a large job's swings for longer than the watch, but its holder cannot.

        With nothing else to go by, a holder counts only if its members are old, unlike those of one epoch. It must
        gain in an inspection of each half of the watch. Whole snapshots, which cost much more, are taken only if
        memory has a `swing` in which a leak could hide.
        """
        age, least_rate = min(process_age, _MAX_AGE_SECONDS), MIN_RISE / self._duration
        request = InspectionRequest(self._next_spacing(()), age, least_rate, urgent=True, quick=swing < MIN_RISE)
        self._plan(request, now, is_due=is_chosen and (not self.done or self._awaits_second_half(now)))

    def give_way(self) -> None:
        """Have no inspection for now, and end one that is under way. Call it after planning."""
        self.wanted, self._gives_way = None, True

    def note_start(self) -> None:
        super().note_start()
        self._asked = self._planned

    def note_end(self, now: float, *, found_line: bool) -> None:
        super().note_end(now, found_line=found_line)
        self.rested_at, self._started = now, self._asked

    def _awaits_second_half(self, now: float) -> bool:
        """Whether that has begun, and has had no inspection. Only one there shows that a holder is not just filling."""
        return self._started < self._duration / 2 <= now

    def _next_spacing(self, findings: Sequence[Finding]) -> float:
        """Further apart after an inspection that found nothing, and enough for a step of a staircase."""
        periods = [finding.assessment.steps.period for finding in findings if finding.assessment.steps]
        longer = 2 * self._spacing if self.done and not self._found_line else 0
        return max(self._usual_spacing, longer, *periods)

    def _plan(self, request: InspectionRequest, now: float, *, is_due: bool) -> None:
        self.wanted, self._gives_way, self._planned = None, False, now
        longest = (self._duration - now) / _SPACINGS_NEEDED
        if is_due and now >= self.first_at and longest >= self._usual_spacing:
            self.wanted = request._replace(spacing=min(request.spacing, longest))
