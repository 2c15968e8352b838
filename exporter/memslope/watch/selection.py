"""Which processes and groups get series of their own, so that PID labels cannot flood Prometheus."""

from collections.abc import Iterable

from memslope.trend.assessment import Verdict
from memslope.watch.findings import Finding
from memslope.watch.sample import Resource, Scope

DEFAULT_CAP = 32
_INCUMBENT_BONUS = 1.25
"""Keeps processes of nearly equal size from trading places at each sample."""

_Owner = tuple[Scope, int | None, str | None]


class Selection:
    """Keeps the leaking first, then those on a GPU, then the largest. Groups have a cap of the same size."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._kept: set[_Owner] = set()

    def split(self, findings: list[Finding], barred: Iterable[Finding] = ()) -> tuple[list[Finding], list[Finding]]:
        """Those that are shown and those that are folded. A process's host and GPU series stay together."""
        ranks: dict[_Owner, tuple[bool, bool, float]] = {}
        for finding in findings:
            subject = finding.reading.subject
            if subject.pid is not None:
                owner = _owner(finding)
                leaking, on_gpu, size = ranks.get(owner, (False, False, 0.0))
                ranks[owner] = (
                    leaking or finding.assessment.verdict is Verdict.LEAKING,
                    on_gpu or subject.resource is Resource.GPU,
                    size + finding.reading.bytes * (_INCUMBENT_BONUS if owner in self._kept else 1),
                )
        for finding in barred:
            ranks.pop(_owner(finding), None)
        ordered = sorted(ranks, key=ranks.__getitem__, reverse=True)
        self._kept = set()
        for scope in Scope.PROCESS, Scope.GROUP:
            self._kept.update([owner for owner in ordered if owner[0] is scope][: self._cap])
        shown: list[Finding] = []
        folded: list[Finding] = []
        for finding in findings:
            kept = finding.reading.subject.pid is None or _owner(finding) in self._kept
            (shown if kept else folded).append(finding)
        return shown, folded


def _owner(finding: Finding) -> _Owner:
    subject = finding.reading.subject
    return subject.scope, subject.pid, subject.group
