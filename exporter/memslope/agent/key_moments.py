"""The times in a run that its findings rest on. Thinning keeps the recording's detail around them."""

from memslope.model.findings import Findings

_MAX_TIMES = 8  # Of each kind, except deaths.
_SAME_MOMENT_SECONDS = 30.0  # A process, its group and its container find the same growth at about the same time.


class KeyMoments:
    """When the job died, and when its series first became critical, first leaked, and began to."""

    def __init__(self) -> None:
        self._deaths: list[float] = []
        self._critical: list[float] = []
        self._leaking: list[float] = []
        self._onsets: list[float] = []

    def note(self, findings: Findings) -> None:
        self._deaths = [death.time for death in reversed(findings.deaths)]
        for finding in findings.shown:
            # Workers come and go, and would take up all the places. Their group has their growth.
            if finding.leaks and not finding.reading.member_of:
                _add(self._leaking, finding.assessment.first_leaking)
                _add(self._onsets, finding.assessment.onset)
            _add(self._critical, finding.risk.first_critical)

    def times(self) -> list[float]:
        """The most important first. A job that dies again and again must not push out when it was first in danger."""
        kinds = self._deaths, self._critical, self._onsets, self._leaking
        return [times[0] for times in kinds if times] + [time for times in kinds for time in times[1:]]


def _add(times: list[float], time: float | None) -> None:
    if time is not None and len(times) < _MAX_TIMES and all(abs(time - t) > _SAME_MOMENT_SECONDS for t in times):
        times.append(time)
