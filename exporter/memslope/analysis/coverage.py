"""Which gaps matter to a run as a whole. Its last sample is of the teardown, and says little."""

from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Sample
from memslope.units import format_duration

_TELLING_SHARE = 0.1


class Coverage:
    def __init__(self) -> None:
        self._seconds: dict[tuple[str, Reason], float] = {}
        self._latest: dict[tuple[str, Reason], SourceIssue] = {}
        self._last = Sample(0.0, [])

    def add(self, sample: Sample) -> None:
        for issue in sample.issues:
            key = issue.key
            self._seconds[key] = self._seconds.get(key, 0.0) + sample.time - self._last.time
            self._latest[key] = issue
        self._last = sample

    def issues(self) -> tuple[SourceIssue, ...]:
        """Every failure, with how long it lasted, and each other gap that covered a tenth of the run."""
        found = []
        for key, issue in self._latest.items():
            seconds = self._seconds[key]
            if issue.severity is Severity.FAILING:
                found.append(issue._replace(message=f"{issue.message} This lasted {format_duration(seconds)}."))
            elif seconds >= _TELLING_SHARE * self._last.time and (
                issue.reason != Reason.STARTING or issue in self._last.issues
            ):
                found.append(issue)
        return tuple(found)
