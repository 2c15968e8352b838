"""Which processes and groups get series of their own, so that PID labels cannot flood Prometheus."""

from collections.abc import Iterable

from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding
from memslope.model.samples import Resource, Scope, Subject
from memslope.units import MIB

DEFAULT_CAP = 32
_INCUMBENT_BONUS, _INCUMBENT_BYTES = 1.25, 16 * MIB
"""Keep processes of nearly equal size from trading places at each sample."""

_Owner = tuple[Scope, int | None, str | None] | None
"""None for a total, which is always shown."""


class Selection:
    """Keeps the leaking first, then those on a GPU, then the largest. Groups have a cap of the same size."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._kept: set[_Owner] = set()

    def split(self, findings: list[Finding], barred: Iterable[Finding] = ()) -> tuple[list[Finding], list[Finding]]:
        """Those that are shown and those that are folded. A process's host and GPU series stay together."""
        owners = [None if (subject := f.reading.subject).pid is None else _owner(subject) for f in findings]
        eligible = set(owners) - {None, *(_owner(finding.reading.subject) for finding in barred)}
        self._kept = eligible if len(eligible) <= self._cap else self._choose(findings, owners, eligible)
        shown: list[Finding] = []
        folded: list[Finding] = []
        for finding, owner in zip(findings, owners, strict=True):
            (shown if owner is None or owner in self._kept else folded).append(finding)
        return shown, folded

    def _choose(self, findings: list[Finding], owners: list[_Owner], eligible: set[_Owner]) -> set[_Owner]:
        ranks: dict[_Owner, tuple[bool, bool, float]] = {}
        for finding, owner in zip(findings, owners, strict=True):
            if owner in eligible:
                leaking, on_gpu, size = ranks.get(owner, (False, False, 0.0))
                held = finding.reading.bytes
                ranks[owner] = (
                    leaking or finding.assessment.verdict is Verdict.LEAKING,
                    on_gpu or finding.reading.subject.resource is Resource.GPU,
                    size + (held * _INCUMBENT_BONUS + _INCUMBENT_BYTES if owner in self._kept else held),
                )
        ordered = sorted(ranks, key=ranks.__getitem__, reverse=True)
        scopes = ([owner for owner in ordered if owner and owner[0] is scope] for scope in (Scope.PROCESS, Scope.GROUP))
        return {owner for best in scopes for owner in best[: self._cap]}


def _owner(subject: Subject) -> _Owner:
    return subject.scope, subject.pid, subject.group
