"""Picks the source issues that matter to a finished run. Those of its last sample show only the teardown."""

from collections import defaultdict

from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Sample

_MIN_SHARE = 0.1  # Of the run's length.


class IssueHistory:
    """Each issue that a run has had, and for how long."""

    def __init__(self) -> None:
        self.seconds: dict[tuple[str, Reason], float] = defaultdict(float)  # By issue key.
        self._latest: dict[tuple[str, Reason], SourceIssue] = {}
        self._last = Sample(0.0, [])

    def add(self, sample: Sample) -> None:
        for issue in sample.issues:
            self.seconds[issue.key] += sample.time - self._last.time
            self._latest[issue.key] = issue
        self._last = sample

    def significant(self) -> tuple[SourceIssue, ...]:
        """Every failure, and each other issue that covered a tenth of the run, except a start that was completed."""
        return tuple(
            issue for issue in self._latest.values() if issue.severity is Severity.FAILING or self._lasted(issue)
        )

    def _lasted(self, issue: SourceIssue) -> bool:
        has_started = issue.reason == Reason.STARTING and issue not in self._last.issues
        return self.seconds[issue.key] >= _MIN_SHARE * self._last.time and not has_started
